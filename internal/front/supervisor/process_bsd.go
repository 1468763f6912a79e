//go:build unix && !linux

package supervisor

import (
	"os"
	"syscall"
)

func executable() (string, error) { return os.Executable() }

// dieWithParent does nothing, since these systems have no such setting. The engine exits when its pipe closes, or by
// SIGHUP if it is stopped.
func dieWithParent(*syscall.SysProcAttr) {}

func becomeEngine() {}

func (p *process) dying() bool { return false }
