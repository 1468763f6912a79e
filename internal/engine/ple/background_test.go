package ple

import (
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"strata/internal/contract"
	"strata/internal/files/storage/storagetest"
	"strata/internal/sys/arena"
	"strata/internal/sys/hardware"
	"strata/internal/text/shell"
)

var fastDrive = storagetest.Faults{ReadsPerSecond: 100_000, Depth: 32}

func TestAutoChooses(t *testing.T) {
	for name, c := range map[string]struct {
		drive           storagetest.Faults
		available, ram  int64
		want            contract.TableMode
		held, complains int
	}{
		"slow, with RAM":    {slowDisk, 32 << 30, -1, contract.TableRAM, tableBytes, 1},
		"slow, with a part": {slowDisk, 32 << 30, tableBytes / 4, contract.TableRAM, tableBytes / 4, 1},
		"slow, no budget":   {slowDisk, 32 << 30, 0, contract.TableDirect, 0, 1},
		"fast, with RAM":    {fastDrive, 32 << 30, -1, contract.TableMmap, 0, 0},
		"fast, without":     {fastDrive, tableBytes, -1, contract.TableDirect, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(r *rig) {
				r.stateDir = r.TempDir()
				r.drive.Set(c.drive)
				r.available.Store(c.available)
				for run := range 2 {
					table, closeTable := r.open(Options{RAM: c.ram})
					time.Sleep(3 * time.Second)
					s := table.Stats()
					if s.Mode != c.want || s.BytesInRAM != int64(c.held) {
						r.Errorf("%+v", s)
					}
					probes := len(slices.DeleteFunc(r.drive.TakeReads(), isPiece))
					if probes > probeReads || (probes > 0) != (run == 0) {
						r.Errorf("run %d probed with %d reads", run, probes)
					}
					closeTable()
				}
				r.wantLogged(2*c.complains, "slow drive")
			})
		})
	}
}

func TestTheLogNamesAFolderOnAFasterDrive(t *testing.T) {
	root := filepath.Join(t.TempDir(), "my ssd")
	for free, want := range map[int64]string{
		100e9: "add to the command: --ple-copy " + shell.Quote(filepath.Join(root, "strata-table")),
		1e6:   "--ple-copy keeps a copy of its table on a faster one",
	} {
		simulate(t, func(r *rig) {
			r.drive.Set(slowDisk)
			r.tuning.drives = func() hardware.Drives {
				return hardware.Drives{{Root: root, Disk: "ssd", SolidState: true, Free: free, Writable: root}}
			}
			r.open(Options{})
			time.Sleep(time.Second)
			r.wantLogged(1, strings.Trim(strconv.Quote(want), `"`))
		})
	}
}

func TestAutoHoldsASmallTableEvenOnAFastDrive(t *testing.T) {
	simulate(t, func(r *rig) {
		r.drive.Set(fastDrive)
		r.tuning.smallBytes = tableBytes
		table, _ := r.open(Options{RAM: -1})
		r.await(table, isFull)
		r.wantLogged(0, "slow drive")
	})
}

func TestAutoNoticesThatADriveHasBecomeSlow(t *testing.T) {
	simulate(t, func(r *rig) {
		r.drive.Set(fastDrive)
		table, _ := r.open(Options{RAM: -1})
		r.await(table, func(s contract.TableStats) bool { return s.Mode == contract.TableMmap })
		r.drive.Set(slowDisk)
		r.read(table, r.fresh(1500))
		r.await(table, isFull)
	})
}

func TestReadsFallInProportionToRAM(t *testing.T) {
	for _, percent := range []int{25, 60, 100} {
		simulate(t, func(r *rig) {
			r.drive.Set(slowDisk)
			budget := int64(tableBytes / 100 * percent)
			table, _ := r.open(Options{RAM: budget})
			r.await(table, func(s contract.TableStats) bool { return s.BytesInRAM == budget })
			rows := r.fresh(2000)
			want := len(slices.DeleteFunc(slices.Clone(rows), func(row int64) bool { return row < budget/rowBytes }))
			if read := r.read(table, rows); read != want {
				r.Errorf("with %d%% in RAM, %d rows were read, not %d", percent, read, want)
			}
		})
	}
}

