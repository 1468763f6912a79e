package ple

import "golang.org/x/sys/unix"

// release gives the RAM behind part of an arena back to the system, which leaves its contents undefined.
func release(bytes []byte) { _ = unix.Madvise(bytes, unix.MADV_FREE) }
