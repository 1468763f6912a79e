package cli

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAServersTextCannotDriveTheTerminal(t *testing.T) {
	const spelled = `a\u001b[2J\u009b2Jb`
	for _, reply := range []string{`{"data":[{"id":"%s","max_model_len":9}]}`, `{"error":{"message":"%s"}}`} {
		mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, reply, spelled)
		}))
		t.Cleanup(mock.Close)
		for _, client := range []string{"opencode", "claude", "codex"} {
			for _, write := range []bool{false, true} {
				c := connectCommand{Client: client, Write: write, File: filepath.Join(t.TempDir(), "f")}
				c.URL = mock.URL
				got := printedBy(t, c.Run)
				if strings.ContainsAny(got, "\x1b\u009b") || !strings.Contains(got, `\u009b2Jb`) {
					t.Errorf("%+v printed %q", c, got)
				}
			}
		}
	}
}

func TestAServersStatusCannotDriveTheTerminal(t *testing.T) {
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, strings.ReplaceAll(`{"status":"@","version":"@","device":"@","model":{"name":"@"},
			"requests":{"active":[{"stage":"@"}],"recent":[{"error":"@"}]}}`, "@", "a\\u001b[2J\u009b2Jb"))
	}))
	defer mock.Close()
	for _, asJSON := range []bool{false, true} {
		c := statusCommand{JSON: asJSON, serverFlags: serverFlags{URL: mock.URL}}
		if got := printedBy(t, c.Run); strings.ContainsAny(got, "\x1b\u009b") || strings.Count(got, `\u009b2Jb`) != 6 {
			t.Errorf("%+v printed %q", c, got)
		}
	}
}

// printedBy returns what a command writes to the terminal, with its error.
func printedBy(t *testing.T, run func() error) string {
	t.Helper()
	terminal, err := os.Create(filepath.Join(t.TempDir(), "terminal"))
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	defer func(stdout, stderr *os.File) { os.Stdout, os.Stderr = stdout, stderr }(os.Stdout, os.Stderr)
	os.Stdout, os.Stderr = terminal, terminal
	if err := run(); err != nil {
		report(err)
	}
	text, _ := os.ReadFile(terminal.Name())
	return string(text)
}
