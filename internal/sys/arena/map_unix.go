//go:build unix

package arena

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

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

// hugePage is the size, on x86, of the pages that shared memory must be aligned to if it is to get them.
const hugePage = 2 << 20

// mapShared reserves more addresses than it needs, and maps the memory at the first huge page among them.
func mapShared(handle uintptr, size int64) ([]byte, error) {
	length := uintptr(size) + hugePage
	room, err := unix.MmapPtr(-1, 0, nil, length, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, err
	}
	before := -uintptr(room) % hugePage
	const readWrite, sharedAndFixed = unix.PROT_READ | unix.PROT_WRITE, unix.MAP_SHARED | unix.MAP_FIXED
	start, err := unix.MmapPtr(int(handle), 0, unsafe.Add(room, before), uintptr(size), readWrite, sharedAndFixed)
	if err != nil {
		_ = unix.MunmapPtr(room, length)
		return nil, err
	}
	// The room on either side is given back. Unmapping nothing is the only way for that to fail.
	page := uintptr(unix.Getpagesize())
	end := (before + uintptr(size) + page - 1) / page * page
	_ = unix.MunmapPtr(room, before)
	_ = unix.MunmapPtr(unsafe.Add(room, end), length-end)
	bytes := unsafe.Slice((*byte)(start), size)
	preferHugePages(bytes)
	return bytes, nil
}

func mapPrivate(size int) ([]byte, error) {
	bytes, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err == nil {
		preferHugePages(bytes)
	}
	return bytes, err
}

// These systems page out only when RAM is short, and let an ordinary user lock very little.

func lock([]byte) error { return nil }
func endLock([]byte)    {}

// These fail only on bad arguments.

func closeShared(handle uintptr) { _ = unix.Close(int(handle)) }
func unmapShared(bytes []byte) {
	_ = unix.MunmapPtr(unsafe.Pointer(unsafe.SliceData(bytes)), uintptr(len(bytes)))
}
func unmapPrivate(bytes []byte) { _ = unix.Munmap(bytes) }
