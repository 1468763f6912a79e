package editor

import (
	"bytes"
	"context"
	"io"
	"time"
	"unicode"
	"unicode/utf8"

	tea "charm.land/bubbletea/v2"
	uv "github.com/charmbracelet/ultraviolet"
	"github.com/charmbracelet/x/ansi"
)

// escapeWait tells the Esc key from the start of a sequence whose rest is on its way.
const escapeWait = 100 * time.Millisecond

// keys turns a terminal's bytes into keys and pastes. It reads only when asked to, and keeps what follows a key, so
// that nothing that is typed ahead is lost between two messages.
type keys struct {
	in      io.Reader
	decoder uv.EventDecoder
	pending []byte
	reading chan chunk // of a read that has yet to return
}

type chunk struct {
	data []byte
	err  error
}

// next returns a tea.KeyPressMsg, a tea.PasteMsg for any text, or nil for what means nothing here.
func (k *keys) next(ctx context.Context) (tea.Msg, error) {
	for !utf8.FullRune(k.pending) {
		if _, err := k.fill(ctx, nil); err != nil {
			return nil, err
		}
	}
	if text := k.text(); text != "" {
		return tea.PasteMsg{Content: text}, nil
	}
	for k.mayContinue() {
		arrived, err := k.fill(ctx, time.After(escapeWait))
		if err != nil {
			return nil, err
		}
		if !arrived {
			break
		}
	}
	n, event := k.decoder.Decode(k.pending)
	k.pending = k.pending[max(n, 1):]
	switch event := event.(type) {
	case uv.KeyPressEvent:
		return tea.KeyPressMsg(event), nil
	case uv.PasteStartEvent:
		return k.paste(ctx)
	}
	return nil, nil
}

// text takes the characters at the front all at once, which is quicker where a paste arrives as keys.
func (k *keys) text() string {
	end := bytes.IndexFunc(k.pending, func(r rune) bool { return r == utf8.RuneError || unicode.IsControl(r) })
	if end < 0 {
		end = len(k.pending)
	}
	text := string(k.pending[:end])
	k.pending = k.pending[end:]
	return text
}

// mayContinue reports whether the pending bytes could be the beginning of an escape sequence.
func (k *keys) mayContinue() bool {
	n, event := k.decoder.Decode(k.pending)
	_, unknown := event.(uv.UnknownEvent)
	opening := string(k.pending[:min(len(k.pending), 3)])
	return k.pending[0] == ansi.ESC && n == len(k.pending) &&
		(unknown || opening == "\x1b" || opening == "\x1b[" || opening == "\x1bO")
}

func (k *keys) paste(ctx context.Context) (tea.Msg, error) {
	end := []byte(ansi.BracketedPasteEnd)
	for searched := 0; ; {
		if i := bytes.Index(k.pending[searched:], end); i >= 0 {
			text := string(k.pending[:searched+i])
			k.pending = k.pending[searched+i+len(end):]
			return tea.PasteMsg{Content: text}, nil
		}
		searched = max(0, len(k.pending)-len(end))
		if _, err := k.fill(ctx, nil); err != nil {
			return nil, err
		}
	}
}

// fill waits for more bytes, or for the time-out.
func (k *keys) fill(ctx context.Context, timeout <-chan time.Time) (arrived bool, err error) {
	if k.reading == nil {
		result := make(chan chunk, 1)
		k.reading = result
		go func() {
			data := make([]byte, 4096)
			n, err := k.in.Read(data)
			result <- chunk{data[:n], err}
		}()
	}
	select {
	case c := <-k.reading:
		k.reading = nil
		k.pending = append(k.pending, c.data...)
		return true, c.err
	case <-timeout:
		return false, nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}
