package awake

import (
	"testing"

	"golang.org/x/sys/windows"
)

func TestTheStateIsSetAndClearedOnOneThread(t *testing.T) {
	type call struct {
		thread          uint32
		state, previous uintptr
	}
	calls := make(chan call)
	system := setState
	defer func() { setState = system }()
	setState = func(state uintptr) uintptr {
		previous := system(state)
		calls <- call{windows.GetCurrentThreadId(), state, previous}
		return previous
	}

	release := Hold()
	set := <-calls
	go release()
	<-calls // restarts the idle timer
	cleared := <-calls
	if set.state != 0x80000001 || cleared != (call{set.thread, 0x80000000, 0x80000001}) {
		t.Errorf("set by %x, cleared by %x", set, cleared)
	}
}
