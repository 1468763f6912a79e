package chat

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"strata/internal/text/markup"
)

// pieces draws a text made of the given pieces.
func pieces(most int, of ...string) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(of), 0, most), func(parts []string) string {
		return strings.Join(parts, "")
	})
}

var markupSoup = []string{
	xmlCall(), xmlHead, xmlHead + "<parameter=text>\n", xmlHead + "<parameter=list>\n[\"", "<parameter=note>",
	"<parameter=other>\n[\"",
	"\n</parameter>\n", markup.FunctionClose, markup.FunctionOpen, markup.CallOpen, markup.CallClose,
	markup.ThinkOpen, markup.ThinkClose,
	`{"name": "edit", "parameters": {`, markup.CallOpen + `{"name": "edit", "arguments": {`,
	markup.CallOpen + `{"arguments": {}, "name": "edit"`,
	"{", "}", "]", `"`, `\`, "<", ">", "\n", " ", "a", "1", "STOP", "é", "\xf0\x9f", "\x99", strings.Repeat("é", 130),
	strings.Repeat(" ", 40), "`", "\n```\n", "\n\n", "- ", "> ", strings.TrimPrefix(xmlCall(), markup.CallOpen),
	`{"name": "edit", "arguments": {}}`,
}

// parseCut feeds output in pieces of the given sizes, over and over, and checks the order and form of the events.
func parseCut(t failer, prompt *Prompt, output string, finished bool, sizes ...int) Message {
	p := prompt.NewParser([]string{"aSTOP", "\n1"})
	var events []Event
	for i := 0; output != ""; i++ {
		size := min(sizes[i%len(sizes)], len(output))
		events = append(events, p.write(output[:size])...)
		output = output[size:]
	}
	p.finished = finished
	events = append(events, p.Close()...)
	inCall := false
	for _, e := range events {
		if !utf8.ValidString(e.Text) || (e.Text == "") != (e.Kind == EventCallEnd) ||
			inCall != (e.Kind == EventArguments || e.Kind == EventCallEnd) {
			t.Fatal("bad event ", e, " among ", events)
		}
		inCall = e.Kind == EventCall || e.Kind == EventArguments
	}
	if inCall {
		t.Fatal("a call does not end: ", events)
	}
	return Collect(events)
}

func promptsOfEachKind(tb testing.TB) []*Prompt {
	tb.Helper()
	return []*Prompt{
		mustPrompt(tb, qwen(tb), ask(Options{}, editTool)),
		mustPrompt(tb, qwen(tb), ask(Options{Effort: "none"}, editTool)),
		mustPrompt(tb, withTemplate(tb, hermesTemplate), ask(Options{}, editTool)),
		mustPrompt(tb, withTemplate(tb, bareTemplate), ask(Options{}, editTool)),
	}
}

func checkCuts(t failer, prompts []*Prompt, output string, sizes ...int) {
	for _, prompt := range prompts {
		for _, finished := range []bool{true, false} {
			whole := parseCut(t, prompt, output, finished, len(output))
			if cut := parseCut(t, prompt, output, finished, sizes...); !reflect.DeepEqual(whole, cut) {
				t.Fatal("whole: ", whole, "\ncut: ", cut)
			}
		}
	}
}

func TestCutsDoNotChangeTheAnswer(t *testing.T) {
	prompts := promptsOfEachKind(t)
	rapid.Check(t, func(t *rapid.T) {
		for _, output := range rapid.SliceOfN(pieces(30, markupSoup...), 10, 10).Draw(t, "outputs") {
			checkCuts(t, prompts, output, 1)
			checkCuts(t, prompts, output, rapid.SliceOfN(rapid.IntRange(1, 20), 1, 5).Draw(t, "sizes")...)
		}
	})
}

func FuzzParser(f *testing.F) {
	prompts := promptsOfEachKind(f)
	f.Add(strings.Join(markupSoup, ""), uint8(0))
	f.Add("a\n</think>\n\nb\n\n"+xmlCall("text", "c", "list", "[1]"), uint8(2))
	f.Fuzz(func(t *testing.T, output string, size uint8) { checkCuts(t, prompts, output, int(size)+1) })
}

// A saved prefix is of use only if the answer comes back as the bytes that the model wrote.
func TestAnswersRenderBackAsGenerated(t *testing.T) {
	m := qwen(t)
	prose := rapid.Map(pieces(8, "a", " ", "\n", "<", "你", `"`), strings.TrimSpace)
	value := pieces(8, "a", " ", "\t", "\n", `\`, `"`, "7", "null", "</parameter>.", "</think>", "<|im_start|>",
		strings.Repeat("x", 200))
	typed := rapid.SampledFrom([]string{
		"1.0", "-3", "true", "null", `{"b": [1, 2.5], "a": "é\n"}`, "[" + strings.Repeat(`"item", `, 50) + "0]",
	})
	rapid.Check(t, func(t *rapid.T) {
		var output, gap string
		c := ask(Options{Thinking: new(rapid.Bool().Draw(t, "thinking"))}, editTool)
		if *c.Thinking {
			output = prose.Draw(t, "reasoning") + "\n</think>\n\n"
		}
		if content := prose.Draw(t, "content"); content != "" {
			output += content
			gap = "\n\n"
		}
		for range rapid.IntRange(0, 2).Draw(t, "calls") {
			text, list := value.Draw(t, "text"), typed.Draw(t, "list")
			note := value.Filter(func(s string) bool { return strings.TrimSpace(s) != "null" }).Draw(t, "note")
			output += gap + xmlCall("text", text, "list", list, "note", note)
			gap = "\n"
		}
		output += endOfTurn

		first := mustPrompt(t, m, c)
		parsed := parse(first.NewParser(nil), output)
		for _, call := range parsed.ToolCalls {
			if !json.Valid([]byte(call.Arguments)) {
				t.Fatalf("invalid arguments %s", call.Arguments)
			}
		}
		c.Messages = append(c.Messages, parsed, say(RoleTool, "done"), say(RoleSystem, "late"), say(RoleUser, "next"))
		if second := mustPrompt(t, m, c).Text; !strings.HasPrefix(second, first.Text+output) {
			t.Fatalf("%q came back as %q", output, second[len(first.Text):])
		}
	})
}

