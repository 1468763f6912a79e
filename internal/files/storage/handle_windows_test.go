package storage

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/windows"
)

// A pipe with nothing in it stands for a hung drive. If reads on a handle took turns, the second could not end.
func TestAHungReadBlocksNoOtherAndCanBeCancelled(t *testing.T) {
	path := fmt.Sprintf(`\\.\pipe\strata-test-%d`, os.Getpid())
	pipe, err := windows.CreateNamedPipe(windows.StringToUTF16Ptr(path),
		windows.PIPE_ACCESS_OUTBOUND, windows.PIPE_TYPE_BYTE, 1, 64, 64, 0, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer windows.CloseHandle(pipe)
	h, err := openHandle(path, Sequential)
	if err != nil {
		t.Fatal(err)
	}
	defer h.close()
	read := func(abandoned *atomic.Bool) (string, error) {
		w, p := new(waiter), make([]byte, 8)
		defer w.close()
		n, err := h.read(p, 0, w, abandoned)
		return string(p[:n]), err
	}
	patient := make(chan string)
	go func() {
		text, err := read(new(atomic.Bool))
		patient <- fmt.Sprint(text, err)
	}()
	var abandoned atomic.Bool
	abandoned.Store(true)
	for range 20 {
		if _, err := read(&abandoned); !errors.Is(err, windows.ERROR_OPERATION_ABORTED) {
			t.Fatalf("a read that was abandoned: %v", err)
		}
	}
	if _, err := windows.Write(pipe, []byte("row")); err != nil {
		t.Fatal(err)
	}
	if got := <-patient; got != "row<nil>" {
		t.Errorf("the other read: %s", got)
	}
}
