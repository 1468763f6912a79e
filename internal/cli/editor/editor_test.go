package editor

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func readAll(t *testing.T, in io.Reader, screen io.Writer) (messages []string) {
	t.Helper()
	e := New(in, screen, func() (int, int) { return 20, 5 })
	for {
		message, err := e.Read(t.Context())
		if errors.Is(err, io.EOF) {
			return messages
		}
		if err != nil {
			t.Fatal(err)
		}
		messages = append(messages, message)
	}
}

func TestKeys(t *testing.T) {
	const up, down, left = "\x1b[A", "\x1b[B", "\x1b[D"
	long := strings.Repeat("word ", 12)
	for typed, want := range map[string][]string{
		"one\x1b\rtwo\r":                          {"one\ntwo"},
		"one\\\rtwo\r":                            {"one\ntwo"},
		"\"\"\"\rone\r\rtwo\r\"\"\"\r":            {"one\n\ntwo"},
		"b\x1b[Ha\x1b[Fc\r":                       {"abc"},
		"b\x1b[1~a\x1b[4~c\r":                     {"abc"},
		"b\x1bOHa\x1bOFc\r":                       {"abc"},
		"b\x01a\x05c\r":                           {"abc"},
		"你好吗\x7f" + left + "x\r":                  {"你x好"},
		"a👩\u200d💻👍🏽🇨🇳\x7f\x7f\x7fb\r":            {"ab"},
		"ab" + left + left + "\x1b[3~\r":          {"b"},
		"ab cd\x17e\r":                            {"ab e"},
		"mistake" + left + "\x03right\r":          {"right"},
		"ab" + left + "\x04\r\x04never\r":         {"a"},
		"a\nb\r":                                  {"a", "b"},
		"a\xffb\x1b[15~\r":                        {"ab"},
		"a\rb\r" + up + up + "!\r":                {"a", "b", "a!"},
		"a\rdraft" + up + down + "\r":             {"a", "draft"},
		"a\rb\x1b\rc" + up + "!\r":                {"a", "b!\nc"},
		long + "\x1b[Ha\r":                        {"a" + long},
		"(\x1b[200~a\r\n\tb\rc\x03\n\x1b[201~)\r": {"(a\n\tb\nc\n)"},
	} {
		for _, in := range []io.Reader{strings.NewReader(typed), iotest.OneByteReader(strings.NewReader(typed))} {
			if got := readAll(t, in, io.Discard); !slices.Equal(got, want) {
				t.Errorf("%q: got %q, want %q", typed, got, want)
			}
		}
	}
}

func TestAPasteIsWholeOrRefused(t *testing.T) {
	paste := func(lines int) string { return "\x1b[200~" + strings.Repeat("x\r", lines-1) + "x\x1b[201~\r" }
	var screen strings.Builder
	got := readAll(t, strings.NewReader(paste(300)+"kept"+paste(maxLines+1)), &screen)
	if !slices.Equal(got, []string{strings.Repeat("x\n", 299) + "x", "kept"}) ||
		!strings.Contains(screen.String(), "10001 lines") {
		t.Errorf("got %q", got)
	}
}
