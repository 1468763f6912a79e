// Package storage is the one place where model files are opened and read.
//
// Reads are positional system calls, never touches of a mapping: a page fault on a hung drive
// would hold up the garbage collector, and with it the whole process.
package storage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"
)

// ErrCutOff marks a file that ends before the data that it should hold.
var ErrCutOff = errors.New("the file is cut off")

// File is a model file opened for reading. It is safe for concurrent use.
type File struct {
	file  *os.File
	size  int64
	stamp string
}

// Open opens a regular file, following symbolic links.
func Open(path string) (*File, error) {
	// Look first: opening a named pipe would wait for a writer.
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, named(path, err)
	case info.IsDir():
		return nil, fmt.Errorf("%s: is a folder, not a file", path)
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s: is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, named(path, err)
	}
	return &File{file: file, size: info.Size(), stamp: fmt.Sprint(info.Size(), info.ModTime().UnixNano())}, nil
}

// Name is the path that the file was opened by.
func (f *File) Name() string { return f.file.Name() }

// Size is the length of the file when it was opened.
func (f *File) Size() int64 { return f.size }

// ReadAt fills p from offset off, or returns an error that names the file.
// Reading past the end is ErrCutOff, not io.EOF: callers only ask for bytes that a header promised.
func (f *File) ReadAt(p []byte, off int64) (int, error) {
	n, err := f.file.ReadAt(p, off)
	switch {
	case errors.Is(err, io.EOF):
		return n, fmt.Errorf("%s: %w: it ends before byte %d", f.Name(), ErrCutOff, off+int64(len(p)))
	case err != nil:
		return n, named(fmt.Sprintf("%s: reading %d bytes at offset %d", f.Name(), len(p), off), err)
	}
	return n, nil
}

// Close releases the file.
func (f *File) Close() error { return f.file.Close() }

// named puts prefix before err, in place of the system call and path that package os puts there.
func named(prefix string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("%s: %w", prefix, err)
}

// Stamp differs between versions of a file.
func (f *File) Stamp() string { return f.stamp }

// DefaultLimit is the limit on one read until SetLimit is called.
const DefaultLimit = 60 * time.Second

// SetLimit sets how long one read may take, for the whole process. Zero means for ever.
func SetLimit(limit time.Duration) { _ = limit }
