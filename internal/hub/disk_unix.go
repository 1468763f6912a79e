//go:build unix

package hub

import (
	"errors"

	"golang.org/x/sys/unix"
)

var fullDiskErrors = []error{unix.ENOSPC, unix.EDQUOT}

func freeSpace(dir string) (uint64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, err
	}
	if stat.Blocks == 0 { // a FUSE file system that keeps no count
		return 0, errors.ErrUnsupported
	}
	return stat.Bavail * uint64(stat.Bsize), nil
}
