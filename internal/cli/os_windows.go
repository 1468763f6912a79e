package cli

import (
	"os"

	"golang.org/x/sys/windows"
)

const errAddressInUse = windows.WSAEADDRINUSE

// enableEscapes tells whether f is a console that obeys escape sequences, which it must be asked to.
func enableEscapes(f *os.File) bool {
	console := windows.Handle(f.Fd())
	var mode uint32
	return windows.GetConsoleMode(console, &mode) == nil &&
		windows.SetConsoleMode(console, mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING) == nil
}
