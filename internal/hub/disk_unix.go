//go:build unix

package hub

import "golang.org/x/sys/unix"

var fullDiskErrors = []error{unix.ENOSPC, unix.EDQUOT}
