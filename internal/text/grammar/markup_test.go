package grammar_test

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"strata/internal/text/grammar"
	"strata/internal/text/markup"
)

// These tests hold the mask and the answer's parser to one reading of what a model writes.

var shell = []grammar.Tool{{Name: "sh", Schema: []byte(
	`{"properties":{"cmd":{"type":"string"}},"required":["cmd"],"additionalProperties":false}`)}}

// spell writes out the capitals in a text: BODY is a call without its tags, and WRONG one that does not fit its tool.
func (r *rig) spell(text string) string {
	body, wrong := "<function=sh>\n<parameter=cmd>\nls\n</parameter>\n</function>", "<function=sh>\n<parameter=¦x>"
	if r.format != markup.XML {
		body, wrong = `{"name": "sh", "arguments": {"cmd": "ls"}}`, `{"name": "sh", "arguments": {"¦x": 1}}`
	}
	call := "<tool_call>\n" + body + "\n</tool_call>"
	return strings.NewReplacer("CALL", call, "BODY", body, "WRONG", wrong).Replace(text)
}

// prefixed puts a prefix before each line.
func prefixed(prefix, text string) string {
	return prefix + strings.ReplaceAll(text, "\n", "\n"+prefix)
}

// accepts is expect without the masks, and so far quicker. TestMaskAndParserAgree holds the masks to it.
func (r *rig) accepts(t *testing.T, spec grammar.Spec, text string) {
	t.Helper()
	good, bad, refused := strings.Cut(text, "¦")
	m, rng := r.start(t, spec), rand.New(rand.NewPCG(1, 8))
	isRefused := func(id int32) bool { return m.Accept(id) != nil }
	if slices.ContainsFunc(r.cut(rng, good), isRefused) {
		t.Errorf("%q is refused", good)
	} else if refused && !slices.ContainsFunc(r.cut(rng, bad), isRefused) {
		t.Errorf("%q is allowed", text)
	}
}

// reads checks that the mask lets an answer through and what the parser makes of it, under many cuts into tokens.
func (r *rig) reads(t *testing.T, text, content string, calls int) {
	t.Helper()
	r.accepts(t, grammar.Spec{Tools: shell}, text+endOfTurn)
	prompt := promptFor(t, r.model, grammar.Spec{Tools: shell})
	for seed := range uint64(4) {
		got := parse(prompt, r.cut(rand.New(rand.NewPCG(seed, 8)), text+endOfTurn))
		if got.Content != content || len(got.ToolCalls) != calls {
			t.Fatalf("%q\nis read as %+v\nwant %q and %d calls", text, got, content, calls)
		}
		for _, call := range got.ToolCalls {
			if call.Name != "sh" || !sameJSON(call.Arguments, object{"cmd": "ls"}) {
				t.Fatalf("%q has the call %+v", text, call)
			}
		}
	}
}

func TestQuotedMarkupIsText(t *testing.T) {
	for _, r := range rigs() {
		for _, shown := range []string{"CALL", "BODY\n</tool_call>", "<tool_call>", "<tool_call>\nanything"} {
			shown = r.spell(shown)
			for _, text := range []string{
				"```\n" + shown + "\n```\nI have not run it.",
				"Like this:\n~~~~ xml\n~~~\n```\n" + shown + "\n~~~~",
				"````md\n```\n\n" + shown + "\n```\n````",
				"```\r\n" + shown + "\r\n```\r\n",
				"1. So:\n\n" + prefixed("   ", "```\n"+shown+"\n```"),
				"- a\n  - ```\n" + prefixed("    ", shown+"\n```"),
				"1. So:\n   ```\n" + shown + "\n   ```",
				prefixed("> ", "```\n"+shown+"\n```"),
				"So:\n\n" + prefixed("    ", shown), prefixed("\t", shown), "# So\n" + prefixed("    ", shown),
				"It looks for `" + shown + "` and then a name.",
				"So: `` ` " + shown + " ``.",
				"So: ```xml\n" + shown + "\n```",
				"So:\n" + prefixed("    ", "```\n"+shown+"\n```"),
			} {
				r.reads(t, text, text, 0)
			}
			r.reads(t, "```\n"+shown, "```\n"+shown, 0)
		}
		r.expect(t, grammar.Spec{Tools: shell, Choice: grammar.ChoiceNone}, "`<tool_call>`"+endOfTurn)
		r.expect(t, grammar.Spec{Tools: shell, Choice: grammar.ChoiceRequired}, "¦`", "¦    ")
		r.expect(t, grammar.Spec{Tools: shell, Begun: "So:\n```\n"}, "<tool_call>?"+endOfTurn)
	}
}

