//go:build unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var greedy = []string{"run", "--local", fixture, "--temperature", "0", "--presence-penalty", "0"}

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
	user := inTerminal(t, strata(t, slices.Concat(greedy, []string{"--no-think", "--max-context", "131072"})...))
	answer, _, _ := strings.Cut(strings.TrimSpace(r.GreedyText), "\n")
	user.press("", editing)
	user.press("a mistake\x03"+r.Messages[0].Content+"\r", answer)
	user.press("\x03", editing)
	user.press("/clear\r", editing)
	user.press("\x1b[A\x1b[A\r", answer) // the same question again, from the editor's history
	user.press("\x03", editing)
	user.press("\x04", "")
	if code := user.wait(); code != 0 {
		t.Errorf("exit status %d after Ctrl-D", code)
	}
}

// editing turns bracketed paste on, which the editor does when it begins to read.
const editing = "\x1b[?2004h"

func TestRunEditsMessages(t *testing.T) {
	steps := []struct{ keys, message string }{
		{"one\x1b\rtwo\r", "one\ntwo"},
		{"middle\x1b[Hhome \x1b[F end\r", "home middle end"},
		{"你好吗👩\u200d💻\x7f\x7f!\r", "你好!"},
		{"\x1b[200~pasted\r\tlines\x1b[201~\r", "pasted\n\tlines"},
		{"\"\"\"\rin\rfences\"\"\"\r", "in\nfences"},
		{"/etc/hosts is what?\r", "/etc/hosts is what?"},
	}
	var rules []rule
	for i, step := range slices.Backward(steps) {
		answer := fmt.Sprint("Got ", i, "\x1b[2J")
		rules = append(rules, rule{When: "user\n" + step.message + "<|im_end|>", Text: answer})
	}
	s := serveScripted(t, rules...)
	user := inTerminal(t, s.command(t, "run", "--api-key", apiKey))
	for i, step := range steps {
		user.press("", editing)
		user.press(step.keys, fmt.Sprint("Got ", i, `\u001b[2J`))
	}
	user.press("", editing)
	user.press("/hlep\r/help\r", "/hlep is not a command")
	user.press("", "Alt-Enter")
	user.press("/exit\r", "")
	if code := user.wait(); code != 0 || len(s.served(t)) != len(steps) {
		t.Errorf("exit status %d, after %+v", code, s.served(t))
	}
}

func TestRunUsesAServerThatHasTheModel(t *testing.T) {
	r := expected(t).Chat
	s := serve(t, "--model", fixture)
	flags := []string{"run", "--temperature", "0", "--presence-penalty", "0", "--no-think", "--max-tokens", "24"}
	for _, c := range []struct {
		args   []string
		served bool
		note   string
	}{
		{nil, true, "cut off after 24 tokens"},
		{[]string{"qwen4exp-tiny"}, true, ""},
		{[]string{"--model", ""}, true, ""},
		{[]string{fixtureDir + tableShard, "--threads", "1"}, true, "ignoring --threads"},
		{[]string{"-m", fixtureDir}, true, ""},
		{[]string{"--max-context", "512"}, false, "--max-context cannot apply"},
		{[]string{renamedFixture(t)}, false, "another model"},
	} {
		before := s.status(t).Tokens.Generated
		p := finishes(t, s.command(t, slices.Concat(flags, c.args, []string{r.Messages[0].Content})...), 0, c.note)
		served := s.status(t).Tokens.Generated > before
		if served != c.served || strings.TrimLeft(p.stdout.String(), " ") != strings.TrimSpace(r.GreedyText)+"\n" {
			t.Errorf("%q: got %q; the server answered: %v", c.args, &p.stdout, served)
		}
	}
	finishes(t, s.command(t, append(flags, "gemma")...), 0, `no model is called "gemma"`)
	wantFailure(t, "no server answers", "run", "--url", "127.0.0.1:"+unusedPort(t), "Hello")
}

func TestRunTakesTheLastModelAndLeavesItSo(t *testing.T) {
	state := t.TempDir()
	s := serve(t, "--state-dir", state, "--model", fixture)
	finishes(t, s.command(t, "stop"), 0, "")
	finishes(t, s.command(t, "run", "--state-dir", state, "--max-tokens", "1", renamedFixture(t), "Hello"), 0, "")
	user := inTerminal(t, s.command(t, "run", "--state-dir", state))
	user.press("", "Chatting with qwen4exp-tiny")
}

func TestRunShowsPictures(t *testing.T) {
	const visionDir = "../testdata/qwen4exp-vision/"
	const tower = visionDir + "mmproj-qwen4exp-tiny-BF16.gguf"
	path := writeFile(t, filepath.Join(t.TempDir(), "my shot.png"), must(os.ReadFile(visionDir+"exact.png")))
	s := serve(t, "--model", fixture, "--mmproj", tower)
	flags := []string{"run", "--temperature", "0", "--no-think", "--max-tokens", "12"}
	ask := func(args ...string) string {
		cmd := s.command(t, slices.Concat(flags, args, []string{"What is this?"})...)
		return finishes(t, cmd, 0, "").stdout.String()
	}
	served := ask("--image", path)
	withPicture := s.served(t)[0].Prompt
	local := ask("--local", "--mmproj", tower, "--image", path, fixture)
	if other := ask("--image", visionDir+"other.png"); local != served || other == served {
		t.Errorf("the server answered %q and run itself %q, and to another picture %q", served, local, other)
	}

	user := inTerminal(t, s.command(t, flags...))
	for _, keys := range []string{
		"'" + path + "' What is this?\r",
		"What is this? " + strings.ReplaceAll(path, " ", `\ `) + "\r",
		"/image " + path + "\rWhat is this?\r",
	} {
		user.press("", editing)
		user.press("/clear\r"+keys, "(attached my shot.png)")
		user.press("", "cut off")
	}
	user.press("/exit\r", "")
	user.wait()
	for _, request := range s.served(t)[2:] {
		if request.Prompt != withPicture {
			t.Errorf("a prompt of the chat has %d tokens, want %d", request.Prompt, withPicture)
		}
	}

	cut := writeFile(t, filepath.Join(t.TempDir(), "cut.png"), must(os.ReadFile(path))[:99])
	wantFailure(t, "cut.png: it", "run", "--port", s.port(), "--image", cut, "What is this?")
}

func TestVersion(t *testing.T) {
	p := launch(t, strata(t, "version"))
	if code := p.wait(); code != 0 || !strings.HasPrefix(p.stdout.String(), "strata ") {
		t.Errorf("got status %d", code)
	}
}
