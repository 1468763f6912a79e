package estimate

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"strata/internal/files/statedir"
	"strata/internal/files/storage"
	"strata/internal/files/storage/storagetest"
)

func onDrive(t *testing.T, faults storagetest.Faults) (d Drive, err error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.gguf")
	if err := os.WriteFile(path, make([]byte, 8*streamBytes), 0o600); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		drive := storagetest.Mount(t, path, 1)
		file, openErr := drive.FS.Open(path)
		if openErr != nil {
			t.Fatal(openErr)
		}
		defer file.Close()
		drive.Set(faults)
		d, err = MeasureDrive(t.Context(), file, 0, file.Size(), time.Second)
	})
	return d, err
}

func TestDriveIsMeasured(t *testing.T) {
	near := func(got, want float64) bool { return math.Abs(got/want-1) < 0.05 }
	d, err := onDrive(t, storagetest.Faults{ReadsPerSecond: 430, Depth: 1})
	if err != nil || !near(d.ReadsPerSecond, 430) {
		t.Errorf("a drive of 430 reads a second gave %+v, %v", d, err)
	}
	d, err = onDrive(t, storagetest.Faults{BytesPerSecond: 20e6, Depth: 1})
	if err != nil || !near(d.BytesPerSecond, 20e6) {
		t.Errorf("a drive of 20 MB/s gave %+v, %v", d, err)
	}
	_, err = onDrive(t, storagetest.Hung)
	if err == nil || !strings.Contains(err.Error(), "model.gguf: the drive gave no answer") {
		t.Errorf("a hung drive gave %v", err)
	}
}

func TestAFolderIsMeasuredAndLeftAsItWas(t *testing.T) {
	dir := t.TempDir()
	d, err := measureFolder(t.Context(), filepath.Join(dir, "not", "yet"))
	if left, _ := os.ReadDir(dir); err != nil || !(d.BytesPerSecond > 0) || !(d.ReadsPerSecond > 0) || len(left) > 0 {
		t.Errorf("got %+v, %v, and left %v", d, err, left)
	}
}

func TestABusyMomentDoesNotSpoilADrivesSpeed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := Store{State: statedir.Open(storage.FS{}, t.TempDir(), nil)}
		const day = 24 * time.Hour
		for i, c := range []struct {
			after     time.Duration
			now, want float64
		}{
			{0, 100, 100}, {time.Minute, 900, 100}, {time.Hour, 900, 900},
			{4 * day, 200, 900}, {time.Minute, 950, 900}, {4 * day, 300, 300},
		} {
			time.Sleep(c.after)
			d, err := store.fastestDrive("drive", func() (Drive, error) { return Drive{BytesPerSecond: c.now}, nil })
			if err != nil || d.BytesPerSecond != c.want {
				t.Errorf("step %d: got %v, %v; want %v", i, d.BytesPerSecond, err, c.want)
			}
		}
	})
}
