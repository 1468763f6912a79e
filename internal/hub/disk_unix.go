//go:build unix

package hub

import "golang.org/x/sys/unix"

var fullDiskErrors = []error{unix.ENOSPC, unix.EDQUOT}

func hasOtherNames(path string) bool {
	var info unix.Stat_t
	return unix.Stat(path, &info) == nil && info.Nlink > 1
}