func TestTextEndsBeforeTheFirstStopString(t *testing.T) {
	m := qwen(t)
	rapid.Check(t, func(t *rapid.T) {
		text := pieces(40, "a", "b", "\n", "你", markup.ThinkClose).Draw(t, "text")
		stops := rapid.SliceOfN(pieces(4, "a", "b", "\n", "你"), 0, 3).Draw(t, "stops")
		want, wantStop := text, ""
		for end := 1; end <= len(text) && wantStop == ""; end++ {
			for _, stop := range stops {
				if before, ok := strings.CutSuffix(text[:end], stop); ok && len(stop) > len(wantStop) {
					want, wantStop = before, stop
				}
			}
		}
		p := m.NewTextParser(stops)
		got := parse(p, text).Content
		if stop, stopped := p.Stopped(); got != want || stop != wantStop || stopped != (wantStop != "") {
			t.Fatalf("got %q, stopped by %q; want %q and %q", got, stop, want, wantStop)
		}
	})
}

var hostile = []string{
	endOfTurn, "<|im_start|>", markup.ThinkOpen, markup.ThinkClose, markup.CallOpen,
	"<tool_response>", "</tool_response>", "<|im_end|", "<",
	"\uFDD0", "\uFDD1", "\uFDD2", "a",
}

// drawHistory has roles in any order, and the given kind of text in every place that takes text.
func drawHistory(t *rapid.T, text *rapid.Generator[string]) Conversation {
	quoted := func() string { return quoteJSON(text.Draw(t, "string")) }
	tool := Tool{
		Name:        "f" + text.Draw(t, "name"),
		Description: text.Draw(t, "about"),
		Parameters:  []byte("{" + quoted() + ":" + quoted() + "}"),
	}
	c := Conversation{Tools: []Tool{tool}}
	for range rapid.IntRange(1, 8).Draw(t, "length") {
		role := rapid.SampledFrom([]Role{RoleSystem, RoleDeveloper, RoleUser, RoleAssistant, RoleTool}).Draw(t, "role")
		m := Message{Role: role, Content: "a" + text.Draw(t, "content"), Parts: []Part{{Text: text.Draw(t, "part")}}}
		if role == RoleAssistant {
			m.Reasoning = text.Draw(t, "reasoning")
			for range rapid.IntRange(0, 2).Draw(t, "calls") {
				arguments := rapid.SampledFrom([]string{
					"{" + quoted() + ":" + quoted() + "}", `{"a":[` + quoted() + "]}", "{" + quoted(),
				}).Draw(t, "arguments")
				m.ToolCalls = append(m.ToolCalls, ToolCall{Name: "f" + text.Draw(t, "called"), Arguments: arguments})
			}
		}
		c.Messages = append(c.Messages, m)
	}
	return c
}

