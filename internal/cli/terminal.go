package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

func chatInTerminal(ctx context.Context, d *dialogue, interrupts *interrupts) error {
	fmt.Fprintf(os.Stderr, "Chatting with %s.\nCtrl-C stops an answer, /clear starts afresh, Ctrl-D leaves.\n",
		d.model.Name)
	editor := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{&keys{in: bufio.NewReader(os.Stdin)}, os.Stderr}, "> ")
	for {
		fmt.Fprintln(os.Stderr)
		line, err := readLine(ctx, editor)
		if err != nil {
			fmt.Fprintln(os.Stderr)
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
		switch strings.TrimSpace(line) {
		case "":
		case "/clear":
			d.history = nil
		default:
			err := interrupts.during(ctx, func(ctx context.Context) error { return d.ask(ctx, line) })
			if err != nil && !errors.Is(err, context.Canceled) {
				report(err)
			}
		}
	}
}

// readLine puts the terminal in raw mode only while a line is edited, so that during an answer Ctrl-C is a signal.
func readLine(ctx context.Context, editor *term.Terminal) (string, error) {
	before, err := term.MakeRaw(int(os.Stdin.Fd()))
	if err != nil {
		return "", fmt.Errorf("reading from the terminal: %w", err)
	}
	defer term.Restore(int(os.Stdin.Fd()), before) //nolint:errcheck // nothing more could be done
	if width, height, err := term.GetSize(int(os.Stderr.Fd())); err == nil && width > 0 {
		_ = editor.SetSize(width, height)
	}
	if enableEscapes(os.Stderr) {
		editor.SetBracketedPasteMode(true)
		defer editor.SetBracketedPasteMode(false)
	}

	type result struct {
		line string
		err  error
	}
	read := make(chan result, 1)
	go func() {
		line, err := editor.ReadLine()
		if errors.Is(err, term.ErrPasteIndicator) {
			err = nil
		}
		read <- result{strings.ReplaceAll(line, pastedNewline, "\n"), err}
	}()
	select {
	case r := <-read:
		return r.line, r.err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

const (
	pasteStart, pasteEnd = "\x1b[200~", "\x1b[201~"
	// pastedNewline stands for a line break in the editor, which has only one line.
	pastedNewline = "␤"
	// eraseLine is Ctrl-E, then Ctrl-U.
	eraseLine = "\x05\x15"
	ctrlC     = 3
)

// keys adapts input for the editor, which would otherwise exit on Ctrl-C and send each line of a paste by itself.
type keys struct {
	in      *bufio.Reader
	pending bytes.Buffer
	recent  string // the last few bytes of input
	pasting bool
}

func (k *keys) Read(p []byte) (int, error) {
	for k.pending.Len() == 0 || k.in.Buffered() > 0 {
		c, err := k.in.ReadByte()
		if err != nil {
			return 0, err
		}
		k.translate(c)
	}
	return k.pending.Read(p)
}

func (k *keys) translate(c byte) {
	k.recent = k.recent[max(0, len(k.recent)+1-len(pasteStart)):] + string([]byte{c})
	k.pasting = k.recent == pasteStart || k.pasting && k.recent != pasteEnd
	switch {
	case k.pasting && strings.HasSuffix(k.recent, "\r\n"):
	case k.pasting && (c == '\r' || c == '\n'):
		k.pending.WriteString(pastedNewline)
	case c == ctrlC:
		k.pending.WriteString(eraseLine)
	default:
		k.pending.WriteByte(c)
	}
}
