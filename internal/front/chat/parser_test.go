package chat

import (
	"reflect"
	"slices"
	"strings"
	"testing"
)

var editTool = Tool{Name: "edit", Parameters: []byte(`{
	"$defs": {"cell": {"properties": {"row": {"type": "integer"}}}, "loop": {"$ref": "#/$defs/loop"}},
	"type": "object",
	"properties": {
		"text": {"type": "string"}, "line": {"type": "integer"}, "all": {"type": "boolean"}, "list": {"type": "array"},
		"note": {"type": ["string", "null"]}, "old": {"type": "string", "nullable": true},
		"level": {"enum": ["1", "2"]}, "loop": {"$ref": "#/$defs/loop"},
		"cell": {"anyOf": [{"$ref": "#/$defs/cell"}, {"type": "null"}]}
	}}`)}

const endOfTurn = "<|im_end|>"

// feed returns the events of text's tokens.
func feed(p *Parser, text string) (events []Event) {
	for _, id := range p.tokenizer.Encode(text) {
		events = append(events, p.Token(id)...)
	}
	return events
}

func parse(p *Parser, output string) Message {
	return Collect(append(feed(p, output), p.Close()...))
}

func answer(reasoning, content string, arguments ...string) Message {
	m := Message{Role: RoleAssistant, Reasoning: reasoning, Content: content}
	for _, text := range arguments {
		m.ToolCalls = append(m.ToolCalls, ToolCall{Name: "edit", Arguments: text})
	}
	return m
}

const xmlHead = "<tool_call>\n<function=edit>\n"

// xmlCall takes keys and values by turns.
func xmlCall(parameters ...string) string {
	var text strings.Builder
	for pair := range slices.Chunk(parameters, 2) {
		text.WriteString("<parameter=" + pair[0] + ">\n" + pair[1] + "\n</parameter>\n")
	}
	return xmlHead + text.String() + "</function>\n</tool_call>"
}

