package chat

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestTextEndsBeforeAStopStringWithAControlToken(t *testing.T) {
	const control = "<|im_start|>"
	m := qwen(t)
	rapid.Check(t, func(t *rapid.T) {
		text := pieces(20, "a", "ab", "\n", "你", control).Draw(t, "text")
		around := pieces(2, "a", "b", "\n", "你", control)
		stops := Stops{
			Strings:     []string{around.Draw(t, "before") + control + around.Draw(t, "after")},
			ShowControl: rapid.Bool().Draw(t, "shown"),
		}
		want, _, found := strings.Cut(text, stops.Strings[0])
		if !stops.ShowControl {
			want = strings.ReplaceAll(want, control, "")
		}

		r := NewReader(m.NewTextParser(stops.Strings), stops)
		var events []Event
		for _, id := range m.Tokenizer.Encode(text) {
			events = append(events, r.Token(id)...)
		}
		got := Collect(append(events, r.Close()...)).Content
		if _, stopped := r.Stopped(); got != want || stopped != found {
			t.Fatalf("got %q and stopped = %v, want %q", got, stopped, want)
		}
	})
}
