package hardware

import "golang.org/x/sys/windows"

// FreeSpace returns the bytes that can still be written in a folder, if its file system keeps count.
func FreeSpace(dir string) (free int64, known bool) {
	var bytes uint64
	path, err := windows.UTF16PtrFromString(dir)
	known = err == nil && windows.GetDiskFreeSpaceEx(path, &bytes, nil, nil) == nil
	return int64(bytes), known
}
