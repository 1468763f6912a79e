package ple

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// release gives the RAM behind part of an arena back to the system, which leaves its contents undefined.
// A section's commit charge stays until it is closed.
func release(bytes []byte) {
	address, size := uintptr(unsafe.Pointer(&bytes[0])), uintptr(len(bytes))
	_, _ = windows.VirtualAlloc(address, size, windows.MEM_RESET, windows.PAGE_READWRITE)
	_ = windows.VirtualUnlock(address, size) // on pages that are not locked, this trims them from the working set
}
