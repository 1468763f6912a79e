// Package storage is the one place where model files are read, and where the state folder is read and written.
//
// Reads are positional system calls, never touches of a mapping: a page fault on a hung drive
// would hold up the garbage collector, and with it the whole process. No call waits for a drive
// for longer than the limit on one read.
package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
)

// ErrCutOff marks a file that ends before the data that it should hold.
var ErrCutOff = errors.New("the file is cut off")

// Access says what the system should do about its page cache.
type Access int

// The ways to read.
const (
	// Sequential reads go through the page cache, and the system reads ahead of them.
	Sequential Access = iota
	// Random reads go through the page cache, and fetch no more than they ask for.
	Random
	// Uncached reads go to the drive. Where the file system refuses them, they are Random.
	// Mixing them with other reads of the same file works, but slows them on Windows.
	Uncached
	accesses
)

// pieceBytes is how much Read asks for at once when it can expect the system to read ahead.
// A piece is still in the processor's cache when it is copied to the caller.
const pieceBytes = 512 << 10

// File is a model file opened for reading. It is safe for concurrent use.
type File struct {
	name      string
	size      int64
	stamp     string
	fsys      FS
	generated Contents // nil for a file on a drive
	handles   handleSet

	mutex  sync.Mutex
	closed bool
	idle   []*worker
	stuck  int // reads that are past the limit
	meter  Meter
}

// Open opens a regular file, following symbolic links.
func (fsys FS) Open(path string) (*File, error) {
	f := &File{name: path, fsys: fsys, generated: fsys.Generated[path]}
	if f.generated != nil {
		f.size = f.generated.Size()
		f.stamp = fmt.Sprint("generated ", f.size)
		return f, nil
	}
	if err := f.fsys.withinLimit(f.open, f.handles.close); err != nil {
		return nil, named(path, err)
	}
	return f, nil
}

func (f *File) open() error {
	// Look first: opening a named pipe would wait for a writer.
	switch info, err := os.Stat(f.name); {
	case err != nil:
		return err
	case info.IsDir():
		return errors.New("is a folder, not a file")
	case !info.Mode().IsRegular():
		return errors.New("is not a regular file")
	}
	d, err := f.handles.open(f.name)
	f.size, f.stamp = d.size, d.stamp
	return err
}

// Name is the path that the file was opened by.
func (f *File) Name() string { return f.name }

// Size is the length of the file when it was opened.
func (f *File) Size() int64 { return f.size }

// Stamp differs between versions of a file, even if the time of modification was set back.
func (f *File) Stamp() string { return f.stamp }

// Refusal is the error with which the file system refused an uncached read, if it has.
func (f *File) Refusal() error {
	if err := f.handles.refusal.Load(); err != nil {
		return *err
	}
	return nil
}

// Stats counts all reads of the file.
func (f *File) Stats() Stats {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.meter.Stats()
}

// ReadAt fills p from offset off, or returns an error that names the file.
// Reading past the end is ErrCutOff, not io.EOF: callers only ask for bytes that a header promised.
func (f *File) ReadAt(p []byte, off int64) (int, error) {
	return f.Read(context.Background(), p, off, Sequential)
}

// Read is ReadAt with a choice of access, and a context that ends the wait. Once it has returned, p is left alone.
func (f *File) Read(ctx context.Context, p []byte, off int64, access Access) (n int, err error) {
	piece := pieceBytes
	if access != Sequential {
		piece = MaxRead
	}
	c := &copier{done: make(chan error, 1)}
	for n < len(p) && err == nil {
		c.dst = p[n:min(n+piece, len(p))]
		c.copied = 0
		err = f.Start(c, off+int64(n), len(c.dst), access)
		if err == nil {
			err = c.wait(ctx)
		}
		n += c.copied
	}
	return n, err
}

// copier is the Receiver of a caller who waits.
type copier struct {
	mutex  sync.Mutex
	dst    []byte
	copied int
	done   chan error
}

func (c *copier) Receive(data []byte, err error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.dst != nil {
		c.copied = copy(c.dst, data)
		c.done <- err
	}
}

func (c *copier) wait(ctx context.Context) error {
	select {
	case err := <-c.done:
		return err
	case <-ctx.Done():
		c.mutex.Lock()
		defer c.mutex.Unlock()
		c.dst = nil
		return ctx.Err()
	}
}

// Close releases the file, or leaves that to the last of the reads in flight.
func (f *File) Close() error {
	f.mutex.Lock()
	if f.closed {
		f.mutex.Unlock()
		return named(f.name, fs.ErrClosed)
	}
	f.closed = true
	for _, w := range f.idle {
		close(w.work)
	}
	f.idle = nil
	unused := f.meter.inFlight == 0
	f.mutex.Unlock()
	if !unused {
		return nil
	}
	closeHandles := func() error {
		f.handles.close()
		return nil
	}
	if err := f.fsys.withinLimit(closeHandles, func() {}); err != nil {
		return named(f.name, err)
	}
	return nil
}

func named(prefix string, err error) error { return fmt.Errorf("%s: %w", prefix, Cause(err)) }
