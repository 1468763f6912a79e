package logfile

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

const limit = 100

func open(t *testing.T, path string) *File {
	t.Helper()
	f, err := Open(path, limit)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.Close)
	return f
}

func contents(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

func TestTheLatestLinesAreKeptWhileBothFilesAreBeingRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new folder", "日志.log")
	f := open(t, path)
	var all strings.Builder
	for i := range 100 {
		if _, err := fmt.Fprintf(io.MultiWriter(f, &all), "line %d\n", i); err != nil {
			t.Fatal(err)
		}
		older, newer := contents(path+".1"), contents(path)
		kept := older + newer
		if max(len(older), len(newer)) > limit || !strings.HasSuffix(all.String(), kept) ||
			len(kept) < min(all.Len(), limit) || !strings.HasPrefix(kept, "line") {
			t.Fatalf("after line %d, the files hold %q and %q", i, older, newer)
		}
		for _, name := range []string{path, path + ".1"} {
			if reader, err := os.Open(name); err == nil {
				t.Cleanup(func() { reader.Close() })
			}
		}
	}
}

func TestTheLimitHoldsWhenNoCopyCanBeMade(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	if err := os.Mkdir(path+".1", 0o700); err != nil {
		t.Fatal(err)
	}
	f := open(t, path)
	for i := range 30 {
		fmt.Fprintf(f, "line %d\n", i)
	}
	if got := contents(path); len(got) > limit || !strings.HasSuffix(got, "line 29\n") {
		t.Errorf("got %q", got)
	}
}

func TestAnOversizedLogKeepsItsEnd(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	if err := os.WriteFile(path, []byte(strings.Repeat("a", 999)+strings.Repeat("b", limit)), 0o600); err != nil {
		t.Fatal(err)
	}
	fmt.Fprintln(open(t, path), "c")
	if got := contents(path+".1") + contents(path); got != strings.Repeat("b", limit)+"c\n" {
		t.Errorf("got %q", got)
	}
}

func TestADeletedLogComesBack(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("an open file can't be deleted")
	}
	path := filepath.Join(t.TempDir(), "logs", "log")
	f := open(t, path)
	if err := os.RemoveAll(filepath.Dir(path)); err != nil {
		t.Fatal(err)
	}
	fmt.Fprintln(f, "later")
	if got := contents(path); got != "later\n" {
		t.Errorf("got %q", got)
	}
}

func TestAModelIsNotTakenForALog(t *testing.T) {
	path := filepath.Join(t.TempDir(), "m.gguf")
	if err := os.WriteFile(path, []byte("GGUF\x03\x00\x00\x00"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(path, limit); err == nil || !strings.Contains(err.Error(), "other than text") {
		t.Errorf("got %v", err)
	}
}
