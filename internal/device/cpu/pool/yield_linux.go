package pool

import "golang.org/x/sys/unix"

// yieldCore lets another thread that is ready have this core, so that spinning never starves real work.
func yieldCore() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
