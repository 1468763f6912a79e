package cpu

import (
	"encoding/binary"
	"unsafe"

	"golang.org/x/sys/windows"
)

// physicalCores counts the machine's cores, or returns 0.
func physicalCores() (cores int) {
	const relationProcessorCore = 0
	query := windows.NewLazySystemDLL("kernel32.dll").NewProc("GetLogicalProcessorInformationEx")
	records := make([]byte, 64<<10)
	size := uint32(len(records))
	ok, _, _ := query.Call(relationProcessorCore, uintptr(unsafe.Pointer(&records[0])), uintptr(unsafe.Pointer(&size)))
	if ok == 0 {
		return 0
	}
	// Each record is one core, and has its own size as its second field.
	for at := uint32(0); at < size; at += binary.LittleEndian.Uint32(records[at+4:]) {
		cores++
	}
	return cores
}
