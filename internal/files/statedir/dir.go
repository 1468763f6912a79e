// Package statedir keeps what can be rebuilt but is worth having after a restart.
//
// The folder may be full, read-only, damaged or shared with another server, and none of that may stop this one or
// change an answer. So every file says what it is and which model it came from, has a checksum, and appears atomically.
// Failures are logged here, once, so a caller only has to do without the file. Files reveal prompts, so only their
// owner can read them.
package statedir

import (
	"errors"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"strata/internal/files/storage"
)

const (
	partialPrefix = ".partial-"
	// abandonedAfter is how long a partial file must lie untouched before its writer counts as dead.
	abandonedAfter = 10 * time.Minute

	unwritableAdvice = "serving goes on, but a restart will start cold; --state-dir names another"
)

// ErrNoFolder is what a nil Dir answers to a write.
var ErrNoFolder = errors.New("there is no state folder")

// Dir is the state folder. It is safe for concurrent use. A nil Dir stores nothing.
// Names are relative to it, with slashes.
type Dir struct {
	fsys storage.FS
	path string
	log  *slog.Logger

	unwritable sync.Once
	ignored    sync.Map // the first element of each name that has been reported
}

// Entry is a stored file.
type Entry struct {
	// Name includes the folder that was listed.
	Name     string
	Size     int64
	Modified time.Time
}

// Open returns the state folder at path, or nil if path is empty. The folder is made at the first write.
func Open(fsys storage.FS, path string, log *slog.Logger) *Dir {
	if path == "" {
		return nil
	}
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	return &Dir{fsys: fsys, path: path, log: log}
}

// Path says where a name lies, for files that have a format of their own. The Dir must not be nil.
func (d *Dir) Path(name string) string { return filepath.Join(d.path, filepath.FromSlash(name)) }

// OpenStream opens a file that has a format of its own, with the flags of os.OpenFile. The Dir must not be nil.
func (d *Dir) OpenStream(name string, flag int) (*storage.Stream, error) {
	return d.fsys.OpenStream(d.Path(name), flag)
}

// List returns the files in a folder, by name. It also clears away what killed writers left there.
func (d *Dir) List(folder string) (entries []Entry) {
	if d == nil {
		return nil
	}
	found, _ := os.ReadDir(d.Path(folder))
	for _, file := range found {
		name := path.Join(folder, file.Name())
		switch info, err := file.Info(); {
		case err != nil || !info.Mode().IsRegular():
			continue
		case !strings.HasPrefix(file.Name(), partialPrefix):
			entries = append(entries, Entry{name, info.Size(), info.ModTime()})
		case time.Since(info.ModTime()) > abandonedAfter:
			d.Remove(name)
		}
	}
	return entries
}

// Remove deletes a file, if it can.
func (d *Dir) Remove(name string) {
	if d != nil {
		_ = os.Remove(d.Path(name))
	}
}

// Touch marks a file as used now, for callers that evict the least recently used.
func (d *Dir) Touch(name string) {
	if d != nil {
		_ = os.Chtimes(d.Path(name), time.Time{}, time.Now())
	}
}

// ReportUnwritable logs the first failure to write to the folder.
func (d *Dir) ReportUnwritable(err error) {
	d.unwritable.Do(func() {
		cause := storage.Cause(err).Error()
		d.log.Warn("the state folder " + d.path + " can't be written (" + cause + "); " + unwritableAdvice)
	})
}

// ReportIgnored logs that a file can't be used. It logs once for each subfolder, which may hold thousands.
func (d *Dir) ReportIgnored(name string, err error) {
	first, _, _ := strings.Cut(name, "/")
	if _, said := d.ignored.LoadOrStore(first, true); !said {
		d.log.Warn("ignoring " + d.Path(name) + ": " + storage.Cause(err).Error() + "; it will be rebuilt")
	}
}
