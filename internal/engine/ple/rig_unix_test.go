//go:build unix

package ple

import "golang.org/x/sys/unix"

const errRefused = unix.EINVAL

func duplicate(handle uintptr) uintptr { return uintptr(must(unix.Dup(int(handle)))) }
