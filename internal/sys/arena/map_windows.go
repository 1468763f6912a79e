package arena

import (
	"errors"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

func createShared(size int64) (uintptr, error) {
	high, low := uint32(size>>32), uint32(size)
	return commit(func() (uintptr, error) {
		section, err := windows.CreateFileMapping(windows.InvalidHandle, nil, windows.PAGE_READWRITE, high, low, nil)
		return uintptr(section), err
	})
}

func mapShared(handle uintptr, size int64) ([]byte, error) {
	address, err := windows.MapViewOfFile(windows.Handle(handle), windows.FILE_MAP_WRITE, 0, 0, uintptr(size))
	if err != nil {
		return nil, err
	}
	return bytesAt(address, int(size)), nil
}

func mapPrivate(size int) ([]byte, error) {
	address, err := commit(func() (uintptr, error) {
		return windows.VirtualAlloc(0, uintptr(size), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	})
	if err != nil {
		return nil, err
	}
	return bytesAt(address, size), nil
}

// commit runs an allocation, and repeats it for two seconds while the commit limit refuses it: Windows may refuse
// memory while it is still enlarging the page file.
func commit(allocate func() (uintptr, error)) (uintptr, error) {
	const attempts, pause = 10, 200 * time.Millisecond
	for range attempts {
		if result, err := allocate(); !errors.Is(err, windows.ERROR_COMMITMENT_LIMIT) {
			return result, err
		}
		time.Sleep(pause)
	}
	return allocate()
}

func bytesAt(address uintptr, size int) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(nil, address)), size)
}

// These fail only on bad arguments.

func closeShared(handle uintptr) { _ = windows.CloseHandle(windows.Handle(handle)) }
func unmapShared(bytes []byte)   { _ = windows.UnmapViewOfFile(addressOf(bytes)) }
func unmapPrivate(bytes []byte)  { _ = windows.VirtualFree(addressOf(bytes), 0, windows.MEM_RELEASE) }
