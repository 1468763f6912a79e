package storage

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/windows"
)

// cancelPollMilliseconds is how often a waiting read looks whether it has been abandoned.
const cancelPollMilliseconds = 250

// handle is opened for overlapped reads. Those of package os take turns, so that one hung read would block the rest.
type handle windows.Handle

// waiter is what a worker needs to wait for a read. It lies on the heap, where the kernel's pointers to it stay good.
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
	flags := uint32(windows.FILE_FLAG_OVERLAPPED)
	switch access {
	case Random:
		flags |= windows.FILE_FLAG_RANDOM_ACCESS
	case Uncached:
		flags |= windows.FILE_FLAG_NO_BUFFERING
	}
	const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	h, err := windows.CreateFile(name, windows.GENERIC_READ, share, nil, windows.OPEN_EXISTING, flags, 0)
	return handle(h), err
}

func (h handle) describe() (description, error) {
	file := windows.Handle(h)
	var info windows.ByHandleFileInformation
	if err := windows.GetFileInformationByHandle(file, &info); err != nil {
		return description{}, err
	}
	// FILE_BASIC_INFO. Not every file system has it; then the time of the last write must do.
	var basic struct{ _, _, _, changed, _ int64 }
	const basicSize = uint32(unsafe.Sizeof(basic))
	_ = windows.GetFileInformationByHandleEx(file, windows.FileBasicInfo, (*byte)(unsafe.Pointer(&basic)), basicSize)
	size := int64(info.FileSizeHigh)<<32 | int64(info.FileSizeLow)
	id := fileID{uint64(info.VolumeSerialNumber), uint64(info.FileIndexHigh)<<32 | uint64(info.FileIndexLow)}
	return description{id, size, fmt.Sprint(size, info.LastWriteTime.Nanoseconds(), basic.changed)}, nil
}

func (h handle) read(p []byte, offset int64, w *waiter, abandoned *atomic.Bool) (n int, err error) {
	if w.event == 0 {
		w.event, err = windows.CreateEvent(nil, 1, 0, nil)
		if err != nil {
			return 0, err
		}
	}
	file := windows.Handle(h)
	w.overlapped = windows.Overlapped{Offset: uint32(offset), OffsetHigh: uint32(offset >> 32), HEvent: w.event}
	err = windows.ReadFile(file, p, &w.done, &w.overlapped)
	if errors.Is(err, windows.ERROR_IO_PENDING) {
		for !abandoned.Load() {
			state, _ := windows.WaitForSingleObject(w.event, cancelPollMilliseconds)
			if state != uint32(windows.WAIT_TIMEOUT) {
				break
			}
		}
		if abandoned.Load() {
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

// refusals are how a file system says that it has no uncached reads, or none with our alignment.
var refusals = []error{windows.ERROR_INVALID_PARAMETER, windows.ERROR_NOT_SUPPORTED}