func TestCallsAfterCodeAreCalls(t *testing.T) {
	for _, r := range rigs() {
		for _, before := range []string{
			"```sh\nls\n```", "~~~\n```\n~~~~", "- ```\n  ls\n  ```", "> ```\n> ls\n", "    ls", "Run `ls`.",
			"```ls``` it is.", "So: ```sh\nls\n```", "A \\` is escaped.", r.spell("```\nCALL\n```"), r.spell("`CALL`"),
			"A stray ` here.", "A stray ` here.\n", "Two `` and `one`.", "# A stray `", "`",
		} {
			content := strings.TrimRight(before, "\n")
			r.reads(t, before+r.spell("\nCALL"), content, 1)
			r.reads(t, before+r.spell("\nCALL\nCALL\n\n`ls`"), content+"\n\n`ls`", 2)
			r.accepts(t, grammar.Spec{Tools: shell}, before+r.spell("\n<tool_call>\nWRONG"))
			r.accepts(t, grammar.Spec{Tools: shell, SingleCall: true}, before+r.spell("\nCALL¦\nCALL"))
		}
		r.reads(t, r.spell("A stray ` here: CALL"), "A stray ` here: ", 1)
	}
}

func TestACallMayLackItsOpeningTag(t *testing.T) {
	for _, r := range rigs()[:markup.Bare] {
		r.reads(t, r.spell("Let me look.\nBODY\n</tool_call>"), "Let me look.", 1)
		r.reads(t, r.spell("BODY</tool_call>\nCALL\nBODY\n</tool_call>"), "", 3)
		r.reads(t, r.spell("A stray `\nBODY\n</tool_call>"), "A stray `", 1)
		r.reads(t, r.spell("BODY\nCALL"), r.spell("BODY"), 1)
		r.accepts(t, grammar.Spec{Tools: shell}, r.spell("Let me look.\nWRONG"))
		r.accepts(t, grammar.Spec{Tools: shell, SingleCall: true}, r.spell("BODY\n</tool_call>¦ More."))
		for _, text := range []string{
			r.spell("BODY"), r.spell("BODY is how it looks."), "<function=sh> begins it, or {\"name\": \"sh\"}.",
			strings.ReplaceAll(r.spell("BODY\n</tool_call>"), "sh", "other"), "<function=s",
		} {
			r.reads(t, text, text, 0)
		}
	}
}

func TestACutCallLeavesNoMarkup(t *testing.T) {
	for _, r := range rigs() {
		prompt := promptFor(t, r.model, grammar.Spec{Tools: shell})
		answers := [][2]string{{"So.\n", "CALL\nCALL"}, {"A stray `\n", "CALL"}, {"So.\n", "BODY\n</tool_call>"}}
		if r.format == markup.Bare {
			answers[2] = [2]string{"", "BODY"}
		}
		for _, answer := range answers {
			calls := r.spell(answer[1])
			for length := range len(calls) + 1 {
				text := answer[0] + calls[:length]
				got := parse(prompt, r.cut(rand.New(rand.NewPCG(uint64(length), 9)), text))
				if strings.TrimSpace(got.Content) != strings.TrimSpace(answer[0]) {
					t.Fatalf("%q leaves %q", text, got.Content)
				}
			}
		}
	}
}

