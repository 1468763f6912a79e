package ple

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"strata/internal/files/storage"
)

const (
	// A pass reads batchReads pieces at once. A request that finds it under way waits for these: 50 ms on a disk.
	batchReads = 4
	// quietPeriod is how long the drive must have had no rows to read before a pass goes on. It spans the gaps between
	// decode steps.
	quietPeriod = 100 * time.Millisecond
	// assumedPassRate, in bytes a second, errs high: a pass that is never given a turn is never measured.
	assumedPassRate = 500e6
	// A pass that proved slow may have met a bad moment. It is tried again after this many batches' time, so that
	// the trials cost a prompt about 5% at most.
	retrialBatches = 50
	// A stream rides the pass if that brings its rows this many times faster. They then come in no useful order, which
	// delays its compute; but the pass had to be made anyway, and speeds up all that follows.
	rideGain = 1.1
	// settlePeriod is how long after a batch the rate of row reads still shows that they queued behind it.
	settlePeriod = 1500 * time.Millisecond
	// sweepPeriod is how often riders are given the rows that have come into RAM.
	sweepPeriod = 250 * time.Millisecond

	// The table leaves an eighth of RAM free, within these bounds, and shrinks when half of that is gone.
	minMargin, maxMargin = 64 << 20, 4 << 30
)

// pieceRows is the most rows that one read of a source can bring.
func (s *source) pieceRows() int { return storage.MaxRead / s.stride }

func (s *source) batchRows() int64 { return int64(batchReads * s.pieceRows()) }

// readBatch fills dst, of at most batchRows, with the rows from first on.
func (k *tender) readBatch(ctx context.Context, from *source, dst []byte, first int64) error {
	var reads errgroup.Group
	began, count, alone := time.Now(), int64(0), k.Stats().InFlight == 0
	for piece := range slices.Chunk(dst, from.pieceRows()*k.rowBytes) {
		start := first + count*int64(from.pieceRows())
		reads.Go(func() error { return from.readRows(ctx, piece, start) })
		count++
	}
	err := reads.Wait()
	k.passedAt = time.Now()
	k.batchTime = k.passedAt.Sub(began)
	if err == nil && alone && count == batchReads {
		// A measurement replaces the assumption. After that, times are averaged, so that a very slow batch counts in full.
		if rate := float64(len(dst)) / max(k.batchTime, time.Microsecond).Seconds(); k.passRate == assumedPassRate {
			k.passRate = rate
		} else {
			k.passRate = 4 / (3/k.passRate + 1/rate)
		}
	}
	k.noteRefusal(from.file)
	k.locked(func() {
		k.stats.BackgroundReads += count
		if err != nil && ctx.Err() == nil {
			k.distrust(from, err)
		}
	})
	return err
}

// takeTurn reports whether a pass may read a batch now. A pass that fills RAM need not yield to its riders.
func (k *tender) takeTurn(fillsRAM bool) bool {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	free := time.Since(k.demanded) >= quietPeriod
	if recent := k.meter.Stats().ReadsPerSecond; recent > 0 && time.Since(k.passedAt) > settlePeriod {
		k.rowRate = recent
	}
	if time.Since(k.passedAt) > settlePeriod+retrialBatches*k.batchTime {
		k.passRate = max(k.passRate, assumedPassRate)
	}
	for _, s := range k.streams {
		// The pass meets this stream's rows at the density that they have in the part of the table yet to come.
		density := float64(s.awaited+s.later.len()) / float64((k.rows-k.resident.rows)*int64(k.rowBytes)+1)
		s.riding = fillsRAM && !s.urgent && s.awaited > 0 && k.rowRate > 0 && density*k.passRate > rideGain*k.rowRate
		free = free && (s.awaited == 0 || s.riding)
	}
	if k.passing = free && fillsRAM; !k.closed {
		k.dispatch()
	}
	return free
}

