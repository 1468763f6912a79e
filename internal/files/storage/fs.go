package storage

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"time"
)

// FS is the file system as strata uses it, for model files and for the state folder. The zero value is the operating
// system's, with the default limit on a read.
type FS struct {
	// Limit is how long one read of a model file may take. Zero stands for DefaultLimit.
	Limit time.Duration
	// Generated has files that are on no drive, by their paths. Open prefers them to real ones.
	Generated map[string]Contents
	// Intercept, if set, runs before each system call that reads or writes, and may delay it or fail it.
	// It is how tests inject faults.
	Intercept func(Call) error
}

// Contents are the bytes of a file that is computed as it is read. They are safe for concurrent use.
type Contents interface {
	io.ReaderAt
	Size() int64
}

// Call is a system call that reads or writes.
type Call struct {
	Path   string
	Write  bool
	Offset int64
	Size   int
	Access Access
}

func (fsys FS) intercept(c Call) error {
	if fsys.Intercept == nil {
		return nil
	}
	return fsys.Intercept(c)
}

// Stream is a file of strata's own, which it may write. Its calls have no time limit, so they belong on a goroutine
// that no request waits for.
type Stream struct {
	fsys   FS
	file   *os.File
	offset int64 // of the next Read or Write
}

// OpenStream is as os.OpenFile. Only its owner can read a file that it creates.
func (fsys FS) OpenStream(path string, flag int) (*Stream, error) {
	return fsys.stream(os.OpenFile(path, flag, 0o600))
}

// CreateTemp is as os.CreateTemp.
func (fsys FS) CreateTemp(folder, pattern string) (*Stream, error) {
	return fsys.stream(os.CreateTemp(folder, pattern))
}

func (fsys FS) stream(file *os.File, err error) (*Stream, error) {
	if err != nil {
		return nil, err
	}
	return &Stream{fsys: fsys, file: file}, nil
}

func (s *Stream) Read(p []byte) (int, error) {
	if err := s.fsys.intercept(Call{Path: s.Name(), Offset: s.offset, Size: len(p)}); err != nil {
		return 0, err
	}
	n, err := s.file.Read(p)
	s.offset += int64(n)
	return n, err
}

func (s *Stream) Write(p []byte) (int, error) {
	if err := s.fsys.intercept(Call{Path: s.Name(), Write: true, Offset: s.offset, Size: len(p)}); err != nil {
		return 0, err
	}
	n, err := s.file.Write(p)
	s.offset += int64(n)
	return n, err
}

// WriteAt is as os.File's.
func (s *Stream) WriteAt(p []byte, offset int64) (int, error) {
	if err := s.fsys.intercept(Call{Path: s.Name(), Write: true, Offset: offset, Size: len(p)}); err != nil {
		return 0, err
	}
	return s.file.WriteAt(p, offset)
}

// Name is the path that the file was opened by.
func (s *Stream) Name() string { return s.file.Name() }

// Stat is as os.File's.
func (s *Stream) Stat() (fs.FileInfo, error) { return s.file.Stat() }

// Truncate is as os.File's.
func (s *Stream) Truncate(size int64) error { return s.file.Truncate(size) }

// Sync is as os.File's.
func (s *Stream) Sync() error { return s.file.Sync() }

// Close is as os.File's.
func (s *Stream) Close() error { return s.file.Close() }

// Cause leaves out the system call and the path that package os puts before an error, for a caller that names the file.
func Cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// SameFile reports whether two paths lead to one file that exists.
func SameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}
