package ple

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"strata/internal/contract"
	"strata/internal/files/statedir"
	"strata/internal/files/storage/storagetest"
)

const recordBytes = numberBytes + rowBytes + sumBytes

func (r *rig) journalPath() string {
	return must(filepath.Glob(filepath.Join(r.stateDir, journalFolder, "*")))[0]
}

// readAfterRestart reads the rows with a table of its own, and returns how many came from the drive.
func (r *rig) readAfterRestart(rows []int64) int {
	r.Helper()
	table, closeTable := r.open(Options{Mode: contract.TableDirect})
	defer closeTable()
	return r.read(table, rows)
}

func TestRowsSurviveWithoutAClose(t *testing.T) {
	simulate(t, func(r *rig) {
		r.stateDir = r.TempDir()
		rows := r.fresh(1000)
		for _, mode := range []contract.TableMode{contract.TableDirect, contract.TableRAM} {
			killed, _ := r.open(Options{Mode: mode, RAM: -1})
			r.await(killed, func(s contract.TableStats) bool { return mode == contract.TableDirect || isFull(s) })
			rows = append(rows, r.fresh(500)...)
			r.read(killed, rows)
			time.Sleep(2 * flushPause)
			if read := r.readAfterRestart(rows); read != 0 {
				r.Errorf("after %s, %d rows were read again", mode, read)
			}
		}
	})
}

func TestADamagedJournalLosesOnlyWhatIsDamaged(t *testing.T) {
	middle := statedir.HeaderSize + 500*recordBytes + 20
	for name, c := range map[string]struct {
		damage       func(file []byte) []byte
		lost, logged int
	}{
		"a flipped bit":  {func(f []byte) []byte { f[middle] ^= 1; return f }, 1, 1},
		"a wrong number": {func(f []byte) []byte { f[middle-20] ^= 1; return f }, 1, 1},
		"a torn write":   {func(f []byte) []byte { return slices.Delete(f, middle, middle+30) }, 1, 1},
		"zeros":          {func(f []byte) []byte { clear(f[middle:][:10*recordBytes]); return f }, 11, 1},
		"a torn end":     {func(f []byte) []byte { return f[:len(f)-5] }, 1, 1},
		"another model":  {func(f []byte) []byte { f[statedir.HeaderSize-1] ^= 1; return f }, 1000, 1},
		"empty":          {func([]byte) []byte { return nil }, 1000, 1},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(r *rig) {
				r.stateDir = r.TempDir()
				rows := r.fresh(1000)
				r.readAfterRestart(rows)
				must(0, os.WriteFile(r.journalPath(), c.damage(must(os.ReadFile(r.journalPath()))), 0o600))
				got := []int{r.readAfterRestart(rows), r.readAfterRestart(rows), r.readAfterRestart(rows)}
				if !slices.Equal(got, []int{c.lost, 0, 0}) {
					r.Errorf("the next runs read %v rows", got)
				}
				r.wantLogged(c.logged, "ignoring")
			})
		})
	}
}

func TestAChangedTableForgetsItsRows(t *testing.T) {
	simulate(t, func(r *rig) {
		r.stateDir = r.TempDir()
		r.path = filepath.Join(r.TempDir(), "table.gguf")
		rows := r.fresh(100)
		for version := range journalsKept + 3 {
			must(0, os.WriteFile(r.path, nil, 0o600))
			must(0, os.Truncate(r.path, int64(len(fileBytes)+version)))
			table, closeTable := r.open(Options{Mode: contract.TableDirect})
			must(r.ask(table, rows).waitFor(len(rows)))
			if s := table.Stats(); s.RowsFromCache != 0 {
				r.Errorf("version %d: %+v", version, s)
			}
			closeTable()
		}
		if files := must(os.ReadDir(filepath.Join(r.stateDir, journalFolder))); len(files) != journalsKept+1 {
			r.Errorf("%d journals are kept", len(files))
		}
	})
}

