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

// Elsewhere than on Windows, terminals speak UTF-8 and a file manager gives a program none.

func useUTF8() (restore func()) { return func() {} }
func ownsConsole() bool         { return false }
func stopFreezing()             {}
func browse(string)             {}
