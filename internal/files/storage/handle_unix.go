//go:build unix

package storage

import (
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// handle is a bare descriptor. Package os would offer it to the poller, which can wait for a hung file system, and
// would make Close wait for reads.
type handle int

// waiter is what a worker needs to wait for a read: here, nothing.
type waiter struct{}

func (*waiter) close() {}

func openHandle(path string, access Access) (handle, error) {
	for {
		fd, err := openDescriptor(path, access)
		if !errors.Is(err, unix.EINTR) {
			return handle(fd), err
		}
	}
}

func (h handle) describe() (description, error) {
	var s unix.Stat_t
	err := unix.Fstat(int(h), &s)
	id := fileID{uint64(s.Dev), s.Ino} //nolint:unconvert // Dev is an int32 on macOS
	return description{id, s.Size, fmt.Sprint(s.Size, s.Mtim.Nano(), s.Ctim.Nano())}, err
}

func (h handle) read(p []byte, offset int64, _ *waiter, _ *atomic.Bool) (int, error) {
	for {
		if n, err := unix.Pread(int(h), p, offset); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}

func (h handle) close() { _ = unix.Close(int(h)) }

// refusals are how a file system says that it has no uncached reads, or none with our alignment.
var refusals = []error{unix.EINVAL, unix.ENOTSUP}
