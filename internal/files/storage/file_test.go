package storage

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestReadAt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model.gguf")
	if err := os.WriteFile(path, []byte("0123456789"), 0o600); err != nil {
		t.Fatal(err)
	}
	f, err := new(FS).Open(path)
	if err != nil {
		t.Fatal(err)
	}
	if f.Name() != path || f.Size() != 10 {
		t.Errorf("name %q, size %d", f.Name(), f.Size())
	}
	buf := make([]byte, 4)
	if _, err := f.ReadAt(buf, 6); err != nil || string(buf) != "6789" {
		t.Errorf("the last bytes: %q, %v", buf, err)
	}
	if n, err := f.ReadAt(buf, 7); n != 3 || !errors.Is(err, ErrCutOff) || !strings.HasPrefix(err.Error(), path) {
		t.Errorf("past the end: %d, %v", n, err)
	}
	if err := f.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := f.ReadAt(buf, 0); !errors.Is(err, fs.ErrClosed) || strings.Count(err.Error(), path) != 1 {
		t.Errorf("after Close: %v", err)
	}
}

func TestOpenNamesTheCause(t *testing.T) {
	dir := t.TempDir()
	absent := filepath.Join(dir, "absent")
	if _, err := new(FS).Open(absent); !errors.Is(err, fs.ErrNotExist) || strings.Count(err.Error(), absent) != 1 {
		t.Errorf("an absent file: %v", err)
	}
	if _, err := new(FS).Open(dir); err == nil || err.Error() != dir+": is a folder, not a file" {
		t.Errorf("a folder: %v", err)
	}
}
