//go:build unix

package arena

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const testSize = 3 << 20

func TestASecondProcessSeesTheSameBytes(t *testing.T) {
	if os.Getenv("ARENA_CHILD") != "" {
		a, err := Attach(3, testSize)
		if err != nil {
			t.Fatal(err)
		}
		a.Bytes[0] = a.Bytes[testSize-1] + 1
		return
	}
	a, err := New(testSize)
	if err != nil {
		t.Fatal(err)
	}
	defer a.Close()
	a.Bytes[testSize-1] = 41

	fd, err := unix.Dup(int(a.Handle()))
	if err != nil {
		t.Fatal(err)
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "ARENA_CHILD=1")
	child.ExtraFiles = []*os.File{os.NewFile(uintptr(fd), "arena")}
	defer child.ExtraFiles[0].Close()
	if output, err := child.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	if a.Bytes[0] != 42 {
		t.Errorf("the child left %d, want 42", a.Bytes[0])
	}
}

func TestTooMuchMemoryIsAnError(t *testing.T) {
	if _, err := Alloc(1 << 60); err == nil || !strings.Contains(err.Error(), "no room for") {
		t.Errorf("got %v", err)
	}
}
