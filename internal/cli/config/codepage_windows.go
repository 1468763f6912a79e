package config

import (
	"unicode/utf16"

	"golang.org/x/sys/windows"
)

// fromCodePage decodes the system's ANSI code page, which Windows PowerShell's Set-Content writes.
func fromCodePage(data []byte) ([]byte, bool) {
	const failOnInvalid = 8 // MB_ERR_INVALID_CHARS
	wide := make([]uint16, len(data))
	size := int32(len(data))
	n, err := windows.MultiByteToWideChar(windows.GetACP(), failOnInvalid, &data[0], size, &wide[0], size)
	return []byte(string(utf16.Decode(wide[:n]))), err == nil
}
