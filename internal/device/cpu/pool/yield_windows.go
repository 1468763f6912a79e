package pool

import (
	"syscall"

	"golang.org/x/sys/windows"
)

var switchToThread = windows.NewLazySystemDLL("kernel32.dll").NewProc("SwitchToThread")

// yieldCore lets another thread that is ready have this core, so that spinning never starves real work.
func yieldCore() { _, _, _ = syscall.SyscallN(switchToThread.Addr()) }
