//go:build !windows

package cli

import (
	"os"
	"syscall"

	"golang.org/x/term"
)

const errAddressInUse = syscall.EADDRINUSE

// enableEscapes tells whether f is a terminal that obeys escape sequences.
func enableEscapes(f *os.File) bool {
	return term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
}

// Outside Windows, terminals use UTF-8, and a file manager opens no terminal for a program.

func useUTF8() (restore func()) { return func() {} }
func ownsConsole() bool         { return false }
func disableQuickEdit()         {}
func browse(string)             {}
