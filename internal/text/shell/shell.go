// Package shell writes text for a terminal: words of a command that a person will paste, and text from elsewhere.
package shell

import (
	"regexp"
	"runtime"
	"strings"
)

var (
	plainOnUnix    = regexp.MustCompile(`^[\w./:@+-]+$`)
	plainOnWindows = regexp.MustCompile(`^[\w./:\\+-]+$`)
)

// Quote returns text as one word for this system's shell.
func Quote(text string) string { return quote(text, runtime.GOOS == "windows") }

func quote(text string, windows bool) string {
	switch {
	case !windows && plainOnUnix.MatchString(text), windows && plainOnWindows.MatchString(text):
		return text
	case !windows:
		return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	case strings.ContainsAny(text, "$`"):
		// PowerShell expands these within double quotes. No spelling suits both it and cmd, and it is the default.
		return "'" + strings.ReplaceAll(text, "'", "''") + "'"
	default:
		return `"` + text + `"` // a Windows path has no double quote
	}
}
