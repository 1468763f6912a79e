package ple

import (
	"context"
	"time"

	"strata/internal/contract"
	"strata/internal/sys/progress"
)

// tendPeriod is how often free RAM is looked at, and how soon background work that failed is tried again.
// Another program can take a gigabyte in well under a second.
const tendPeriod = 250 * time.Millisecond

// A look takes milliseconds, so it waits a period for each sparePerPeriod of RAM to spare, up to mostPeriods.
const sparePerPeriod, mostPeriods = 2 << 30, 8

// tender does a table's background work, one job at a time so that they don't fight over the drive: it makes the copy,
// measures the drive, and fills RAM or gives it back.
type tender struct {
	*Table
	copying, filling *progress.Wait
	// copied is set once the copy has been made, or given up.
	copied bool

	measured   *source
	measuredAt time.Time

	// passRate is the bytes a second of the latest pass, which is assumed until it is known.
	passRate float64
	// passedAt is when the latest batch ended, and batchTime how long it took.
	passedAt  time.Time
	batchTime time.Duration
	// rowRate is the reads a second that rows get with no pass beside them, or 0 if that is not known.
	rowRate float64
	// ceiling is the rows that the system gave memory for, before it refused more.
	ceiling int64
	// spare is the RAM that was free beyond the margin at the last look.
	spare int64
	// What has been logged.
	saidPlan, saidFull, saidPressure bool
}

func (t *Table) tend(ctx context.Context) {
	board := t.options.Board
	k := &tender{
		Table: t, passRate: assumedPassRate, ceiling: t.rows,
		copying: board.Add(progress.Drive, "copying the n-gram table", "rows"),
		filling: board.Add(progress.Drive, "loading the n-gram table into RAM", "rows"),
	}
	k.copied = t.options.CopyDir == "" || k.current() != t.original
	for {
		if !k.copied {
			k.copied = k.makeCopy(ctx)
		}
		if t.options.Mode == contract.TableAuto {
			k.chooseMode(ctx)
		}
		periods := int64(1)
		if t.Stats().Mode == contract.TableRAM {
			k.fitToRAM(ctx)
			if now := t.Stats(); k.copied && now.BytesInRAM == now.Size {
				periods = min(max(k.spare/sparePerPeriod, 1), mostPeriods)
			}
		}
		if !sleep(ctx, time.Duration(periods)*tendPeriod) {
			return
		}
	}
}

// current is the file that rows come from now.
func (k *tender) current() *source {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	return k.source
}
