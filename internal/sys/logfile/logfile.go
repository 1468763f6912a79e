// Package logfile keeps a log in two files of bounded size: the latest lines in FILE, and those before them in FILE.1.
//
// A full file is copied and then emptied. It is never renamed, which Windows refuses while anyone reads it.
package logfile

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"

	"strata/internal/files/storage"
)

// File is a log. It is for one goroutine at a time.
type File struct {
	path  string
	limit int64
	file  *os.File // nil while it can't be opened
}

// Open adds to the log at path, which may grow to limit bytes, and sends the report of a crash there too. A full disk
// is no error: each Write tries again.
func Open(path string, limit int64) (*File, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if isBinary(path) {
		return nil, errors.New("it holds something other than text, which the log would destroy")
	}
	f := &File{path: path, limit: limit}
	if err := f.open(); err != nil && !storage.IsDiskFull(err) {
		return nil, err
	}
	return f, nil
}

// isBinary catches a model that is named in the log's place. Zeros at the very start are what a power cut leaves.
func isBinary(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, 16))
	return bytes.Contains(bytes.TrimLeft(start, "\x00"), []byte{0})
}

func (f *File) open() (err error) {
	f.Close()
	if err := os.MkdirAll(filepath.Dir(f.path), 0o700); err != nil {
		return err
	}
	f.file, err = os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return debug.SetCrashOutput(f.file, debug.CrashOptions{})
}

// Write adds lines. If it fails, they are lost, and the files stay within their limit.
func (f *File) Write(lines []byte) (int, error) {
	// The file may have been deleted or moved, and another server may be writing to it too.
	info, err := f.file.Stat()
	if named, _ := os.Stat(f.path); err != nil || !os.SameFile(info, named) {
		if err := f.open(); err != nil {
			return 0, err
		}
		if info, err = f.file.Stat(); err != nil {
			return 0, err
		}
	}
	if info.Mode().IsRegular() && info.Size()+int64(len(lines)) > f.limit {
		_ = f.copyEnd(info.Size()) // new lines matter more than old ones
		if err := os.Truncate(f.path, 0); err != nil {
			return 0, err
		}
	}
	return f.file.Write(lines)
}

// copyEnd replaces FILE.1 with as much of the log's end as the limit allows.
func (f *File) copyEnd(size int64) error {
	from, err := os.Open(f.path)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(f.path+".1", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, io.NewSectionReader(from, max(size-f.limit, 0), f.limit))
	return errors.Join(err, to.Close())
}

// Close lets go of the file.
func (f *File) Close() {
	_ = debug.SetCrashOutput(nil, debug.CrashOptions{})
	_ = f.file.Close()
	f.file = nil
}
