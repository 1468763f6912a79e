package ple

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"strata/internal/contract"
	"strata/internal/files/storage"
	"strata/internal/files/storage/storagetest"
	"strata/internal/sys/arena"
	"strata/internal/sys/progress"
)

// foundingDrive gives 430 single reads a second, and 200 MB a second in reads of 2 MB: each takes 2.3 + 7.7 ms.
var foundingDrive = storagetest.Faults{ReadsPerSecond: 430, BytesPerSecond: 260e6}

const rowsPerToken = 16

// onFoundingDrive runs a test with an enlarged table, and gives it the time of one sweep. The real table is 800 times
// the test's, so with a prompt scaled alike the choices are those of the real size.
func onFoundingDrive(t *testing.T, times int64, test func(r *rig, sweep time.Duration)) {
	t.Helper()
	simulate(t, func(r *rig) {
		r.enlarge(times)
		r.drive.Set(foundingDrive)
		test(r, time.Duration(times)*tableBytes*time.Second/200e6)
	})
}

// isPiece tells a sweep's reads by their size, or else by reaching the end, since the last piece is short.
func isPiece(read storagetest.Read) bool {
	return read.Size > mergedBytes+2*storage.Sector || read.Offset+int64(read.Size) == lastSectorsEnd
}

const lastSectorsEnd = (tableOffset + tableBytes + storage.Sector - 1) / storage.Sector * storage.Sector

// driveWork returns the bytes swept and the count of single reads, since it was last called.
func (r *rig) driveWork() (swept int64, singles int) {
	for _, read := range r.drive.TakeReads() {
		if isPiece(read) {
			swept += int64(read.Size) / rowBytes * rowBytes
		} else {
			singles++
		}
	}
	return swept, singles
}

func (r *rig) wantWithin(limit time.Duration, began time.Time, what string) {
	r.Helper()
	if took := time.Since(began); took > limit {
		r.Errorf("%s took %v, not at most %v", what, took, limit)
	}
}

// The report's prompts of 588 and 8,069 tokens and their table, all scaled to 7%, come as the table is opened.
func TestOverlappingPromptsTakeOneSweep(t *testing.T) {
	for name, o := range map[string]Options{
		"no RAM":             {},
		"some RAM":           {RAM: 100e6},
		"some RAM, unprobed": {Mode: contract.TableRAM, RAM: 100e6},
	} {
		t.Run(name, func(t *testing.T) {
			onFoundingDrive(t, 56, func(r *rig, sweep time.Duration) {
				began := time.Now()
				table, _ := r.open(o)
				var clients sync.WaitGroup
				for _, tokens := range []int{41, 565} {
					c, answer := r.ask(table, r.fresh(tokens*rowsPerToken)), r.fresh(8*rowsPerToken)
					clients.Go(func() {
						c.finish()
						for step := range slices.Chunk(answer, rowsPerToken) {
							c.ask(step)
							c.finish()
						}
					})
				}
				clients.Wait()
				r.wantWithin(sweep*125/100, began, "the pair")
				if swept, _ := r.driveWork(); swept > r.rows*rowBytes {
					r.Errorf("%d bytes were swept", swept)
				}
				if held := table.Stats().BytesInRAM; held != o.RAM/rowBytes*rowBytes {
					r.Errorf("the sweep left %d bytes in RAM", held)
				}
				r.wantLogged(1, "where single reads would take")
			})
		})
	}
}

func TestProgressMovesSteadilyDuringASweep(t *testing.T) {
	onFoundingDrive(t, 56, func(r *rig, sweep time.Duration) {
		var board progress.Board
		table, _ := r.open(Options{Board: &board})
		c := r.ask(table, r.fresh(3000*rowsPerToken))
		for tenth := int64(1); tenth < 10; tenth++ {
			time.Sleep(sweep / 10)
			done, total := c.Progress()
			if done < total*(tenth-1)/10 || done > total*tenth/10 {
				r.Errorf("after %d tenths of a sweep, %d of %d rows", tenth, done, total)
			}
			if waits := board.Active(); len(waits) != 1 || waits[0].Kind != progress.Drive || waits[0].Done < done {
				r.Errorf("with %d rows done, the board has %+v", done, waits)
			}
			if rate := table.Stats().ReadsPerSecond; rate < 400 || rate > 450 {
				r.Errorf("the drive is said to give %.0f reads a second", rate)
			}
		}
		began := time.Now()
		c.finish()
		r.wantWithin(sweep/5, began, "the last tenth")
	})
}

func TestALaterPromptJoinsInMidSweep(t *testing.T) {
	onFoundingDrive(t, 28, func(r *rig, sweep time.Duration) {
		table, _ := r.open(Options{RAM: 50e6})
		began, first := time.Now(), r.ask(table, r.fresh(8000))
		time.Sleep(sweep / 2)
		joined, second := time.Now(), r.ask(table, r.fresh(8000))
		first.finish()
		r.wantWithin(sweep*115/100, began, "the first prompt")
		second.finish()
		r.wantWithin(sweep, joined, "the second prompt") // less the part that is in RAM by now
	})
}

