package storage

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/windows"
)

// cancelPollMilliseconds is how often a waiting read looks whether it has been given up.
const cancelPollMilliseconds = 250

// handle is opened for overlapped reads. Those of package os take turns, so that one hung read would block the rest.
type handle windows.Handle

// waiter is what a carrier needs to wait for a read. It lies on the heap, where the kernel's pointers to it stay good.
type waiter struct {
	event      windows.Handle
	overlapped windows.Overlapped
	done       uint32
}

func (w *waiter) close() {
	if w.event != 0 {
		_ = windows.CloseHandle(w.event)
	}
}

func openHandle(path string, access Access) (handle, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return 0, err
	}
	flags := [accesses]uint32{Random: windows.FILE_FLAG_RANDOM_ACCESS, Uncached: windows.FILE_FLAG_NO_BUFFERING}[access]
	const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	h, err := windows.CreateFile(name, windows.GENERIC_READ, share, nil, windows.OPEN_EXISTING, flags|windows.FILE_FLAG_OVERLAPPED, 0)
	return handle(h), err
}

func (h handle) describe() (size int64, stamp string, err error) {
	var info windows.ByHandleFileInformation
	if err := windows.GetFileInformationByHandle(windows.Handle(h), &info); err != nil {
		return 0, "", err
	}
	// FILE_BASIC_INFO. Not every file system has it; then the time of the last write must do.
	var basic struct{ _, _, _, changed, _ int64 }
	_ = windows.GetFileInformationByHandleEx(windows.Handle(h), windows.FileBasicInfo, (*byte)(unsafe.Pointer(&basic)), uint32(unsafe.Sizeof(basic)))
	size = int64(info.FileSizeHigh)<<32 | int64(info.FileSizeLow)
	return size, fmt.Sprint(size, info.LastWriteTime.Nanoseconds(), basic.changed), nil
}

func (h handle) isSameFile(other handle) bool {
	var a, b windows.ByHandleFileInformation
	return windows.GetFileInformationByHandle(windows.Handle(h), &a) == nil &&
		windows.GetFileInformationByHandle(windows.Handle(other), &b) == nil &&
		a.VolumeSerialNumber == b.VolumeSerialNumber && a.FileIndexHigh == b.FileIndexHigh && a.FileIndexLow == b.FileIndexLow
}

func (h handle) read(p []byte, offset int64, w *waiter, givenUp *atomic.Bool) (n int, err error) {
	if w.event == 0 {
		if w.event, err = windows.CreateEvent(nil, 1, 0, nil); err != nil {
			return 0, err
		}
	}
	file := windows.Handle(h)
	w.overlapped = windows.Overlapped{Offset: uint32(offset), OffsetHigh: uint32(offset >> 32), HEvent: w.event}
	err = windows.ReadFile(file, p, &w.done, &w.overlapped)
	if errors.Is(err, windows.ERROR_IO_PENDING) {
		for !givenUp.Load() {
			if state, _ := windows.WaitForSingleObject(w.event, cancelPollMilliseconds); state != uint32(windows.WAIT_TIMEOUT) {
				break
			}
		}
		if givenUp.Load() {
			_ = windows.CancelIoEx(file, &w.overlapped) // it may have ended meanwhile
		}
		err = nil
	}
	if err == nil {
		// Even a cancelled read owns the buffer until it has ended.
		err = windows.GetOverlappedResult(file, &w.overlapped, &w.done, true)
	}
	if errors.Is(err, windows.ERROR_HANDLE_EOF) {
		return 0, nil
	}
	return int(w.done), err
}

func (h handle) close() { _ = windows.CloseHandle(windows.Handle(h)) }

// isRefusal recognises how a file system says that it has no uncached reads, or none with our alignment.
func isRefusal(err error) bool {
	return errors.Is(err, windows.ERROR_INVALID_PARAMETER) || errors.Is(err, windows.ERROR_NOT_SUPPORTED)
}