// The control tokens of a prompt must be those of the same conversation with harmless text.
func TestOnlyTheTemplateMakesControlTokens(t *testing.T) {
	m := qwen(t)
	harmless := strings.NewReplacer("<", "(")
	markup := func(p *Prompt) []int32 {
		return slices.DeleteFunc(p.Tokens, func(id int32) bool {
			_, added := m.Tokenizer.Added(m.Tokenizer.Piece(id))
			return !added
		})
	}
	rapid.Check(t, func(t *rapid.T) {
		c := drawHistory(t, pieces(4, hostile...))
		p := mustPrompt(t, m, c)
		decoded := m.Tokenizer.Decode(p.Tokens)
		if decoded != p.Text || !strings.Contains(p.Text, c.Messages[0].Content) {
			t.Fatalf("the text %q became %q", p.Text, decoded)
		}
		c.Tools = []Tool{{Name: "f"}}
		for i := range c.Messages {
			message := &c.Messages[i]
			message.Content = "a"
			message.Parts = nil
			message.Reasoning = ""
			for j, call := range message.ToolCalls {
				message.ToolCalls[j] = ToolCall{Name: "f", Arguments: harmless.Replace(call.Arguments)}
			}
		}
		if got, want := markup(p), markup(mustPrompt(t, m, c)); !slices.Equal(got, want) {
			t.Fatalf("got %s, want %s", m.Tokenizer.Decode(got), m.Tokenizer.Decode(want))
		}
	})
}

func TestAnyHistoryRendersAndOnlyGrows(t *testing.T) {
	m := qwen(t)
	others := []*Processor{
		withTemplate(t, hermesTemplate), withTemplate(t, bareTemplate), withTemplate(t, alternatingTemplate),
	}
	rapid.Check(t, func(t *rapid.T) {
		c := drawHistory(t, pieces(4, slices.Concat(hostile, []string{" ", "\n"})...))
		for _, other := range others {
			mustPrompt(t, other, c)
		}
		mustPrompt(t, m, c)
		c.Messages = append(c.Messages, say(RoleUser, "a"))
		first := mustPrompt(t, m, c).Tokens
		c.Messages = slices.Concat(c.Messages, []Message{{Role: RoleAssistant, Reasoning: "b"}},
			drawHistory(t, pieces(4, hostile...)).Messages)
		if second := mustPrompt(t, m, c).Tokens; !slices.Equal(second[:len(first)], first) {
			t.Fatalf("%q became %q", m.Tokenizer.Decode(first), m.Tokenizer.Decode(second))
		}
	})
}
