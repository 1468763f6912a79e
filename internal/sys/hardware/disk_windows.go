package hardware

import "golang.org/x/sys/windows"

// FreeSpace returns the bytes that this user may still write to a folder's drive.
func FreeSpace(folder string) (bytes int64, known bool) {
	bytes, _, known = driveSpace(folder)
	return bytes, known
}

func driveSpace(folder string) (free, total int64, known bool) {
	name, err := windows.UTF16PtrFromString(folder)
	if err != nil {
		return 0, 0, false
	}
	var freeBytes, totalBytes uint64
	err = windows.GetDiskFreeSpaceEx(name, &freeBytes, &totalBytes, nil)
	return int64(freeBytes), int64(totalBytes), err == nil
}
