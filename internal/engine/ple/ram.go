package ple

import (
	"fmt"
	"log/slog"
	"time"

	"strata/internal/contract"
	"strata/internal/sys/progress"
	"strata/internal/text/units"
)

const (
	// The table leaves an eighth of RAM free, within these bounds, and shrinks when half of that margin is gone.
	minMargin, maxMargin = 64 << 20, 4 << 30
	// reviewPeriod is how often free RAM is looked at. Another program can take a gigabyte in well under a second.
	reviewPeriod = 250 * time.Millisecond
	// A look takes milliseconds, so once the whole table is held it is put off by a period for each sparePerPeriod of
	// RAM to spare, up to mostPeriods.
	sparePerPeriod, mostPeriods = 2 << 30, 8
)

// ramKeeper decides how much of the table RAM should hold, fills that with what the sweep brings, and gives memory back
// when others need it. It belongs to the sweeper's goroutine.
type ramKeeper struct {
	*Table
	filling *progress.Wait
	// plan is the rows to hold. ceiling is the rows that the system gave memory for, before it refused more.
	plan, ceiling int64
	// spare is the RAM that was free beyond the margin at the last look.
	spare      int64
	nextReview time.Time

	loggedPlan, loggedFull, loggedPressure bool
}

func newRAMKeeper(t *Table) *ramKeeper {
	filling := t.options.Board.Add(progress.Drive, "loading the n-gram table into RAM", "rows")
	return &ramKeeper{Table: t, filling: filling, ceiling: t.rows}
}

func (k *ramKeeper) untilReview() time.Duration {
	if k.stats.Mode != contract.TableRAM {
		return mostPeriods * reviewPeriod
	}
	return time.Until(k.nextReview)
}

// review makes a new plan if one is due, and shrinks to it.
func (k *ramKeeper) review() {
	if time.Now().Before(k.nextReview) || k.Stats().Mode != contract.TableRAM {
		return
	}
	// Rows that an earlier engine left in RAM make free memory look smaller, so they are looked for whatever the plan.
	if len(k.resident.slabs) == 0 && k.ceiling > 0 && k.options.RAM != 0 {
		k.makeRoom()
	}
	k.plan = k.planRows()
	k.locked(func() { k.stats.BytesPlanned = k.plan * int64(k.rowBytes) })
	k.logPlan()
	if k.plan < k.resident.rows {
		k.shrink(k.plan)
	}
	periods := int64(1)
	if k.resident.rows == k.rows {
		periods = min(max(k.spare/sparePerPeriod, 1), mostPeriods)
	}
	k.nextReview = time.Now().Add(time.Duration(periods) * reviewPeriod)
}

// planRows returns how many rows to hold, given the RAM that is free now.
func (k *ramKeeper) planRows() int64 {
	rowBytes, held := int64(k.rowBytes), k.resident.rows
	most := k.ceiling
	if k.options.RAM >= 0 {
		most = min(most, k.options.RAM/rowBytes)
	}
	total, available := k.tuning.memory()
	margin := min(max(total/8, minMargin), maxMargin)
	k.spare = available - margin - k.options.Reserve
	switch {
	case total == 0 && k.options.RAM >= 0: // the system won't say, so the budget must do
		return most
	case available < margin/2:
		return min(most, max(held-(margin-available)/rowBytes, 0))
	case held > 0 && k.plan == held && k.spare < margin/4: // too little to start filling again for
		return min(most, held)
	default:
		return min(most, held+max(k.spare, 0)/rowBytes)
	}
}

// makeRoom gets the memory for the next row. If the system refuses, the plan ends there.
func (k *ramKeeper) makeRoom() {
	if err := k.addSlabs(); err != nil {
		k.logf(slog.LevelWarn, "no more of the n-gram table can be held in RAM: %v", err)
		k.ceiling = k.resident.rows
		k.plan = min(k.plan, k.ceiling)
	}
}

// store is given the rows from first on. It keeps those that continue the part in RAM, and reports whether any did.
func (k *ramKeeper) store(first int64, data []byte) (stored bool) {
	r, end := &k.resident, first+int64(len(data)/k.rowBytes)
	wanted := func() bool { return first <= r.rows && r.rows < min(end, k.plan) }
	for wanted() {
		k.makeRoom()
		if !wanted() {
			break
		}
		rows := data[int(r.rows-first)*k.rowBytes : int(min(end, k.plan)-first)*k.rowBytes]
		count := copy(r.from(r.rows), rows) / k.rowBytes
		k.locked(func() { r.setRows(r.rows + int64(count)) })
		stored = true
	}
	if stored {
		k.filling.Begin(k.plan)
		k.filling.Advance(r.rows)
		if r.rows >= k.plan {
			k.nextReview = time.Time{}
		}
	}
	return stored
}

// logPlan logs each kind of event the first time that it happens.
func (k *ramKeeper) logPlan() {
	held, size := k.resident.rows, k.tensor.Size()
	if size <= k.tuning.tinyBytes && k.plan == k.rows {
		return
	}
	share := fmt.Sprintf("%s of the n-gram table's %s", units.Memory(k.plan*int64(k.rowBytes)), units.Memory(size))
	switch {
	case k.plan > held && !k.loggedPlan:
		k.loggedPlan = true
		k.logf(slog.LevelInfo, "loading %s into RAM, in the background", share)
	case k.plan == held && !k.loggedFull:
		k.loggedFull = true
		k.logf(slog.LevelInfo, "RAM holds %s", share)
	case k.plan < held && !k.loggedPressure:
		k.loggedPressure = true
		k.logf(slog.LevelWarn, "memory is short: RAM now holds %s", share)
	}
}
