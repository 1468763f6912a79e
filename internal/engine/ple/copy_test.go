package ple

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"strata/internal/contract"
	"strata/internal/files/storage"
	"strata/internal/files/storage/storagetest"
)

func usesCopy(s contract.TableStats) bool { return strings.HasSuffix(s.File, ".table") }

func TestTheCopy(t *testing.T) {
	simulate(t, func(r *rig) {
		r.drive.Set(slowDisk)
		o := Options{Mode: contract.TableDirect, CopyDir: filepath.Join(r.TempDir(), "fast")}
		table, closeTable := r.open(o)
		r.read(table, r.fresh(100))
		r.await(table, func(s contract.TableStats) bool { return s.BytesCopied > tableBytes/2 })
		closeTable()
		if usesCopy(table.Stats()) {
			r.Fatal("a partial copy is in use")
		}
		time.Sleep(time.Second)
		r.drive.TakeReads()

		// Two servers go on with it, and only one does the work.
		table, closeTable = r.open(o)
		other, closeOther := r.open(o)
		r.await(table, usesCopy)
		r.await(other, usesCopy)
		bytes := 0
		for _, read := range r.drive.TakeReads() {
			bytes += read.Size
		}
		if bytes > tableBytes*2/3 {
			r.Errorf("%d bytes were read to finish the copy", bytes)
		}
		closeOther()
		closeTable()

		r.drive.Set(storagetest.Hung)
		for _, mode := range []contract.TableMode{contract.TableDirect, contract.TableRAM} {
			table, closeTable = r.open(Options{Mode: mode, RAM: -1, CopyDir: o.CopyDir})
			r.await(table, func(s contract.TableStats) bool { return mode == contract.TableDirect || isFull(s) })
			r.read(table, append(r.fresh(2000), 0, tableRows-1))
			closeTable()
		}

		r.drive.Set(slowDisk)
		path := table.Stats().File
		file := must(os.OpenFile(path, os.O_WRONLY, 0))
		must(file.WriteAt([]byte("damage"), copyHeaderBytes+1000*(rowBytes+sumBytes)+9))
		must(0, file.Close())
		table, closeTable = r.open(o)
		r.read(table, append(r.fresh(200), 999, 1000, 1001))
		closeTable()
		if _, err := os.Stat(path); err == nil || usesCopy(table.Stats()) {
			r.Error("the damaged copy was kept")
		}
		r.wantLogged(1, "does not match its checksum")
	})
}

func TestAnUnusableCopyFolderIsReportedOnce(t *testing.T) {
	simulate(t, func(r *rig) {
		table, _ := r.open(Options{Mode: contract.TableDirect, CopyDir: filepath.Join(tablePath, "folder")})
		time.Sleep(time.Minute)
		r.read(table, r.fresh(100))
		r.wantLogged(1, "can't be copied")
	})
}

// copyFolder returns options with a copy's folder, which is on a drive of its own.
func (r *rig) copyFolder(mode contract.TableMode) (Options, *storagetest.Drive) {
	folder := r.TempDir()
	return Options{Mode: mode, CopyDir: folder}, r.mount(folder)
}

func TestAFirstPromptAndTheCopyShareASweep(t *testing.T) {
	simulate(t, func(r *rig) {
		r.drive.Set(storagetest.Faults{ReadsPerSecond: 430, BytesPerSecond: 10e6})
		o, _ := r.copyFolder(contract.TableAuto)
		table, _ := r.open(o)
		r.read(table, r.fresh(10_000))
		r.await(table, usesCopy)
		if swept, singles := r.driveWork(); swept > tableBytes*101/100 || singles > 500 {
			r.Errorf("%d bytes were swept, beside %d single reads", swept, singles)
		}
	})
}

func TestAHungWriteOfTheCopyHoldsNoPromptUp(t *testing.T) {
	simulate(t, func(r *rig) {
		r.enlarge(3) // longer than the copy's queue
		o, copyDrive := r.copyFolder(contract.TableAuto)
		copyDrive.Set(storagetest.Faults{Hangs: func(write storagetest.Read) bool { return write.Offset > 0 }})
		r.drive.Set(foundingDrive)
		table, _ := r.open(o)
		r.read(table, r.fresh(5000))
		if _, singles := r.driveWork(); singles > 500 {
			r.Errorf("%d single reads", singles)
		}
		copyDrive.Set(storagetest.Faults{})
		r.await(table, usesCopy)
		r.drive.Set(storagetest.Hung)
		r.read(table, r.fresh(2000))
	})
}

func TestAHungCopyGivesWayToTheOriginal(t *testing.T) {
	simulate(t, func(r *rig) {
		o, copyDrive := r.copyFolder(contract.TableDirect)
		table, closeTable := r.open(o)
		r.await(table, usesCopy)
		copyDrive.Set(storagetest.Hung)
		r.read(table, r.fresh(100))
		r.wantLogged(1, "the copy of the n-gram table failed")
		closeTable()

		began := time.Now()
		table, closeTable = r.open(o)
		r.read(table, r.fresh(100))
		if took := time.Since(began); took > openWait {
			r.Errorf("with the copy hung from the start, rows took %v", took)
		}
		time.Sleep(3 * storage.DefaultLimit)
		r.wantLogged(1, "can't be copied")
		closeTable()

		copyDrive.Set(storagetest.Faults{})
		if table, _ := r.open(o); !usesCopy(table.Stats()) {
			r.Error("the copy did not outlast its drive's hang")
		}
	})
}
