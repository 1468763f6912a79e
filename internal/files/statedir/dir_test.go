package statedir

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"strata/internal/files/storage"
)

var (
	kind  = Kind{"test", 3}
	model = [32]byte{1, 2, 3}
)

func open(t *testing.T) (*Dir, *strings.Builder) {
	t.Helper()
	var log strings.Builder
	return Open(storage.FS{}, filepath.Join(t.TempDir(), "state"), slog.New(slog.NewTextHandler(&log, nil))), &log
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWhatIsWrittenIsRead(t *testing.T) {
	d, log := open(t)
	large := bytes.Repeat([]byte("0123456"), pieceBytes/3)
	check(t, d.Write("a/b", kind, model, []byte("head"), nil, large))
	if got, err := d.Read("a/b", kind, model); err != nil || string(got) != "head"+string(large) {
		t.Errorf("%d bytes, %v", len(got), err)
	}
	first, rest := make([]byte, 6), make([]byte, len(large)-2)
	if err := d.ReadInto("a/b", kind, model, first, rest); err != nil || string(first) != "head01" ||
		!bytes.Equal(rest, large[2:]) {
		t.Errorf("%q, %v", first, err)
	}
	for _, name := range []string{"", "a", "a/b"} {
		if info, err := os.Stat(d.Path(name)); err != nil || runtime.GOOS != "windows" && info.Mode()&0o077 != 0 {
			t.Errorf("%q: %v, %v", name, info, err)
		}
	}
	d.Remove("a/b")
	if _, err := d.Read("a/b", kind, model); !errors.Is(err, fs.ErrNotExist) || log.Len() > 0 {
		t.Errorf("%v; the log has %q", err, log)
	}
}

func TestNoDamageGoesUnnoticed(t *testing.T) {
	d, log := open(t)
	check(t, d.Write("a/b", kind, model, []byte("contents")))
	for _, wrong := range [][]byte{make([]byte, 7), make([]byte, 9)} {
		if err := d.ReadInto("a/b", kind, model, wrong); !errors.Is(err, ErrDamaged) {
			t.Errorf("into %d bytes: %v", len(wrong), err)
		}
	}
	for other, identity := range map[Kind][32]byte{{"tests", 3}: model, {"test", 4}: model, kind: {9}} {
		if _, err := d.Read("a/b", other, identity); !errors.Is(err, ErrForeign) {
			t.Errorf("as %v: %v", other, err)
		}
	}
	sound, err := os.ReadFile(d.Path("a/b"))
	check(t, err)
	for i := range sound {
		flipped := slices.Clone(sound)
		flipped[i] ^= 4
		for _, damaged := range [][]byte{flipped, sound[:i], slices.Insert(slices.Clone(sound), i+1, 0)} {
			check(t, os.WriteFile(d.Path("a/b"), damaged, 0o600))
			if got, err := d.Read("a/b", kind, model); err == nil {
				t.Errorf("%x gave %q", damaged, got)
			}
		}
	}
	if strings.Count(log.String(), "\n") != 1 {
		t.Errorf("the log has %q", log)
	}
}

func TestAFullDriveKeepsTheOldFileAndIsReportedOnce(t *testing.T) {
	d, log := open(t)
	check(t, d.Write("a/b", kind, model, []byte("old")))
	for range 3 {
		err := d.Replace("a/b", func(w io.Writer) error {
			_, _ = w.Write([]byte("part"))
			return syscall.ENOSPC
		})
		if !errors.Is(err, syscall.ENOSPC) {
			t.Error(err)
		}
	}
	files, _ := os.ReadDir(d.Path("a"))
	got, _ := d.Read("a/b", kind, model)
	if string(got) != "old" || len(files) != 1 || strings.Count(log.String(), "can't be written") != 1 {
		t.Errorf("%q, among %v; the log has %q", got, files, log)
	}
}

func TestAReaderSeesOneWriteOrAnother(t *testing.T) {
	d, _ := open(t)
	check(t, d.Write("file", kind, model, bytes.Repeat([]byte{9}, 5000)))
	var servers sync.WaitGroup
	for i := range byte(4) {
		servers.Go(func() {
			own := Open(storage.FS{}, d.path, nil)
			for range 25 {
				// Windows may refuse either while the other is under way.
				_ = own.Write("file", kind, model, bytes.Repeat([]byte{i}, 5000))
				got, err := own.Read("file", kind, model)
				if errors.Is(err, ErrDamaged) || err == nil && bytes.Count(got, got[:1]) != 5000 {
					t.Errorf("%d bytes, %v", len(got), err)
				}
			}
		})
	}
	servers.Wait()
}

func TestListClearsAwayAbandonedFiles(t *testing.T) {
	d, _ := open(t)
	long := time.Now().Add(-time.Hour)
	for _, name := range []string{"a/idle", "a/used", "a/" + partialPrefix + "dead", "a/" + partialPrefix + "live"} {
		check(t, d.Write(name, kind, model, []byte("123")))
		check(t, os.Chtimes(d.Path(name), long, long))
	}
	d.Touch("a/used")
	d.Touch("a/" + partialPrefix + "live")
	got := d.List("a")
	if len(got) != 2 || got[0].Name != "a/idle" || got[0].Size != int64(HeaderSize+3+checksumSize) ||
		!got[1].Modified.After(got[0].Modified) {
		t.Errorf("%+v", got)
	}
	if files, _ := os.ReadDir(d.Path("a")); len(files) != 3 || files[0].Name() != partialPrefix+"live" {
		t.Errorf("%v", files)
	}
}

func TestNoFolderStoresNothing(t *testing.T) {
	d := Open(storage.FS{}, "", nil)
	d.Touch("a")
	d.Remove("a")
	_, err := d.Read("a", kind, model)
	writeErr := d.Write("a", kind, model)
	if writeErr == nil || !errors.Is(err, fs.ErrNotExist) || d.List("") != nil {
		t.Error(err)
	}
}
