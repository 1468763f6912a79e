package storage

import "golang.org/x/sys/unix"

func openDescriptor(path string, access Access) (int, error) {
	flags := unix.O_RDONLY | unix.O_CLOEXEC
	if access == Uncached {
		flags |= unix.O_DIRECT
	}
	fd, err := unix.Open(path, flags, 0)
	if err == nil && access == Random {
		_ = unix.Fadvise(fd, 0, 0, unix.FADV_RANDOM) // only advice
	}
	return fd, err
}
