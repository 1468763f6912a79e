//go:build unix

package hardware

import "golang.org/x/sys/unix"

// FreeSpace returns the bytes that can still be written in a folder, if its file system keeps count.
func FreeSpace(dir string) (free int64, known bool) {
	var s unix.Statfs_t
	err := unix.Statfs(dir, &s)
	return int64(s.Bavail * uint64(s.Bsize)), err == nil && s.Blocks > 0
}
