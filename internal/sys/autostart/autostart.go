// Package autostart has the system start a program when this user logs in. Nothing here needs an administrator.
package autostart

import (
	"context"
	"os/exec"
)

// Entry is what to start.
type Entry struct {
	// Program is an absolute path.
	Program string
	// Run are the arguments with which it does its work.
	Run []string
	// Launch are those with which it calls Start and exits. Windows needs them: it gives a window to what it starts.
	Launch []string
}

// Registration is how the system knows of the entry.
type Registration struct {
	// Where names the file or registry value. It is empty if there is none.
	Where string
	// Disabled is set if the user has switched it off with the system's own tools.
	Disabled bool
}

// detach starts the entry with no terminal, to outlive this process.
func detach(e Entry) error {
	cmd := exec.CommandContext(context.Background(), e.Program, e.Run...)
	cmd.SysProcAttr = Detached()
	if err := cmd.Start(); err != nil {
		return err
	}
	return cmd.Process.Release()
}
