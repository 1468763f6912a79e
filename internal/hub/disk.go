package hub

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"strata/internal/files/storage"
	"strata/internal/sys/hardware"
	"strata/internal/text/units"
)

// The state folder is its owner's alone. Who may use the Hugging Face cache is up to the umask.
const (
	privateFolder, privateFile fs.FileMode = 0o700, 0o600
	sharedFolder, sharedFile   fs.FileMode = 0o777, 0o666
)

// sizeOf returns the size of a file, or -1 if there is none.
func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil || info.IsDir() {
		return -1
	}
	return info.Size()
}

func isFile(path string) bool { return sizeOf(path) >= 0 }

func isTemporary(name string) bool { return strings.HasSuffix(name, ".tmp") }

// writeFile creates or replaces a file in one step, and leaves nothing behind if it fails.
func writeFile(path string, mode fs.FileMode, write func(io.Writer) error) (err error) {
	temp, err := os.OpenFile(path+"."+rand.Text()[:8]+".tmp", os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = temp.Close()
			_ = os.Remove(temp.Name())
		}
	}()
	if err := write(temp); err != nil {
		return err
	}
	if err := temp.Sync(); err != nil {
		return err
	}
	if err := temp.Close(); err != nil {
		return err
	}
	return os.Rename(temp.Name(), path)
}

// lock takes a lock that the system drops if the process dies. It calls waiting if another has it.
func lock(ctx context.Context, path string, waiting func()) (unlock func(), err error) {
	l := flock.New(path, flock.SetPermissions(sharedFile))
	locked, err := l.TryLock()
	if err == nil && !locked {
		waiting()
		_, err = l.TryLockContext(ctx, 100*time.Millisecond)
	}
	// Some network file systems have no locks, which is no reason to refuse a lone process.
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return nil, err
	}
	return func() { _ = l.Close() }, nil
}

// checkRoom refuses to start writing need bytes under dir if they cannot fit.
// setting is what moves dir to another drive.
func checkRoom(dir string, need int64, setting string) error {
	// If the free space is unknown, a full disk shows up as a failed write instead.
	if free, known := freeSpace(dir); known && free < need {
		return fmt.Errorf("not enough disk space in %s: %s is needed and %s is free; "+
			"make room, or choose another drive with %s", dir, units.File(need), units.File(free), setting)
	}
	return nil
}

// freeSpace returns the room under dir, which need not exist yet.
func freeSpace(dir string) (free int64, known bool) {
	for dir != filepath.Dir(dir) {
		if _, err := os.Stat(dir); err == nil {
			break
		}
		dir = filepath.Dir(dir)
	}
	return hardware.FreeSpace(dir)
}

// explainFullDisk says what to do if err means that the disk is full, and otherwise returns err.
func explainFullDisk(err error, dir, setting string) error {
	if storage.IsDiskFull(err) {
		return fmt.Errorf("the disk that holds %s is full; "+
			"make room and try again, or choose another drive with %s", dir, setting)
	}
	return err
}
