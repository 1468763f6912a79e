package hardware

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

var globalMemoryStatusEx = windows.NewLazySystemDLL("kernel32.dll").NewProc("GlobalMemoryStatusEx")

// memoryStatus is MEMORYSTATUSEX.
type memoryStatus struct {
	length, _                        uint32
	totalPhysical, availablePhysical int64
	_, availableCommit               int64
	_                                [3]int64
}

func readMemoryStatus() (status memoryStatus, ok bool) {
	status.length = uint32(unsafe.Sizeof(status))
	result, _, _ := globalMemoryStatusEx.Call(uintptr(unsafe.Pointer(&status)))
	return status, result != 0
}

func memory() (total, available int64) {
	status, ok := readMemoryStatus()
	if !ok {
		return 0, 0
	}
	return status.totalPhysical, status.availablePhysical
}