func TestTheCacheIsBoundedAndKeepsWhatRecurs(t *testing.T) {
	simulate(t, func(r *rig) {
		const slots = 1000
		r.stateDir = r.TempDir()
		r.tuning.cacheBytes = slots * (rowBytes + cacheSlotBytes + bucketBytes)
		table, closeTable := r.open(Options{Mode: contract.TableDirect})
		all := r.fresh(10_100)
		hot, cold := all[:100], all[100:]
		r.read(table, hot)
		for batch := range slices.Chunk(cold, 200) {
			if read := r.read(table, hot); read != 0 {
				r.Errorf("%d recurring rows were evicted", read)
			}
			r.read(table, batch)
			time.Sleep(2 * flushPause)
			if size := must(os.Stat(r.journalPath())).Size(); size > int64(statedir.HeaderSize+2*slots*recordBytes) {
				r.Fatalf("the journal has %d bytes", size)
			}
		}
		if cached := table.Stats().CachedRows; cached != slots {
			r.Errorf("%d rows are cached", cached)
		}
		closeTable()
		if read := r.readAfterRestart(cold[len(cold)-400:]); read != 0 {
			r.Errorf("compaction lost %d of the latest rows", read)
		}
	})
}

func TestTwoServersShareTheJournal(t *testing.T) {
	simulate(t, func(r *rig) {
		r.stateDir = r.TempDir()
		rows := r.fresh(2001)
		r.readAfterRestart(rows[2000:])
		r.drive.Set(slowDisk)
		first, closeFirst := r.open(Options{Mode: contract.TableDirect})
		second, closeSecond := r.open(Options{Mode: contract.TableDirect})
		a, b := r.ask(first, rows[:1200]), r.ask(second, rows[800:])
		a.finish()
		b.finish()
		closeFirst()
		closeSecond()
		if read := r.readAfterRestart(rows); read != 0 {
			r.Errorf("%d rows were lost", read)
		}
		r.wantLogged(0, "level=")
	})
}

func TestAnUnusableFolderIsReportedOnceAndMayComeBack(t *testing.T) {
	simulate(t, func(r *rig) {
		r.stateDir = filepath.Join(r.TempDir(), "state")
		must(0, os.WriteFile(r.stateDir, nil, 0o600))
		table, closeTable := r.open(Options{})
		rows := r.fresh(500)
		for batch := range slices.Chunk(rows, 100) {
			r.read(table, batch)
			time.Sleep(failurePause)
		}
		must(0, os.Remove(r.stateDir))
		time.Sleep(2 * failurePause)
		closeTable()
		r.wantLogged(1, "level=")
		if read := r.readAfterRestart(rows); read != 0 {
			r.Errorf("%d rows were not saved", read)
		}
	})
}

func TestAHungStateFolderHoldsNoPromptUp(t *testing.T) {
	simulate(t, func(r *rig) {
		r.stateDir = r.TempDir()
		stateDrive := r.mount(r.stateDir)
		r.drive.Set(slowDisk)
		known := r.fresh(3000)
		first, closeFirst := r.open(Options{}) // it stores the drive's rate too
		r.read(first, known)
		closeFirst()

		stateDrive.Set(storagetest.Hung)
		began := time.Now()
		table, _ := r.open(Options{})
		r.read(table, r.fresh(3000))
		if took := time.Since(began); took > openWait+2*time.Second {
			r.Errorf("the rows took %v", took)
		}

		// Rows that wait for the table's drive are served by the journal, once that has loaded.
		r.drive.Set(storagetest.Hung)
		c := r.ask(table, known)
		stateDrive.Set(storagetest.Faults{})
		time.Sleep(time.Second)
		if done, _ := c.Progress(); done < 2000 {
			r.Errorf("the journal gave %d rows", done)
		}
		r.drive.Set(slowDisk)
		c.finish()
	})
}
