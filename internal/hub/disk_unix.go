//go:build unix

package hub

import "golang.org/x/sys/unix"

// hardLinks counts a file's names.
func hardLinks(path string) int {
	var info unix.Stat_t
	if unix.Stat(path, &info) != nil {
		return 1
	}
	return int(info.Nlink)
}
