package storage_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"strata/internal/files/storage"
	"strata/internal/files/storage/storagetest"
)

// mount returns a file of random bytes that does not end on a sector's edge, on a simulated drive.
func mount(t *testing.T, size int) (*storage.File, *storagetest.Drive, []byte) {
	t.Helper()
	return mountWithLimit(t, size, storage.DefaultLimit)
}

func mountWithLimit(t *testing.T, size int, limit time.Duration) (*storage.File, *storagetest.Drive, []byte) {
	t.Helper()
	path, contents := filepath.Join(t.TempDir(), "model.gguf"), make([]byte, size+123)
	_, _ = rand.NewChaCha8([32]byte{}).Read(contents)
	if err := os.WriteFile(path, contents, 0o600); err != nil {
		t.Fatal(err)
	}
	drive := storagetest.Mount(t, path, 1)
	drive.FS.Limit = limit
	f, err := drive.FS.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = f.Close() })
	return f, drive, contents
}

func TestEveryAccessGivesTheFilesBytes(t *testing.T) {
	f, drive, contents := mount(t, 5<<20)
	random := rand.New(rand.NewPCG(1, 2))
	for _, access := range allAccesses {
		for i := range 60 {
			got := make([]byte, random.IntN(1<<random.IntN(23)))
			offset := []int{random.IntN(len(contents) - len(got)), len(contents) - len(got)}[i%2]
			n, err := f.Read(t.Context(), got, int64(offset), access)
			if err != nil || n != len(got) || !bytes.Equal(got, contents[offset:][:n]) {
				t.Fatalf("access %d, %d bytes at %d: %d, %v", access, len(got), offset, n, err)
			}
		}
		for offset, want := range map[int]int{len(contents) - 3: 3, len(contents): 0, len(contents) + 9000: 0} {
			n, err := f.Read(t.Context(), make([]byte, 10), int64(offset), access)
			if n != want || !errors.Is(err, storage.ErrCutOff) {
				t.Errorf("access %d, at %d: %d, %v", access, offset, n, err)
			}
		}
	}
	reads := drive.TakeReads()
	for _, r := range reads {
		if r.Access == storage.Uncached && (r.Offset%storage.Sector != 0 || r.Size%storage.Sector != 0) {
			t.Errorf("not aligned: %+v", r)
		}
	}
	if last := reads[len(reads)-1]; last.Access != storage.Uncached && f.Refusal() == nil {
		t.Errorf("the last read was %+v", last)
	}
}

func TestReadsAreConcurrentAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, drive, _ := mount(t, 1<<20)
		drive.Set(storagetest.Faults{ReadsPerSecond: 1000, Depth: 64})
		var readers sync.WaitGroup
		for i := range int64(64) {
			readers.Go(func() {
				if _, err := f.Read(t.Context(), make([]byte, 90), i*9000, storage.Uncached); err != nil {
					t.Error(err)
				}
			})
		}
		readers.Wait()
		time.Sleep(time.Hour) // idle time is not in the rate
		want := storage.Stats{Reads: 64, Bytes: 64 * 90, PeakInFlight: 64, ReadsPerSecond: 1000, BytesPerSecond: 90_000}
		if _, peak := drive.InFlight(); peak != 64 || f.Stats() != want {
			t.Errorf("the drive saw %d in flight; %+v", peak, f.Stats())
		}
	})
}

func TestAHungReadFailsAndLeavesTheCallersMemoryAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, drive, contents := mountWithLimit(t, 100_000, 8*time.Second)
		drive.Set(storagetest.Faults{Hangs: func(r storagetest.Read) bool { return r.Offset == 0 }})
		began, overdue, cancelled := time.Now(), make([]byte, 100), make([]byte, 100)
		_, err := f.ReadAt(overdue, 0)
		if !errors.Is(err, storage.ErrHung) || !strings.HasPrefix(err.Error(), f.Name()) ||
			time.Since(began) != 8*time.Second {
			t.Errorf("after %v: %v", time.Since(began), err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := f.Read(ctx, cancelled, 0, storage.Uncached); !errors.Is(err, context.DeadlineExceeded) {
			t.Error(err)
		}
		elsewhere := make([]byte, 100)
		if _, err := f.ReadAt(elsewhere, 50_000); err != nil || !bytes.Equal(elsewhere, contents[50_000:][:100]) {
			t.Errorf("beside the hung read: %v", err)
		}
		drive.Set(storagetest.Faults{})
		synctest.Wait()
		zeros := make([]byte, 100)
		if !bytes.Equal(overdue, zeros) || !bytes.Equal(cancelled, zeros) || f.Stats().InFlight != 0 {
			t.Errorf("late reads wrote %x and %x; %+v", overdue, cancelled, f.Stats())
		}
	})
}

func TestStuckReadsAreBoundedAndServiceReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, drive, _ := mount(t, 100)
		drive.Set(storagetest.Hung)
		p := make([]byte, 10)
		for range storage.MaxStuck + 50 {
			if _, err := f.ReadAt(p, 0); !errors.Is(err, storage.ErrHung) {
				t.Fatal(err)
			}
		}
		if stuck, _ := drive.InFlight(); stuck != storage.MaxStuck {
			t.Errorf("%d reads are stuck", stuck)
		}
		drive.Set(storagetest.Faults{})
		synctest.Wait()
		if _, err := f.ReadAt(p, 0); err != nil {
			t.Error(err)
		}
	})
}

func TestTheLimitIsOnEachReadAndCloseDoesNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, drive, contents := mount(t, 3<<20)
		drive.Set(storagetest.Faults{ReadsPerSecond: 1.1 / storage.DefaultLimit.Seconds()})
		if _, err := f.ReadAt(make([]byte, len(contents)), 0); err != nil {
			t.Error(err)
		}
		drive.Set(storagetest.Hung)
		if _, err := f.ReadAt(make([]byte, 1), 0); err == nil {
			t.Error("a hung drive answered")
		}
		if began := time.Now(); f.Close() != nil || time.Since(began) != 0 {
			t.Error("Close waited for the hung read")
		}
	})
}
