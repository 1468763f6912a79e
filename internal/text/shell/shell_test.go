package shell

import (
	"os/exec"
	"runtime"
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
