//go:build unix

package arena

import "golang.org/x/sys/unix"

func createShared(size int64) (uintptr, error) {
	fd, err := openAnonymous()
	if err != nil {
		return 0, err
	}
	if err := unix.Ftruncate(fd, size); err != nil {
		closeShared(uintptr(fd))
		return 0, err
	}
	return uintptr(fd), nil
}

func mapShared(handle uintptr, size int64) ([]byte, error) {
	return mapPages(int(handle), int(size), unix.MAP_SHARED)
}

func mapPrivate(size int) ([]byte, error) { return mapPages(-1, size, unix.MAP_PRIVATE|unix.MAP_ANON) }

func mapPages(fd, size, flags int) ([]byte, error) {
	bytes, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, flags)
	if err == nil {
		preferHugePages(bytes)
	}
	return bytes, err
}

// These fail only on bad arguments.

func closeShared(handle uintptr) { _ = unix.Close(int(handle)) }
func unmapShared(bytes []byte)   { _ = unix.Munmap(bytes) }
func unmapPrivate(bytes []byte)  { _ = unix.Munmap(bytes) }
