//go:build linux

package main

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// policy says which files lie on the slow drive.
type policy struct {
	drive *drive
	match string
}

// node is a loopback node that hands out its own file handles.
type node struct {
	*fs.LoopbackNode
	policy *policy
}

var (
	_ fs.NodeWrapChilder = (*node)(nil)
	_ fs.NodeOpener      = (*node)(nil)
	_ fs.FileReader      = (*file)(nil)
	_ fs.FileReleaser    = (*file)(nil)
)

func (n *node) WrapChild(_ context.Context, child fs.InodeEmbedder) fs.InodeEmbedder {
	return &node{LoopbackNode: child.(*fs.LoopbackNode), policy: n.policy}
}

// Open drops the caller's flags, so the source is never opened with O_DIRECT.
func (n *node) Open(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	rel := n.Path(n.Root())
	fd, err := syscall.Open(filepath.Join(n.RootData.Path, rel), syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, 0, fs.ToErrno(err)
	}
	_ = unix.Fadvise(fd, 0, 0, unix.FADV_RANDOM) // reading ahead would read holes too
	f := &file{fd: fd}
	if strings.Contains(rel, n.policy.match) {
		f.drive = n.policy.drive
	}
	if f.drive == nil {
		return f, fuse.FOPEN_KEEP_CACHE, 0
	}
	return f, 0, 0
}

// file is used in place of the library's loopback handle, which would let the
// kernel read the source directly and skip the delay.
type file struct {
	fd    int
	drive *drive // nil for a file that is not slowed
}

func (f *file) Read(_ context.Context, dest []byte, off int64) (fuse.ReadResult, syscall.Errno) {
	n, err := readSparse(f.fd, dest, off)
	if err != nil {
		return nil, fs.ToErrno(err)
	}
	if f.drive != nil {
		f.drive.read(n)
	}
	return fuse.ReadResultData(dest[:n]), 0
}

// readSparse is pread, but does not read holes. Sweeping a sparse table would
// otherwise fill the page cache with its gigabytes of zeros.
func readSparse(fd int, dest []byte, off int64) (int, error) {
	size, err := unix.Seek(fd, 0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	dest = dest[:min(int64(len(dest)), max(size-off, 0))]
	clear(dest)
	for at, end := off, off+int64(len(dest)); at < end; {
		data, err := unix.Seek(fd, at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || data >= end {
			break
		} else if err != nil {
			return 0, err
		}
		hole, err := unix.Seek(fd, data, unix.SEEK_HOLE)
		if err != nil {
			return 0, err
		}
		at = min(hole, end)
		if _, err := unix.Pread(fd, dest[data-off:at-off], data); err != nil {
			return 0, err
		}
	}
	return len(dest), nil
}

func (f *file) Release(context.Context) syscall.Errno {
	return fs.ToErrno(syscall.Close(f.fd))
}