// sweep serves the fetches whose rows have come into RAM.
func (k *tender) sweep() {
	for _, f := range k.pending {
		if !f.started {
			k.deliverFromRAM(f)
		}
	}
}

// planRows returns how many rows to hold, given the RAM that is free now.
func (k *tender) planRows() int64 {
	rowBytes, held := int64(k.rowBytes), k.resident.rows
	most := k.ceiling
	if k.options.RAM >= 0 {
		most = min(most, k.options.RAM/rowBytes)
	}
	total, available := k.tuning.memory()
	margin := min(max(total/8, minMargin), maxMargin)
	k.spare = available - margin - k.options.Reserve
	switch spare := k.spare; {
	case total == 0 && k.options.RAM >= 0: // the system won't say, so the budget must do
		return most
	case available < margin/2:
		return min(most, max(held-(margin-available)/rowBytes, 0))
	case held > 0 && k.Stats().BytesPlanned == held*rowBytes && spare < margin/4: // too little to start a pass for
		return min(most, held)
	default:
		return min(most, held+max(spare, 0)/rowBytes)
	}
}

// fitToRAM shrinks or fills the part of the table in RAM, until it is as planned or a read fails.
func (k *tender) fitToRAM(ctx context.Context) {
	defer k.locked(func() {
		if k.passing = false; !k.closed {
			k.sweep()
			k.dispatch()
		}
	})
	defer k.filling.End()
	for swept := time.Now(); ctx.Err() == nil; {
		plan := k.planRows()
		// What an earlier engine left does not count as free, so it is looked for whatever the plan.
		if plan > k.resident.rows || len(k.resident.slabs) == 0 && k.ceiling > 0 && k.options.RAM != 0 {
			if err := k.addSlabs(); err != nil {
				k.say(slog.LevelWarn, "no more of the n-gram table can be held in RAM: %v", err)
				k.ceiling = k.resident.rows
			}
			plan = k.planRows()
		}
		k.locked(func() { k.stats.BytesPlanned = plan * int64(k.rowBytes) })
		k.report(plan)
		held := k.resident.rows
		if plan < held {
			k.shrink(plan)
		}
		if plan <= held {
			return
		}
		if k.takeTurn(true) {
			k.filling.Begin(plan)
			k.filling.Advance(held)
			if k.fillBatch(ctx, plan) != nil {
				return
			}
		} else {
			k.filling.End()
			sleep(ctx, quietPeriod/2)
		}
		if time.Since(swept) >= sweepPeriod {
			k.locked(k.sweep)
			swept = time.Now()
		}
	}
}

func (k *tender) fillBatch(ctx context.Context, plan int64) error {
	r, from := &k.resident, k.current()
	rows := min(plan-r.rows, from.batchRows(), r.slabRows-r.rows%r.slabRows)
	err := k.readBatch(ctx, from, r.from(r.rows)[:int(rows)*k.rowBytes], r.rows)
	if err == nil {
		k.locked(func() { r.setRows(r.rows + rows) })
	}
	return err
}

// report logs each kind of event the first time that it happens.
func (k *tender) report(plan int64) {
	held := k.resident.rows
	if k.stats.Size <= k.tuning.smallBytes && plan == k.rows {
		return
	}
	share := fmt.Sprintf("%s of the n-gram table's %s", sizeText(plan*int64(k.rowBytes)), sizeText(k.stats.Size))
	switch {
	case plan > held && !k.saidPlan:
		k.saidPlan = true
		k.say(slog.LevelInfo, "loading %s into RAM, in the background", share)
	case plan == held && !k.saidFull:
		k.saidFull = true
		k.say(slog.LevelInfo, "RAM holds %s", share)
	case plan < held && !k.saidPressure:
		k.saidPressure = true
		k.say(slog.LevelWarn, "memory is short: RAM now holds %s", share)
	}
}

func sizeText(bytes int64) string {
	if bytes >= 1<<30 {
		return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}
