//go:build unix && !linux

package supervisor

import (
	"os"
	"syscall"
)

func executable() (string, error) { return os.Executable() }

// dieWithParent has nothing to ask for here. The engine leaves when its pipe closes, or by SIGHUP if it is stopped.
func dieWithParent(*syscall.SysProcAttr) {}

func becomeEngine() {}

func (p *process) dying() bool { return false }
