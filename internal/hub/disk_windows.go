package hub

import "golang.org/x/sys/windows"

var fullDiskErrors = []error{windows.ERROR_DISK_FULL, windows.ERROR_HANDLE_DISK_FULL}
