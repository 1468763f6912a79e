package ple

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"strata/internal/contract"
	"strata/internal/files/storage"
	"strata/internal/files/storage/storagetest"
	"strata/internal/sys/progress"
)

func TestEachDistinctRowIsReadOnce(t *testing.T) {
	simulate(t, func(r *rig) {
		r.drive.Set(slowDisk)
		var board progress.Board
		table, _ := r.open(Options{Mode: contract.TableDirect, Board: &board})
		rows := r.fresh(1500)
		a, b := r.ask(table, slices.Concat(rows[:1000], rows[:500])), r.ask(table, rows[500:])
		if waits := board.Active(); len(waits) != 1 || waits[0].Kind != progress.Drive || waits[0].Total != 1500 {
			r.Errorf("the board has %+v", waits)
		}
		a.finish()
		b.finish()
		s, reads := table.Stats(), r.drive.TakeReads()
		if s.RowsAsked != 2500 || s.RowsRead != 1500 || int(s.Reads) != len(reads) || len(reads) > 1500 ||
			!isAll(reads, storage.Uncached) {
			r.Errorf("%d reads, and %+v", len(reads), s)
		}
		if s.ReadsPerSecond < 400 || s.ReadsPerSecond > 440 || s.File != tablePath {
			r.Errorf("%+v", s)
		}
		if _, peak := r.drive.InFlight(); peak < fullDepth || s.PeakInFlight != peak {
			r.Errorf("the drive saw %d reads in flight, and the table %d", peak, s.PeakInFlight)
		}
		if done, total := a.Progress(); done != 1500 || total != 1500 || len(board.Active()) != 0 {
			r.Errorf("%d of %d rows, and the board has %+v", done, total, board.Active())
		}
	})
}

func TestNeighboursShareARead(t *testing.T) {
	for name, c := range map[string]struct {
		rows  []int64
		sizes []int
	}{
		"across a sector's edge": {[]int64{1}, []int{8192}},
		"the last row":           {[]int64{tableRows - 1}, []int{4096}},
		"out of order":           {[]int64{100, 3, 40, 3}, []int{12288}},
		"far apart":              {[]int64{3, 1000}, []int{4096, 4096}},
	} {
		simulate(t, func(r *rig) {
			table, _ := r.open(Options{Mode: contract.TableDirect})
			r.read(table, c.rows)
			var sizes []int
			for _, read := range r.drive.TakeReads() {
				sizes = append(sizes, read.Size)
			}
			if !slices.Equal(sizes, c.sizes) {
				r.Errorf("%s: reads of %v bytes, not %v", name, sizes, c.sizes)
			}
		})
	}
}

// The drive is kept busy whatever its depth, and compute goes on beside it.
func TestAPromptTakesTheLongerOfDiskAndComputeTime(t *testing.T) {
	const rows, chunk, diskTime = 4096, 128, 4096 * time.Second / 430
	for depth, computeTimes := range map[int][]time.Duration{1: {diskTime, 2 * diskTime}, 32: {diskTime}, 64: {0}} {
		for _, computeTime := range computeTimes {
			simulate(t, func(r *rig) {
				r.drive.Set(storagetest.Faults{ReadsPerSecond: 430, Depth: depth})
				table, _ := r.open(Options{Mode: contract.TableDirect})
				began, c := time.Now(), r.ask(table, r.fresh(rows))
				for range rows / chunk {
					must(0, c.take(chunk))
					time.Sleep(computeTime * chunk / rows)
				}
				diskTime := time.Duration(table.Stats().Reads) * time.Second / 430
				if took := time.Since(began); took > max(diskTime, computeTime)*115/100 {
					r.Errorf("depth %d: %v, with %v of disk and %v of compute", depth, took, diskTime, computeTime)
				}
			})
		}
	}
}

func TestDecodeStepsJumpTheQueue(t *testing.T) {
	simulate(t, func(r *rig) {
		r.drive.Set(slowDisk)
		table, _ := r.open(Options{Mode: contract.TableDirect})
		promptRows := r.fresh(5000)
		prompt, decoder := r.ask(table, promptRows), r.ask(table, nil)
		synctest.Wait() // the prompt's first reads reach the drive before the first step's
		for step := range 20 {
			before := table.Stats().Reads
			// Half of the rows are already at the back of the prompt's queue.
			decoder.ask(slices.Concat(r.fresh(8), promptRows[4000+8*step:][:8]))
			decoder.finish()
			ahead := 16
			if step == 0 {
				ahead = fullDepth
			}
			if reads := int(table.Stats().Reads - before); reads > 16+ahead {
				r.Errorf("step %d waited for %d reads", step, reads)
			}
		}
		if done, _ := prompt.Progress(); done < 160+20*sharedDepth {
			r.Errorf("meanwhile the prompt got only %d rows", done)
		}
	})
}

