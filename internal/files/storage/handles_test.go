package storage_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"strata/internal/files/storage"
	"strata/internal/files/storage/storagetest"
)

var allAccesses = []storage.Access{storage.Sequential, storage.Random, storage.Uncached}

// wantBytes reads from an offset that is not aligned.
func wantBytes(t *testing.T, f *storage.File, contents []byte, access storage.Access) {
	t.Helper()
	got := make([]byte, 100)
	if _, err := f.Read(t.Context(), got, 7, access); err != nil || !bytes.Equal(got, contents[7:107]) {
		t.Errorf("access %d: %v, %x", access, err, got)
	}
}

// beginUncachedReads makes one, and skips the test if the temporary folder's file system has none.
func beginUncachedReads(t *testing.T, f *storage.File, contents []byte) {
	t.Helper()
	wantBytes(t, f, contents, storage.Uncached)
	if err := f.Refusal(); err != nil {
		t.Skipf("no uncached reads here: %v", err)
	}
}

func wantHandles(t *testing.T, f *storage.File, when string, want ...storage.Access) {
	t.Helper()
	if got := f.OpenHandles(); !slices.Equal(got, want) {
		t.Errorf("%s: handles %v are open, want %v", when, got, want)
	}
}

// replace moves the file away, and puts one of zeros in its place.
func replace(t *testing.T, f *storage.File) {
	t.Helper()
	err := errors.Join(os.Rename(f.Name(), f.Name()+".old"), os.WriteFile(f.Name(), make([]byte, f.Size()), 0o600))
	if err != nil {
		t.Fatal(err)
	}
}

func refuseUncachedReads(r storagetest.Read) error {
	if r.Access == storage.Uncached {
		return storage.ErrRefused
	}
	return nil
}

func TestUncachedReadsCloseTheBufferedHandles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, drive, contents := mount(t, 10_000)
		wantBytes(t, f, contents, storage.Sequential)
		wantBytes(t, f, contents, storage.Random)
		beginUncachedReads(t, f, contents)
		wantHandles(t, f, "after the first uncached read", storage.Uncached)

		drive.TakeReads()
		wantBytes(t, f, contents, storage.Sequential)
		if reads := drive.TakeReads(); len(reads) != 1 || reads[0].Access != storage.Sequential {
			t.Errorf("a sequential read became %+v", reads)
		}
		wantBytes(t, f, contents, storage.Uncached)
		wantHandles(t, f, "while both kinds of reads go on", storage.Sequential, storage.Uncached)

		time.Sleep(time.Second)
		wantBytes(t, f, contents, storage.Uncached)
		wantHandles(t, f, "once the sequential reads have ended", storage.Uncached)
	})
}

func TestAFileThatIsOpenTwiceKeepsNoBufferedHandle(t *testing.T) {
	f, drive, contents := mount(t, 10_000)
	again, err := drive.FS.Open(f.Name())
	if err != nil {
		t.Fatal(err)
	}
	wantBytes(t, f, contents, storage.Sequential)
	beginUncachedReads(t, again, contents)
	wantHandles(t, f, "after the other's uncached read", storage.Uncached)
	if err := again.Close(); err != nil {
		t.Fatal(err)
	}
	for _, access := range allAccesses {
		wantBytes(t, f, contents, access)
	}
}

func TestAHandleIsNotClosedUnderARead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, drive, contents := mount(t, 10_000)
		drive.Set(storagetest.Faults{Hangs: func(r storagetest.Read) bool { return r.Access == storage.Sequential }})
		beginUncachedReads(t, f, contents)
		var reader sync.WaitGroup
		reader.Go(func() { wantBytes(t, f, contents, storage.Sequential) })
		time.Sleep(5 * time.Second)
		wantBytes(t, f, contents, storage.Uncached)
		wantHandles(t, f, "during the slow read", storage.Sequential, storage.Uncached)
		drive.Set(storagetest.Faults{})
		reader.Wait()
	})
}

func TestAReplacedFileIsNotMistakenForTheOpenOne(t *testing.T) {
	for _, before := range allAccesses {
		f, _, contents := mount(t, 10_000)
		wantBytes(t, f, contents, before)
		replace(t, f)
		for _, access := range allAccesses {
			wantBytes(t, f, contents, access)
		}
	}
}

func TestRefusedReadsFallBack(t *testing.T) {
	for _, workAtFirst := range []bool{false, true} {
		f, drive, contents := mount(t, 10_000)
		if workAtFirst {
			wantBytes(t, f, contents, storage.Uncached)
		}
		drive.Set(storagetest.Faults{Fails: refuseUncachedReads})
		wantBytes(t, f, contents, storage.Uncached)
		replace(t, f)
		for _, access := range allAccesses {
			wantBytes(t, f, contents, access)
		}
		if f.Refusal() == nil {
			t.Error("the refusal was not noted")
		}
	}
}

func TestAReadFailsIfOnlyAnotherFileCouldServeIt(t *testing.T) {
	f, drive, contents := mount(t, 10_000)
	beginUncachedReads(t, f, contents)
	replace(t, f)
	drive.Set(storagetest.Faults{Fails: refuseUncachedReads})
	for _, access := range allAccesses {
		_, err := f.Read(t.Context(), make([]byte, 10), 0, access)
		if err == nil || !strings.HasPrefix(err.Error(), f.Name()) || !strings.Contains(err.Error(), "replaced") {
			t.Errorf("access %d: %v", access, err)
		}
	}
}

func TestMixedReadsWhileHandlesComeAndGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, drive, contents := mount(t, 10_000)
		drive.Set(storagetest.Faults{Jitter: time.Second})
		var readers sync.WaitGroup
		for seed := range uint64(8) {
			readers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				for range 100 {
					time.Sleep(time.Duration(random.IntN(8)) * time.Second)
					wantBytes(t, f, contents, allAccesses[random.IntN(len(allAccesses))])
				}
			})
		}
		readers.Wait()
	})
}