func TestFillingYieldsToRequests(t *testing.T) {
	simulate(t, func(r *rig) {
		r.drive.Set(slowDisk)
		table, _ := r.open(Options{Mode: contract.TableRAM, RAM: -1})
		r.await(table, func(s contract.TableStats) bool { return s.BytesInRAM > 0 })
		c, before := r.ask(table, nil), table.Stats().BackgroundReads
		for range 50 {
			c.ask(r.fresh(16))
			c.finish()
			time.Sleep(20 * time.Millisecond)
		}
		if reads := table.Stats().BackgroundReads - before; reads > sweepDepth {
			r.Errorf("the sweep made %d reads beside a request", reads)
		}
		r.await(table, isFull)
	})
}

func TestRAMIsGivenBackUnderPressure(t *testing.T) {
	simulate(t, func(r *rig) {
		// Free RAM is what others leave, less what the table holds.
		tables := make(chan *Table, 1)
		r.tuning.memory = func() (int64, int64) {
			table := <-tables
			tables <- table
			return 512 << 20, r.available.Load() - table.Stats().BytesInRAM
		}
		r.available.Store(minMargin + tableBytes/2 + 1<<20)
		table, _ := r.open(Options{Mode: contract.TableRAM, RAM: -1, Reserve: 1 << 20})
		tables <- table
		for _, step := range []struct{ available, held int64 }{
			{minMargin + tableBytes/2 + 1<<20, tableBytes / 2},
			{1 << 30, tableBytes},
			{minMargin + tableBytes/20, tableBytes / 20},
			{0, 0},
			{1 << 30, tableBytes},
		} {
			r.available.Store(step.available)
			time.Sleep(3 * time.Second)
			if s := table.Stats(); s.BytesInRAM != step.held {
				r.Errorf("with %d bytes free: %+v", step.available, s)
			}
			r.read(table, r.fresh(500))
		}
		r.wantLogged(1, "memory is short")
	})
}

func TestANewEngineKeepsTheRAM(t *testing.T) {
	simulate(t, func(r *rig) {
		r.drive.Set(slowDisk)
		o := Options{Mode: contract.TableRAM, RAM: -1, Shared: r.lastingArenas()}
		first, closeFirst := r.open(o)
		r.await(first, func(s contract.TableStats) bool { return s.BytesInRAM > tableBytes/2 })
		closeFirst()
		time.Sleep(time.Second)
		r.drive.TakeReads()

		second, closeSecond := r.open(o)
		r.await(second, isFull)
		closeSecond()
		for _, read := range r.drive.TakeReads() {
			if read.Offset < tableBytes/2 {
				r.Errorf("offset %d was read again", read.Offset)
			}
		}
		r.drive.Set(storagetest.Hung)
		r.available.Store(maxMargin) // the table has all that was spare
		third, _ := r.open(o)
		r.await(third, isFull)
		r.read(third, r.fresh(5000))
	})
}

func TestFillingOutlastsFailures(t *testing.T) {
	simulate(t, func(r *rig) {
		r.drive.FS.Limit = time.Second
		r.drive.Set(storagetest.Hung)
		arenas := 0
		table, _ := r.open(Options{RAM: -1, Shared: arena.SourceFunc(func(key arena.Key) (*arena.Arena, error) {
			arenas++
			if arenas > 2 {
				return nil, errors.New("no room")
			}
			return arena.New(key.Size)
		})})
		time.Sleep(5 * time.Second)
		r.drive.Set(slowDisk)
		r.await(table, func(s contract.TableStats) bool { return s.BytesInRAM > 0 })
		r.drive.Set(storagetest.Faults{FailureRate: 0.3})
		r.await(table, func(s contract.TableStats) bool { return s.BytesInRAM == s.BytesPlanned })
		r.drive.Set(slowDisk)
		if read := r.read(table, r.fresh(1000)); read < 350 || read > 480 {
			r.Errorf("%d rows were read, with %+v", read, table.Stats())
		}
		r.wantLogged(1, "no room")
	})
}