func TestPromptsTakeTurns(t *testing.T) {
	simulate(t, func(r *rig) {
		r.drive.Set(slowDisk)
		table, _ := r.open(Options{Mode: contract.TableDirect})
		r.ask(table, r.fresh(20_000))
		r.read(table, r.fresh(500))
		if reads := table.Stats().Reads; reads > 1200 {
			r.Errorf("the short prompt waited for %d reads", reads)
		}
	})
}

func TestLookAheadIsBounded(t *testing.T) {
	simulate(t, func(r *rig) {
		r.tuning.lookAhead = 1000
		table, _ := r.open(Options{Mode: contract.TableMmap})
		c := r.ask(table, r.fresh(5000))
		synctest.Wait()
		if done, total := c.Progress(); done != 1000 || total != 5000 || len(c.data) != 1000*rowBytes {
			r.Errorf("%d of %d rows, in %d bytes", done, total, len(c.data))
		}
		c.finish()
		if !isAll(r.drive.TakeReads(), storage.Random) {
			r.Error("mmap did not read through the page cache")
		}
	})
}

func TestAHangUpStopsReadsAndLosesNoRow(t *testing.T) {
	simulate(t, func(r *rig) {
		r.drive.Set(slowDisk)
		table, _ := r.open(Options{Mode: contract.TableDirect})
		rows := r.fresh(2000)
		c := r.ask(table, rows)
		must(0, c.take(1000))
		c.Close()
		time.Sleep(time.Minute)
		before := int(table.Stats().RowsRead)
		if after := r.read(table, rows); before > 1200 || before+after != 2000 {
			r.Errorf("%d rows were read, and then %d", before, after)
		}
	})
}

func TestAHungDriveFailsOnlyThoseWhoNeedIt(t *testing.T) {
	simulate(t, func(r *rig) {
		r.drive.FS.Limit = 10 * time.Second
		table, _ := r.open(Options{Mode: contract.TableDirect})
		known := r.fresh(500)
		r.read(table, known)
		r.drive.Set(storagetest.Hung)
		began := time.Now()
		needy := []*client{r.ask(table, r.fresh(3000)), r.ask(table, r.fresh(3000)), r.ask(table, r.fresh(16))}
		r.read(table, known)
		if time.Since(began) != 0 {
			r.Error("cached rows waited for the drive")
		}
		for _, c := range needy {
			err := c.take(len(c.due))
			if !errors.Is(err, storage.ErrHung) || !strings.HasPrefix(err.Error(), tablePath) {
				r.Errorf("the error is %v", err)
			}
		}
		if took := time.Since(began); took != 10*time.Second {
			r.Errorf("they failed after %v", took)
		}
		for range 50 {
			if err := r.ask(table, r.fresh(1000)).take(1000); err == nil {
				r.Error("rows came from a hung drive")
			}
		}
		if stuck, _ := r.drive.InFlight(); stuck > storage.MaxStuck+2*maxDepth {
			r.Errorf("%d threads are stuck", stuck)
		}
		r.drive.Set(storagetest.Faults{})
		synctest.Wait()
		r.read(table, r.fresh(1000))
	})
}

func TestABadSpotFailsOnlyThoseWhoNeedIt(t *testing.T) {
	simulate(t, func(r *rig) {
		r.drive.Set(storagetest.Faults{Fails: func(read storagetest.Read) error {
			if read.Offset == 0 {
				return storagetest.ErrInjected
			}
			return nil
		}})
		table, _ := r.open(Options{Mode: contract.TableDirect})
		unlucky, lucky := r.ask(table, []int64{9000, 0}), r.ask(table, []int64{9000, 5000})
		if err := unlucky.take(2); !errors.Is(err, storagetest.ErrInjected) {
			r.Errorf("the error is %v", err)
		}
		lucky.finish()
		err := r.ask(table, []int64{tableRows}).take(1)
		if err == nil || !strings.Contains(err.Error(), "no row 400000") {
			r.Errorf("past the end: %v", err)
		}
	})
}