func TestDecodeAndShortPromptsGoOnBesideASweep(t *testing.T) {
	onFoundingDrive(t, 56, func(r *rig, sweep time.Duration) {
		table, _ := r.open(Options{})
		long, decoder := r.ask(table, r.fresh(40_000)), r.ask(table, nil)
		time.Sleep(time.Second)
		before, _ := long.Progress()
		for range 40 {
			began := time.Now()
			decoder.ask(r.fresh(rowsPerToken))
			decoder.finish()
			r.wantWithin(85*time.Millisecond, began, "a decode step") // 16 reads, behind 4 pieces
		}
		// That took 3 s, of which the sweep should have had half.
		if after, _ := long.Progress(); after-before < 5500 {
			r.Errorf("meanwhile the sweep brought %d rows", after-before)
		}
		began := time.Now()
		r.read(table, r.fresh(20*rowsPerToken))
		r.wantWithin(sweep/5, began, "a short prompt")
		long.finish()
		if swept, singles := r.driveWork(); swept > r.rows*rowBytes || singles > 1400 {
			r.Errorf("%d bytes were swept, beside %d single reads", swept, singles)
		}
	})
}

func TestAPromptTakesTheQuickerWay(t *testing.T) {
	slowInSequence := storagetest.Faults{ReadsPerSecond: 430, BytesPerSecond: 20e6}
	fast := storagetest.Faults{ReadsPerSecond: 12_000, Depth: 32}
	for name, c := range map[string]struct {
		drive storagetest.Faults
		mode  contract.TableMode
		rows  int
		// The most time, and the most of the table that may be swept.
		limit time.Duration
		share float64
	}{
		"many rows":          {foundingDrive, contract.TableAuto, 10_000, 5700 * time.Millisecond, 1},
		"few rows":           {foundingDrive, contract.TableAuto, 1200, 3300 * time.Millisecond, 0.06},
		"slow in sequence":   {slowInSequence, contract.TableAuto, 10_000, 26 * time.Second, 0.06},
		"a fast drive":       {fast, contract.TableAuto, 40_000, 3500 * time.Millisecond, 0},
		"direct, as is told": {foundingDrive, contract.TableDirect, 5000, 12 * time.Second, 0},
	} {
		t.Run(name, func(t *testing.T) {
			onFoundingDrive(t, 28, func(r *rig, _ time.Duration) {
				r.drive.Set(c.drive)
				table, _ := r.open(Options{Mode: c.mode})
				began := time.Now()
				r.read(table, r.fresh(c.rows))
				r.wantWithin(c.limit, began, "the prompt")
				if swept, _ := r.driveWork(); float64(swept) > c.share*float64(r.rows*rowBytes) {
					r.Errorf("%d bytes were swept", swept)
				}
			})
		})
	}
}

func TestASweepThatMetABadMomentIsSoonTriedAgain(t *testing.T) {
	onFoundingDrive(t, 28, func(r *rig, sweep time.Duration) {
		r.drive.Set(storagetest.Faults{ReadsPerSecond: 430, BytesPerSecond: 10e6})
		table, _ := r.open(Options{})
		c := r.ask(table, r.fresh(20_000))
		time.Sleep(2 * time.Second)
		r.drive.Set(foundingDrive)
		began := time.Now()
		c.finish()
		r.wantWithin(sweep+3*time.Second, began, "the prompt")
	})
}

func TestMemoryThatIsSlowToGetDoesNotEndASweep(t *testing.T) {
	onFoundingDrive(t, 28, func(r *rig, sweep time.Duration) {
		table, _ := r.open(Options{RAM: -1, Shared: arena.SourceFunc(func(key arena.Key) (*arena.Arena, error) {
			time.Sleep(200 * time.Millisecond) // 50 MB a second
			return arena.New(key.Size)
		})})
		began := time.Now()
		r.read(table, r.fresh(20_000))
		r.wantWithin(sweep+2*time.Second, began, "the prompt")
	})
}

func TestADiskThatSpinsUpIsNotTakenForSlower(t *testing.T) {
	onFoundingDrive(t, 56, func(r *rig, _ time.Duration) {
		r.drive.Set(storagetest.Hung)
		table, _ := r.open(Options{Mode: contract.TableRAM})
		c := r.ask(table, r.fresh(1500))
		time.Sleep(10 * time.Second)
		r.drive.Set(foundingDrive)
		began := time.Now()
		c.finish()
		r.wantWithin(4*time.Second, began, "the prompt")
	})
}

