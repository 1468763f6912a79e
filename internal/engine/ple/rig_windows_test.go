package ple

import "golang.org/x/sys/windows"

const errRefused = windows.ERROR_INVALID_PARAMETER

func duplicate(handle uintptr) uintptr {
	var twin windows.Handle
	self := windows.CurrentProcess()
	must(0, windows.DuplicateHandle(self, windows.Handle(handle), self, &twin, 0, false, windows.DUPLICATE_SAME_ACCESS))
	return uintptr(twin)
}
