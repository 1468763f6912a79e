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
)

const (
	// Below slowRate reads a second, a drive adds over 1.6 ms to each token, and holds a prompt to 625 tokens a second.
	slowRate = 10_000
	// The probe ends after probeReads, or starts no more after probeTime.
	probeReads = 512
	probeTime  = 200 * time.Millisecond
	// Busy cores can make a fast drive seem as slow as doubtfulRate. Then the best of several probes counts, for this run only.
	doubtfulRate = slowRate / 10
	probeTries   = 3
	// rateLifetime is how long a measured rate is believed after a restart.
	rateLifetime = 7 * 24 * time.Hour
	// A drive that was found fast but is slow in use is measured again: at once, and then this often at most.
	remeasurePeriod = time.Minute

	rateFolder = "drives"
)

var rateKind = statedir.Kind{Name: "drive rate", Version: 1}

// chooseMode settles Auto. A table that has gone to RAM stays there.
func (k *tender) chooseMode(ctx context.Context) {
	now, from := k.Stats(), k.current()
	slowInUse := now.Reads > probeReads && now.ReadsPerSecond < slowRate && time.Since(k.measuredAt) > remeasurePeriod
	if now.Mode == contract.TableRAM || k.measured == from && !slowInUse {
		return
	}
	mode := contract.TableRAM
	if now.Size > k.tuning.smallBytes || k.options.RAM == 0 {
		rate, ok := k.driveRate(ctx, from)
		if !ok {
			return
		}
		k.rowRate = rate
		_, available := k.tuning.memory()
		switch {
		case rate < slowRate && k.options.RAM != 0:
		case now.Size <= min(k.tuning.handyBytes, available/8) && k.options.RAM != 0:
		case rate >= slowRate && now.Size < (available-k.options.Reserve)/2:
			mode = contract.TableMmap // the page cache has room, and beats any drive
		default:
			mode = contract.TableDirect
		}
		if rate < slowRate && mode != now.Mode {
			k.say(slog.LevelWarn, "%s is on a slow drive: %.0f reads a second; --ple-copy keeps a copy of its table on a faster one",
				from.file.Name(), rate)
		}
	}
	k.measured = from
	k.locked(func() { k.stats.Mode = mode })
}

// driveRate returns a source's random reads a second: as remembered, unless that has been tried already.
func (k *tender) driveRate(ctx context.Context, from *source) (rate float64, ok bool) {
	state, name := k.options.State, fmt.Sprintf("%s/%s-%x", rateFolder, pathKey(from.file.Name()), k.identity[:4])
	for _, entry := range state.List(rateFolder) {
		if time.Since(entry.Modified) > rateLifetime {
			state.Remove(entry.Name)
		}
	}
	var stored [8]byte
	if k.measured != from && state.ReadInto(name, rateKind, k.identity, stored[:]) == nil {
		return math.Float64frombits(le.Uint64(stored[:])), true
	}
	if rate, ok = k.probe(ctx, from); !ok {
		return 0, false
	}
	doubtful := func() bool { return doubtfulRate < rate && rate < slowRate }
	for try := 1; doubtful() && try < probeTries && sleep(ctx, probeTime); try++ {
		again, _ := k.probe(ctx, from)
		rate = max(rate, again)
	}
	if k.measured == from {
		k.measuredAt = time.Now()
	}
	if !doubtful() {
		_ = state.Write(name, rateKind, k.identity, le.AppendUint64(nil, math.Float64bits(rate))) // it logs its own failure
	}
	return rate, true
}

// probe measures a full queue of uncached reads. Those that requests make meanwhile count too.
func (k *tender) probe(ctx context.Context, from *source) (rate float64, ok bool) {
	var (
		readers errgroup.Group
		started atomic.Int64
	)
	began, before := time.Now(), from.file.Stats().Reads
	for range fullDepth {
		readers.Go(func() (err error) {
			row := make([]byte, from.stride)
			for err == nil && time.Since(began) < probeTime && started.Add(1) <= probeReads {
				_, err = from.file.Read(ctx, row, from.offsetOf(rand.Int64N(k.rows)), storage.Uncached)
				k.locked(func() { k.stats.BackgroundReads++ })
			}
			return err
		})
	}
	err := readers.Wait()
	k.noteRefusal(from.file)
	if err != nil {
		return 0, false
	}
	return float64(from.file.Stats().Reads-before) / max(time.Since(began), time.Microsecond).Seconds(), true
}

// pathKey names a file's place, for the names of files that are about it.
func pathKey(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	sum := sha256.Sum256([]byte(path))
	return fmt.Sprintf("%x", sum[:8])
}
