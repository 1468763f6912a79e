package awake

import (
	"runtime"

	"golang.org/x/sys/windows"
)

// The flags of SetThreadExecutionState.
const (
	systemRequired = 0x00000001
	continuous     = 0x80000000
)

var setThreadExecutionState = windows.NewLazySystemDLL("kernel32.dll").NewProc("SetThreadExecutionState")

// setState sets the calling thread's execution state, and returns the one before.
var setState = func(state uintptr) uintptr {
	previous, _, _ := setThreadExecutionState.Call(state)
	return previous
}

// forbidSleep takes a thread for itself, because the state belongs to the thread that set it.
func forbidSleep() (allow func()) {
	allowed := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		setState(continuous | systemRequired)
		<-allowed
		// Without continuous, this restarts the idle timer, so the PC does not sleep between an agent's requests.
		setState(systemRequired)
		setState(continuous)
	}()
	return func() { close(allowed) }
}
