package shell

import (
	"os/exec"
	"runtime"
	"strings"
	"testing"
)

func TestAShellReadsTheWordBack(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("there is no sh")
	}
	texts := []string{"/mnt/ssd", "/media/My Games/x", "/home/o'neil", `$HOME "a" \ * ; &`, "~", "", "é\n"}
	for _, text := range texts {
		got, err := exec.CommandContext(t.Context(), "sh", "-c", "printf '[%s]' "+Quote(text)).Output()
		if err != nil || string(got) != "["+text+"]" {
			t.Errorf("%s was read as %s, %v", Quote(text), got, err)
		}
	}
}

func TestWindows(t *testing.T) {
	for text, want := range map[string]string{
		`D:\strata-table`:    `D:\strata-table`,
		`C:\Users\Jo Ann\x`:  `"C:\Users\Jo Ann\x"`,
		`C:\Users\O'Neil\x`:  `"C:\Users\O'Neil\x"`,
		`C:\Users\$O'Neil\x`: `'C:\Users\$O''Neil\x'`,
	} {
		if got := quote(text, true); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestControlCharactersAreSpelledOut(t *testing.T) {
	for text, want := range map[string]string{
		"é 漢\tb\n":           "é 漢\tb\n",
		"\x1b[2J\r\a\x7f":    `\u001b[2J\u000d\u0007\u007f`,
		"\u009b2J\u202e\x9b": `\u009b2J\u202e` + "\uFFFD",
	} {
		if got := Printable(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if got := Name("a\nb" + strings.Repeat("c", 1000)); got != `a\nb`+strings.Repeat("c", 197) {
		t.Errorf("got %q", got)
	}
}