func TestAPromptBeyondTheLookAheadTakesOneSweepIfRAMAllows(t *testing.T) {
	const lookAhead, rows = 4000, 20_000
	for name, c := range map[string]struct{ available, leastSweeps, mostSweeps int64 }{
		"with RAM": {32 << 30, 0, 1},
		"without":  {1000, 3, rows / lookAhead},
	} {
		t.Run(name, func(t *testing.T) {
			onFoundingDrive(t, 14, func(r *rig, _ time.Duration) {
				r.tuning.lookAhead = lookAhead
				r.available.Store(c.available)
				table, _ := r.open(Options{})
				prompt := r.ask(table, r.fresh(rows))
				for range rows / lookAhead {
					must(prompt.waitFor(lookAhead))
					must(0, prompt.take(lookAhead))
				}
				swept, _ := r.driveWork()
				if size := r.rows * rowBytes; swept < c.leastSweeps*size || swept > c.mostSweeps*size*11/10 {
					r.Errorf("%d bytes of %d were swept", swept, size)
				}
			})
		})
	}
}

func TestAChunkOf16384TokensIsReadyAtOnce(t *testing.T) {
	simulate(t, func(r *rig) {
		table, _ := r.open(Options{Mode: contract.TableRAM, RAM: -1})
		r.await(table, isFull)
		const chunk = 16384 * rowsPerToken
		if ready, _ := r.ask(table, make([]int64, 3*chunk)).Ready(); ready != 2*chunk {
			r.Errorf("%d rows are ready", ready)
		}
	})
}

func TestAHangUpStopsTheSweep(t *testing.T) {
	onFoundingDrive(t, 28, func(r *rig, sweep time.Duration) {
		table, _ := r.open(Options{})
		rows := r.fresh(10_000)
		c := r.ask(table, rows)
		time.Sleep(sweep / 2)
		done, _ := c.Progress()
		c.Close()
		before, _ := r.driveWork()
		time.Sleep(time.Minute)
		if after, singles := r.driveWork(); before == 0 || after > sweepDepth*storage.MaxRead || singles > 0 {
			r.Errorf("%d bytes were swept, and after the hang-up %d, with %d single reads", before, after, singles)
		}
		r.wantNothingLeft(table)
		if again := r.read(table, rows); again > len(rows)-int(done) {
			r.Errorf("%d rows had come, and %d were read for the same prompt", done, again)
		}
	})
}

func TestTroubleInASweepFailsOnlyThoseWhoNeedTheSpot(t *testing.T) {
	const badRow = 200_000 // within the part that RAM is to hold
	touches := func(read storagetest.Read) bool {
		const at = tableOffset + badRow*rowBytes
		return read.Offset <= at && at < read.Offset+int64(read.Size)
	}
	failing, hanging := foundingDrive, foundingDrive
	hanging.Hangs = touches
	failing.Fails = func(read storagetest.Read) error {
		if touches(read) {
			return storagetest.ErrInjected
		}
		return nil
	}
	for want, drive := range map[error]storagetest.Faults{storagetest.ErrInjected: failing, storage.ErrHung: hanging} {
		onFoundingDrive(t, 14, func(r *rig, _ time.Duration) {
			r.drive.FS.Limit = 8 * time.Second
			r.drive.Set(drive)
			table, _ := r.open(Options{RAM: 50e6})
			isNear := func(row int64) bool { return max(row-badRow, badRow-row) < 1000 }
			elsewhere := slices.DeleteFunc(r.fresh(20_000), isNear)
			lucky, unlucky := r.ask(table, elsewhere), r.ask(table, append(r.fresh(5000), badRow))
			lucky.finish()
			if err := unlucky.take(5001); !errors.Is(err, want) || !strings.HasPrefix(err.Error(), tablePath) {
				r.Errorf("the error is %v, not %v", err, want)
			}
			if _, singles := r.driveWork(); singles > 5000 {
				r.Errorf("%v: the sweep did not go on, and there were %d single reads", want, singles)
			}
		})
	}
}

func TestADriveThatHangsInMidSweepFailsThePromptInTime(t *testing.T) {
	onFoundingDrive(t, 28, func(r *rig, sweep time.Duration) {
		table, _ := r.open(Options{})
		known := r.fresh(100)
		r.read(table, known)
		c := r.ask(table, r.fresh(10_000))
		time.Sleep(sweep / 2)
		r.drive.Set(storagetest.Hung)
		began := time.Now()
		r.read(table, known)
		r.wantWithin(0, began, "a prompt with cached rows")
		if err := c.take(len(c.due)); !errors.Is(err, storage.ErrHung) || !strings.HasPrefix(err.Error(), tablePath) {
			r.Errorf("the error is %v", err)
		}
		r.wantWithin(storage.DefaultLimit+stallTime+time.Second, began, "the failure")

		r.drive.Set(foundingDrive)
		time.Sleep(time.Second)
		began = time.Now()
		r.read(table, r.fresh(10_000))
		r.wantWithin(sweep*125/100, began, "a prompt after the drive came back")
	})
}
