package arena

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

func createShared(size int64) (uintptr, error) {
	section, err := windows.CreateFileMapping(windows.InvalidHandle, nil, windows.PAGE_READWRITE, uint32(size>>32), uint32(size), nil)
	return uintptr(section), err
}

func mapShared(handle uintptr, size int64) ([]byte, error) {
	address, err := windows.MapViewOfFile(windows.Handle(handle), windows.FILE_MAP_WRITE, 0, 0, uintptr(size))
	if err != nil {
		return nil, err
	}
	return bytesAt(address, int(size)), nil
}

func mapPrivate(size int) ([]byte, error) {
	address, err := windows.VirtualAlloc(0, uintptr(size), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	if err != nil {
		return nil, err
	}
	return bytesAt(address, size), nil
}

func bytesAt(address uintptr, size int) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(nil, address)), size)
}

func addressOf(bytes []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(bytes))) }

// These fail only on bad arguments.

func closeShared(handle uintptr) { _ = windows.CloseHandle(windows.Handle(handle)) }
func unmapShared(bytes []byte)   { _ = windows.UnmapViewOfFile(addressOf(bytes)) }
func unmapPrivate(bytes []byte)  { _ = windows.VirtualFree(addressOf(bytes), 0, windows.MEM_RELEASE) }
