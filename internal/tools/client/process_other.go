//go:build !linux && !windows

package client

import "syscall"

func isRunning(pid int) bool { return syscall.Kill(pid, 0) == nil }
