package ple

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"strata/internal/contract"
	"strata/internal/files/statedir"
	"strata/internal/files/storage"
	"strata/internal/text/shell"
)

// SlowRate is the single reads a second below which a drive counts as slow. It then adds over 1.6 ms to each token,
// and holds prefill to 625 tokens a second. A faster drive is never swept for a prompt.
const SlowRate = 10_000

const (
	// The probe ends after probeReads, or starts no more after probeTime.
	probeReads = 512
	probeTime  = 200 * time.Millisecond
	// Busy cores can make a fast drive seem as slow as doubtfulRate. Between that and SlowRate, the best of probeTries
	// counts, and is not stored for the next run.
	doubtfulRate = SlowRate / 10
	probeTries   = 3
	// rateLifetime is how long a stored rate is believed.
	rateLifetime = 7 * 24 * time.Hour
	// A drive that was found fast but is slow in use is probed again: at once, and then this often at most.
	reprobePeriod = time.Minute

	rateFolder = "drives"
)

var rateKind = statedir.Kind{Name: "drive rate", Version: 1}

// modeChooser turns the mode Auto into one of the others, by the drive's speed.
type modeChooser struct {
	*Table
	probed     *source
	foundFast  bool
	reprobedAt time.Time
}

// run ends once the table has gone to RAM, where it stays.
func (c *modeChooser) run(ctx context.Context) {
	for c.Stats().Mode != contract.TableRAM {
		c.choose(ctx)
		if !sleep(ctx, retryPeriod) {
			return
		}
	}
}

func (c *modeChooser) choose(ctx context.Context) {
	now, from := c.Stats(), c.currentSource()
	slowInUse := c.foundFast && now.RowsRead > probeReads && now.ReadsPerSecond < SlowRate
	if c.probed == from && (!slowInUse || time.Since(c.reprobedAt) <= reprobePeriod) {
		return
	}
	mode := contract.TableRAM
	if now.Size > c.tuning.tinyBytes || c.options.RAM == 0 {
		rate, ok := c.driveRate(ctx, from)
		if !ok {
			return
		}
		c.foundFast = rate >= SlowRate
		mode = c.modeFor(rate)
		if rate < SlowRate && mode != now.Mode {
			go c.warnOfSlowDrive(from.file.Name(), rate) // it asks the system about other drives, which may be hung
		}
	}
	c.probed = from
	c.locked(func() { c.stats.Mode = mode })
	notify(c.wakeSweeper)
}

func (c *modeChooser) modeFor(rate float64) contract.TableMode {
	size := c.tensor.Size()
	_, available := c.tuning.memory()
	switch {
	case c.options.RAM != 0 && (rate < SlowRate || size <= min(c.tuning.smallBytes, available/8)):
		return contract.TableRAM
	case rate >= SlowRate && size < (available-c.options.Reserve)/2:
		return contract.TableMmap // the page cache has room, and beats any drive
	default:
		return contract.TableDirect
	}
}

func (t *Table) warnOfSlowDrive(path string, rate float64) {
	advice := "--ple-copy keeps a copy of its table on a faster one"
	if folder, ok := t.tuning.drives().FasterFolder(path, CopyBytes(t.tensor)); ok {
		advice = "to keep a copy of its table on an SSD that has room, add to the command: --ple-copy " +
			shell.Quote(folder)
	}
	t.logf(slog.LevelWarn, "%s is on a slow drive: %.0f reads a second; %s", path, rate, advice)
}

// driveRate returns a source's single reads a second. The first time, a rate stored by an earlier run will do.
func (c *modeChooser) driveRate(ctx context.Context, from *source) (rate float64, ok bool) {
	state := c.options.State
	name := fmt.Sprintf("%s/%s-%x", rateFolder, pathKey(from.file.Name()), c.identity[:4])
	for _, entry := range state.List(rateFolder) {
		if time.Since(entry.Modified) > rateLifetime {
			state.Remove(entry.Name)
		}
	}
	var stored [8]byte
	if c.probed != from && state.ReadInto(name, rateKind, c.identity, stored[:]) == nil {
		return math.Float64frombits(le.Uint64(stored[:])), true
	}
	rate, ok = c.probe(ctx, from)
	if !ok {
		return 0, false
	}
	doubtful := func() bool { return doubtfulRate < rate && rate < SlowRate }
	for try := 1; try < probeTries && doubtful(); try++ {
		sleep(ctx, probeTime)
		again, _ := c.probe(ctx, from)
		rate = max(rate, again)
	}
	if c.probed == from {
		c.reprobedAt = time.Now()
	}
	if !doubtful() {
		_ = state.Write(name, rateKind, c.identity, le.AppendUint64(nil, math.Float64bits(rate))) // it logs a failure
	}
	return rate, true
}

// probe measures a full queue of uncached reads. Those that requests make meanwhile count too.
func (c *modeChooser) probe(ctx context.Context, from *source) (rate float64, ok bool) {
	c.locked(func() {
		ok = !c.sweeping() && ctx.Err() == nil
		c.probing = ok
	})
	if !ok {
		return 0, false
	}
	defer c.locked(func() { c.probing = false })

	var (
		readers errgroup.Group
		started atomic.Int64
	)
	began, before := time.Now(), from.file.Stats().Reads
	for range fullDepth {
		readers.Go(func() error {
			row := make([]byte, from.stride)
			for time.Since(began) < probeTime {
				if started.Add(1) > probeReads {
					break
				}
				_, err := from.file.Read(ctx, row, from.offsetOf(rand.Int64N(c.rows)), storage.Uncached)
				c.locked(func() { c.stats.BackgroundReads++ })
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := readers.Wait()
	c.noteRefusal(from.file)
	if err != nil {
		return 0, false
	}
	return float64(from.file.Stats().Reads-before) / max(time.Since(began), time.Microsecond).Seconds(), true
}

// pathKey is a short digest of a file's absolute path, for the names of files that are about it.
func pathKey(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	sum := sha256.Sum256([]byte(path))
	return fmt.Sprintf("%x", sum[:8])
}