func TestReasoningMayQuoteItsClosingTag(t *testing.T) {
	r := xmlRig()
	spec := grammar.Spec{Tools: shell, Reasoning: grammar.Reasoning{Start: grammar.ReasoningOpen}}
	for _, c := range []struct {
		reasoning string
		asToken   bool // how the tag after it is written
	}{
		{"It ends at `</think>`, so I go on.", false},
		{"So:\n```\n</think>\n```\nMore.", false},
		{"So:\n\n    </think>\n\nMore.", false},
		{"A stray ` here.", false},
		{"A stray ` here.", true},
		{"```\nAn open fence.", true},
		{r.spell("```\nCALL\n```"), true},
	} {
		answer := r.bytes(c.reasoning + "\n</think>")
		if c.asToken {
			answer = append(r.bytes(c.reasoning+"\n"), r.ids["</think>"])
		}
		m := r.start(t, spec)
		for _, id := range answer {
			if m.Allows(r.ids[endOfTurn]) || m.Accept(id) != nil {
				t.Fatalf("the mask ends %q early", c.reasoning)
			}
		}
		if m.Allows(r.ids[endOfTurn]) || !r.takes(t, rand.New(rand.NewPCG(1, 1)), m, "\n\nDone."+endOfTurn) {
			t.Errorf("after %q, an answer must follow", c.reasoning)
		}
		got := parse(promptFor(t, r.model, spec), slices.Concat(answer, r.bytes("\n\nDone.")))
		if got.Reasoning != c.reasoning || got.Content != "Done." {
			t.Errorf("%q is read as %+v", c.reasoning, got)
		}
	}
}

// bytes spells a text with one token for each byte.
func (r *rig) bytes(text string) (ids []int32) {
	for i := range len(text) {
		ids = append(ids, r.ids[text[i:i+1]])
	}
	return ids
}

var markdownSoup = []string{
	"CALL", "CALL", "BODY", "BODY\n</tool_call>", "WRONG", "<tool_call>", "</tool_call>", "</think>",
	"\n", "\n", "\n\n",
	"`", "``", "```", "\n```\n", "\n~~~\n", "    ", "\t", "> ", "- ", "1. ", "# ", `\`, "a", " ", "<", "{", "é",
}

// checkAgreement has a model try to write a text, and keeps the tokens that the mask allows. If the turn may end there,
// it checks the parser's reading against the mask's, and returns the number of calls.
func (r *rig) checkAgreement(t *testing.T, rng *rand.Rand, spec grammar.Spec, text string) int {
	t.Helper()
	prompt := promptFor(t, r.model, spec)
	m := r.start(t, spec)
	var answer, respelled []int32
	for _, id := range append(r.cut(rng, strings.ReplaceAll(text, endOfTurn, "")), r.ids[endOfTurn]) {
		unmasked := slices.Contains(r.allowed(m), id)
		if accepted := m.Accept(id) == nil; accepted != unmasked {
			t.Fatalf("after %q, token %d is unmasked: %v", r.model.Tokenizer.Decode(answer), id, unmasked)
		}
		if !unmasked {
			continue
		}
		answer = append(answer, id)
		if id == r.ids["</think>"] || r.model.Tokenizer.IsControl(id) {
			respelled = append(respelled, id)
		} else {
			respelled = append(respelled, r.bytes(r.model.Tokenizer.Piece(id))...)
		}
	}
	if !slices.Contains(answer, r.ids[endOfTurn]) {
		return 0
	}
	text = r.model.Tokenizer.Decode(answer)
	got := parse(prompt, answer)
	if other := parse(prompt, respelled); !reflect.DeepEqual(got, other) {
		t.Fatalf("%q is read as %+v, or byte by byte as %+v", text, got, other)
	}
	for _, call := range got.ToolCalls {
		i := slices.IndexFunc(spec.Tools, func(tool grammar.Tool) bool { return tool.Name == call.Name })
		if i < 0 || validator(t, spec.Tools[i].Schema)(call.Arguments) != nil {
			t.Fatalf("%q has the call %+v", text, call)
		}
	}
	if prompt.InReasoning && len(got.ToolCalls) == 0 && strings.Trim(got.Content, markup.Whitespace) == "" {
		t.Fatalf("%q has no answer: %+v", text, got)
	}
	return len(got.ToolCalls)
}

func TestMaskAndParserAgree(t *testing.T) {
	t.Parallel()
	calls := 0
	for seed := range uint64(300) {
		r, rng := rigs()[seed%3], rand.New(rand.NewPCG(seed, 10))
		var text strings.Builder
		for range rng.IntN(12) {
			text.WriteString(pick(rng, markdownSoup...))
		}
		spec := grammar.Spec{Tools: shell}
		if seed%4 == 0 {
			spec.Reasoning.Start = grammar.ReasoningOpen
			text.WriteString("\n</think>" + pick(rng, "", "", "CALL", "`CALL`"))
		}
		calls += r.checkAgreement(t, rng, spec, r.spell(text.String()))
	}
	if calls < 80 {
		t.Errorf("%d calls are too few to tell", calls)
	}
}
