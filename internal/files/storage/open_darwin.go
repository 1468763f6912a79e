package storage

import "golang.org/x/sys/unix"

func openDescriptor(path string, access Access) (int, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	// Both are only advice.
	if err == nil && access != Sequential {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_RDAHEAD, 0)
	}
	if err == nil && access == Uncached {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_NOCACHE, 1)
	}
	return fd, err
}