func TestParser(t *testing.T) {
	m := qwen(t)
	thinking := mustPrompt(t, m, ask(Options{}, editTool))
	direct := mustPrompt(t, m, ask(Options{Effort: "none"}, editTool))
	noCalls := mustPrompt(t, m, ask(Options{Effort: "none", NoToolCalls: true}, editTool))
	required := mustPrompt(t, m, ask(Options{Effort: "none", MustCall: true}, editTool))
	begun := mustPrompt(t, m, Conversation{
		Messages: []Message{say(RoleUser, "Hi"), say(RoleAssistant, "```")},
		Tools:    []Tool{editTool}, Options: Options{Continue: ContinueIfAble},
	})
	hermes := mustPrompt(t, withTemplate(t, hermesTemplate), ask(Options{}, editTool))
	bare := mustPrompt(t, withTemplate(t, bareTemplate), ask(Options{}, editTool))
	const jsonHead = "<tool_call>\n" + `{"name": "edit", "arguments": `

	for _, c := range []struct {
		name   string
		prompt *Prompt
		output string
		want   Message
	}{
		{"reasoning", thinking, "a\n\nb\n</think>\n\n  c </think>\n", answer("a\n\nb", "  c </think>\n")},
		{"cut in reasoning", thinking, "a\n</thi", answer("a\n</thi", "")},
		{"own opening", hermes, "\n<think>\na\n</think>\n\nb", answer("a", "b")},
		{"no opening", hermes, " <thinker>", answer("", " <thinker>")},
		{"thinking off", direct, "<think>a", answer("", "<think>a")},
		{"control tokens", direct, "a<|im_start|>b" + endOfTurn, answer("", "ab")},
		{"broken characters", direct, "🙂\x80a\xe4\xbda\xf0\x9f", answer("", "🙂\ufffda\ufffda\ufffd")},
		{
			"two calls", thinking, "a\n</think>\n\nb\n\n" + xmlCall() + "\n" + xmlCall("line", "1") + "\n",
			answer("a", "b", `{}`, `{"line":1}`),
		},
		{"text after a call", direct, "a\n" + xmlCall() + "\nb", answer("", "a\nb", `{}`)},
		{"calls off", noCalls, xmlCall(), answer("", xmlCall())},

		{
			"call in reasoning", thinking, "a\n\n" + xmlCall("line", "1") + "\n" + xmlCall() + endOfTurn,
			answer("a", "", `{"line":1}`, `{}`),
		},
		{
			"call in closed reasoning", thinking, "a\n" + xmlCall() + "\nb\n</think>\n\n " + endOfTurn,
			answer("a\nb", "", `{}`),
		},
		{
			"call only thought of", thinking, "a\n" + xmlCall() + "\n</think>\n\nb" + endOfTurn,
			answer("a\n"+xmlCall(), "b"),
		},
		{
			"call thought of, then made", thinking, xmlCall() + "</think>" + xmlCall("line", "1") + endOfTurn,
			answer(xmlCall(), "", `{"line":1}`),
		},
		{"call in cut reasoning", thinking, xmlCall(), answer(xmlCall(), "")},
		{
			"half a call in reasoning", thinking, xmlHead + "<parameter=text>\nrm" + endOfTurn,
			answer(xmlHead+"<parameter=text>\nrm", ""),
		},
		{
			"unknown call in reasoning", thinking, "<tool_call><function=f></function></tool_call>" + endOfTurn,
			answer("<tool_call><function=f></function></tool_call>", ""),
		},

		{
			"every byte of a string", direct, xmlCall("text", "\t\"<|im_start|>\\\n"),
			answer("", "", `{"text":"\t\"<|im_start|>\\\n"}`),
		},
		{
			"quoted tags", direct, xmlCall("text", "</parameter>, </function>, </tool_call>"),
			answer("", "", `{"text":"</parameter>, </function>, </tool_call>"}`),
		},
		{
			"strings", direct, xmlCall("text", `{"row": 2}`, "level", "1", "note", "7"),
			answer("", "", `{"text":"{\"row\": 2}","level":"1","note":"7"}`),
		},
		{"nullable", direct, xmlCall("old", "null"), answer("", "", `{"old":null}`)},
		{
			"types", direct, xmlCall("cell", `{"row": 2}`, "all", "True", "note", "null"),
			answer("", "", `{"cell":{"row": 2},"all":true,"note":null}`),
		},
		{"no type", direct, xmlCall("other", "[1]", "loop", `"a"`), answer("", "", `{"other":[1],"loop":"\"a\""}`)},
		{"wrong type", direct, xmlCall("line", "one", "list", "[1,"), answer("", "", `{"line":"one","list":"[1,"}`)},

		{"not a call", direct, "Use\n<tool_call> tags", answer("", "Use\n<tool_call> tags")},
		{"cut in the name", direct, "<tool_call>\n<function=ed", answer("", "")},
		{"ended in the name", direct, "<tool_call>\n<function=ed" + endOfTurn, answer("", "<tool_call>\n<function=ed")},
		{"cut in a key", direct, "a\n" + xmlHead + "<parameter=te", answer("", "a", `{`)},
		{"cut in JSON, name last", hermes, `a<tool_call>{"arguments": {`, answer("", "a")},
		{"required", required, "```\n" + xmlCall(), answer("", "```", `{}`)},
		{"begun in a fence", begun, "\n" + xmlCall(), answer("", "\n"+xmlCall())},
		{"quoted in reasoning", thinking, "```\n" + xmlCall() + endOfTurn, answer("```\n"+xmlCall(), "")},
		{
			"cut in a value", direct, xmlHead + "<parameter=text>\nrm -rf /\n</par",
			answer("", "", `{"text":"rm -rf /\n</par`),
		},
		{"cut in a number", direct, xmlHead + "<parameter=line>\n12", answer("", "", `{"line":"12`)},
		{"cut after a value", direct, xmlHead + "<parameter=line>\n1\n</parameter>\n", answer("", "", `{"line":1`)},
		{
			"ended after a value", direct, xmlHead + "<parameter=line>\n1\n</parameter>" + endOfTurn,
			answer("", "", `{"line":1}`),
		},
		{
			"value not closed", direct, xmlHead + "<parameter=text>\na\n</function>\n</tool_call>",
			answer("", "", `{"text":"a"}`),
		},
		{
			"stray text", direct, xmlHead + "oh my\n<parameter=line>1</parameter></tool_call>",
			answer("", "oh my", `{"line":1}`),
		},

		{
			"JSON", hermes, "a\n" + jsonHead + `{"text": "}\"</tool_call>"}}` + "\n</tool_call>",
			answer("", "a", `{"text": "}\"</tool_call>"}`),
		},
		{
			"JSON, name last", hermes, `<tool_call>{"arguments": {"a": 1}, "name": "edit"}</tool_call>`,
			answer("", "", `{"a": 1}`),
		},
		{"JSON, no arguments", hermes, `<tool_call>{"name": "edit"}</tool_call>`, answer("", "", `{}`)},
		{"JSON in a string", hermes, jsonHead + `"{\"a\": 1}"}</tool_call>`, answer("", "", `{"a": 1}`)},
		{"JSON not closed", hermes, jsonHead + `{"a": [1</tool_call>b`, answer("", "b", `{"a": [1`)},
		{"JSON, no name", hermes, `<tool_call>{"a": 1}</tool_call>`, answer("", `<tool_call>{"a": 1}</tool_call>`)},
		{"bare", bare, `{"type": "function", "name": "edit", "parameters": {"a": 1}}`, answer("", "", `{"a": 1}`)},
		{
			"bare, not a tool", bare, `{"name": "Ann", "parameters": {}}`,
			answer("", `{"name": "Ann", "parameters": {}}`),
		},
	} {
		if got := parse(c.prompt.NewParser(nil), c.output); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s\n got %#v\nwant %#v", c.name, got, c.want)
		}
	}
}

func TestLongArgumentsAreStreamed(t *testing.T) {
	prompt := mustPrompt(t, qwen(t), ask(Options{Effort: "none"}, editTool))
	long := strings.Repeat("word ", 100)
	for output, want := range map[string]string{
		xmlHead + "<parameter=text>\nab":                    `{"text":"ab`,
		xmlHead + "<parameter=note>\n" + long:               `{"note":"` + long,
		xmlHead + "<parameter=list>\n[\"" + long:            `{"list":["` + long,
		`<tool_call>{"name": "edit", "arguments": {"a": "b`: `{"a": "b`,
	} {
		if got := Collect(feed(prompt.NewParser(nil), output)); !reflect.DeepEqual(got, answer("", "", want)) {
			t.Errorf("before its end, %q gives %#v", output, got)
		}
	}
}

func TestStopStringsApplyToTheAnswerOnly(t *testing.T) {
	m := qwen(t)
	p := mustPrompt(t, m, ask(Options{}, editTool)).NewParser([]string{"", "Total:"})
	got := parse(p, "Total:</think>Tot"+xmlCall("text", "Total:")+"al: Total: 3")
	stop, _ := p.Stopped()
	if stop != "Total:" || !reflect.DeepEqual(got, answer("Total:", "Total: ", `{"text":"Total:"}`)) {
		t.Errorf("got %#v, stopped by %q", got, stop)
	}
	if want := len(m.Tokenizer.Encode("Total:</think>")); p.ReasoningTokens() != want || p.Calls() != 1 {
		t.Errorf("%d reasoning tokens and %d calls, want %d and 1", p.ReasoningTokens(), p.Calls(), want)
	}
}
