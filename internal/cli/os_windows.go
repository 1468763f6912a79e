package cli

import (
	"os"
	"unsafe"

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

// useUTF8 sets the console's code page, by which programs in a pipeline with this one read its output. Go itself writes
// UTF-16 to a console.
func useUTF8() (restore func()) {
	const utf8 = 65001
	before, err := windows.GetConsoleOutputCP()
	if err != nil || before == utf8 || windows.SetConsoleOutputCP(utf8) != nil {
		return func() {}
	}
	return func() { _ = windows.SetConsoleOutputCP(before) }
}

var getConsoleProcessList = windows.NewLazySystemDLL("kernel32.dll").NewProc("GetConsoleProcessList")

// ownsConsole reports whether the console was made for this process, and is where its input comes from.
func ownsConsole() bool {
	var mode uint32
	var ids [2]uint32
	count, _, _ := getConsoleProcessList.Call(uintptr(unsafe.Pointer(&ids[0])), uintptr(len(ids)))
	return count == 1 && windows.GetConsoleMode(windows.Stdin, &mode) == nil
}

// disableQuickEdit turns off the mode in which a stray click in the window blocks every write to it.
func disableQuickEdit() {
	var mode uint32
	if windows.GetConsoleMode(windows.Stdin, &mode) == nil {
		_ = windows.SetConsoleMode(windows.Stdin, mode&^windows.ENABLE_QUICK_EDIT_MODE|windows.ENABLE_EXTENDED_FLAGS)
	}
}

func browse(address string) {
	verb, target := windows.StringToUTF16Ptr("open"), windows.StringToUTF16Ptr(address)
	_ = windows.ShellExecute(0, verb, target, nil, nil, windows.SW_SHOWNORMAL)
}
