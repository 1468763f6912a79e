//go:build unix

package e2e

import (
	"io"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
)

var greedy = []string{"run", fixture, "--temperature", "0", "--presence-penalty", "0"}

func TestRunAnswersOnce(t *testing.T) {
	r := expected(t).Chat
	question := r.Messages[0].Content
	for name, c := range map[string]struct {
		args  []string
		stdin string
	}{"argument": {args: []string{question}}, "piped": {stdin: question + "\n"}} {
		cmd := strata(t, slices.Concat(greedy, []string{"--no-think", "--max-tokens", "24"}, c.args)...)
		cmd.Stdin = strings.NewReader(c.stdin)
		p := launch(t, cmd)
		code := p.wait()
		if code != 0 || strings.TrimLeft(p.stdout.String(), " ") != strings.TrimSpace(r.GreedyText)+"\n" {
			t.Errorf("%s: got status %d and %q, want %q", name, code, &p.stdout, r.GreedyText)
		}
	}
}

func TestRunKeepsReasoningOffStandardOutput(t *testing.T) {
	p := launch(t, strata(t, slices.Concat(greedy, []string{"--think", "--max-tokens", "9", "Hello"})...))
	code := p.wait()
	if code != 0 || p.stdout.String() != "" || !strings.Contains(p.stderr.String(), "9 of them reasoning") {
		t.Errorf("got status %d", code)
	}
}

func TestRunInATerminal(t *testing.T) {
	r := expected(t).Chat
	user, terminal, err := pty.Open()
	if err != nil {
		unavailable(t, "no terminal: %v", err)
	}
	defer user.Close()
	cmd := strata(t, slices.Concat(greedy, []string{"--no-think", "--max-context", "131072"})...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	p := launch(t, cmd)
	terminal.Close()
	go io.Copy(&p.stdout, user) //nolint:errcheck // it ends with the program

	const prompt = "\x1b[?2004h> " // bracketed paste goes on, then the prompt
	answer, _, _ := strings.Cut(strings.TrimSpace(r.GreedyText), "\n")
	seen := 0
	for _, step := range []struct{ keys, want string }{
		{"", prompt},
		{"a mistake\x03" + r.Messages[0].Content + "\r", answer},
		{"\x03", prompt},
		{"/clear\r", prompt},
		{"\x1b[A\x1b[A\r", answer}, // the same question again, from the editor's history
		{"\x03", prompt},
	} {
		must(user.WriteString(step.keys))
		if !p.reaches(func() bool { return strings.Contains(p.stdout.String()[seen:], step.want) }) {
			t.Fatalf("no %q after the keys %q", step.want, step.keys)
		}
		seen += strings.Index(p.stdout.String()[seen:], step.want) + len(step.want)
	}
	must(user.WriteString("\x04"))
	if code := p.wait(); code != 0 {
		t.Errorf("exit status %d after Ctrl-D", code)
	}
}

func TestVersion(t *testing.T) {
	p := launch(t, strata(t, "version"))
	if code := p.wait(); code != 0 || !strings.HasPrefix(p.stdout.String(), "strata ") {
		t.Errorf("got status %d", code)
	}
}
