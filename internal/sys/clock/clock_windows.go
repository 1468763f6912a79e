package clock

import (
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

var (
	kernel32                = windows.NewLazySystemDLL("kernel32.dll")
	queryPerformanceCounter = kernel32.NewProc("QueryPerformanceCounter").Addr()
	// countsPerSecond is fixed at boot, and the same on all processors.
	countsPerSecond = query(kernel32.NewProc("QueryPerformanceFrequency").Addr())
)

func now() Time {
	// Tests simulate drives and devices with testing/synctest, whose time only Go's own clock follows.
	if testing.Testing() {
		return runtimeNow()
	}
	return counterNow()
}

func counterNow() Time { return fromCounts(query(queryPerformanceCounter), countsPerSecond) }

// fromCounts converts whole seconds apart from the rest: at the usual 10 MHz, counts × 10⁹ overflows in 15 minutes.
func fromCounts(counts, perSecond int64) Time {
	const second = int64(time.Second)
	return Time(counts/perSecond*second + counts%perSecond*second/perSecond)
}

// query calls one of the two functions above, which cannot fail. LazyProc.Call would move the result to the heap.
func query(function uintptr) (result int64) {
	_, _, _ = syscall.SyscallN(function, uintptr(unsafe.Pointer(&result)))
	return result
}