func TestRefusedUncachedReadsFallBack(t *testing.T) {
	simulate(t, func(r *rig) {
		r.drive.Set(storagetest.Faults{Fails: func(read storagetest.Read) error {
			if read.Access == storage.Uncached {
				return errRefused
			}
			return nil
		}})
		table, _ := r.open(Options{Mode: contract.TableDirect})
		r.read(table, r.fresh(500))
		r.wantLogged(1, "refuses uncached reads")
	})
}

// Whatever the mode, the sizes and the faults, a row that arrives is right, and nothing is left waiting.
func TestRowsAreRightUnderRandomUse(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			simulate(t, func(r *rig) {
				random := rand.New(rand.NewPCG(seed, 0))
				r.tuning.cacheBytes = 1 + random.IntN(200_000)
				r.tuning.lookAhead = 1 + random.IntN(1100)
				r.stateDir = r.TempDir()
				r.drive.Set(storagetest.Faults{
					ReadsPerSecond: []float64{3000, 300}[seed/4], Depth: 4, BytesPerSecond: 50e6,
					Jitter: 5 * time.Millisecond, FailureRate: 0.002,
				})
				for range 2 {
					table, closeTable := r.open(Options{Mode: modes[seed%4], RAM: random.Int64N(tableBytes / 2)})
					var users sync.WaitGroup
					for user := range uint64(3) {
						users.Go(func() { r.useAtRandom(table, rand.New(rand.NewPCG(seed, user))) })
					}
					users.Wait()
					time.Sleep(time.Second)
					r.wantNothingLeft(table)
					closeTable()
				}
			})
		})
	}
}

func (r *rig) wantNothingLeft(t *Table) {
	r.Helper()
	t.mutex.Lock()
	defer t.mutex.Unlock()
	listed := slices.ContainsFunc(t.byPiece, func(f *fetch) bool { return f != nil })
	if len(t.pending) != 0 || listed || t.bulkReads != 0 || t.urgentReads != 0 {
		r.Errorf("%d fetches are left, and %d+%d reads", len(t.pending), t.bulkReads, t.urgentReads)
	}
}

func (r *rig) useAtRandom(table *Table, random *rand.Rand) {
	c := r.ask(table, nil)
	for range 12 {
		rows, span := make([]int64, 1<<random.IntN(11)), min(int64(1)<<(6+random.IntN(16)), tableRows)
		for i := range rows {
			rows[i] = random.Int64N(span)
		}
		c.ask(rows)
		err := c.take(random.IntN(len(c.due) + 1))
		if err != nil || random.IntN(4) == 0 {
			c.Close()
			c = r.ask(table, nil)
		}
		time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
	}
	c.Close()
}

// tier is where a decode step finds its rows. They come from span rows in turn, and the cache holds 9,000.
type tier struct {
	mode contract.TableMode
	span int64
}

var tiers = map[string]tier{
	"cache":  {contract.TableDirect, 1000},
	"ram":    {contract.TableRAM, tableRows},
	"mmap":   {contract.TableMmap, tableRows},
	"direct": {contract.TableDirect, tableRows},
}

// decodeStep returns what gets 16 rows as the engine does.
func decodeStep(r *rig, from tier) func() {
	r.path = strings.Replace(tablePath, "table.gguf", "./table.gguf", 1) // past the pretended drive, which allocates
	r.tuning.cacheBytes = 1 << 20
	table, _ := r.open(Options{Mode: from.mode, RAM: -1})
	r.await(table, func(s contract.TableStats) bool { return from.mode != contract.TableRAM || isFull(s) })
	c, rows, values, next := r.ask(table, nil), make([]int64, 16), make([]float32, 16*width), int64(0)
	step := func() {
		for i := range rows {
			next += 7919
			rows[i] = next % from.span * (tableRows / from.span)
		}
		c.Request(rows)
		must(c.waitFor(len(rows)))
		c.Take(values, len(rows))
	}
	for range 100 {
		step()
	}
	return step
}

func TestADecodeStepDoesNotAllocate(t *testing.T) {
	for name, from := range tiers {
		if allocations := testing.AllocsPerRun(200, decodeStep(newRig(t), from)); allocations > 0 {
			t.Errorf("%s: %v allocations a step", name, allocations)
		}
	}
}

func BenchmarkDecodeStep(b *testing.B) {
	for name, from := range tiers {
		b.Run(name, func(b *testing.B) {
			for step := decodeStep(newRig(b), from); b.Loop(); {
				step()
			}
		})
	}
}
