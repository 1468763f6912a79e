//go:build unix

package e2e

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
)

// terminal is a program in a pseudo-terminal. Its stdout has all that the screen was sent.
type terminal struct {
	*process
	t    *testing.T
	keys *os.File
	seen int
}

func inTerminal(t *testing.T, cmd *exec.Cmd) *terminal {
	t.Helper()
	user, device, err := pty.Open()
	if err != nil {
		unavailable(t, "no terminal: %v", err)
	}
	t.Cleanup(func() { user.Close() })
	if err := pty.Setsize(user, &pty.Winsize{Rows: 24, Cols: 120}); err != nil {
		t.Fatal(err)
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = device, device, device
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	p := launch(t, cmd)
	device.Close()
	go io.Copy(&p.stdout, user) //nolint:errcheck // it ends with the program
	return &terminal{process: p, t: t, keys: user}
}

// press types keys, and waits for a text to follow what was last waited for.
func (s *terminal) press(keys, want string) {
	s.t.Helper()
	must(s.keys.WriteString(keys))
	if !s.reaches(func() bool { return strings.Contains(s.stdout.String()[s.seen:], want) }) {
		s.t.Fatalf("no %q after the keys %q", want, keys)
	}
	s.seen += strings.Index(s.stdout.String()[s.seen:], want) + len(want)
}
