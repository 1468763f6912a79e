//go:build !linux && !windows

package autostart

import (
	"context"
	"errors"
	"syscall"
)

// Register fails on this system.
func Register(context.Context, Entry) error {
	return errors.New("strata can start at login only on Windows and Linux")
}

// Unregister has nothing to remove.
func Unregister(context.Context) error { return nil }

// Registered finds nothing.
func Registered(context.Context) Registration { return Registration{} }

// Start starts the entry now, in the background.
func Start(_ context.Context, e Entry) error { return detach(e) }

// Detached gives the process a session of its own, and so no terminal.
func Detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
