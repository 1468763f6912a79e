package grammar_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"strata/internal/text/grammar"
	"strata/internal/text/markup"
)

var twoTools = []grammar.Tool{
	{Name: "read", Schema: []byte(
		`{"properties":{"path":{"type":"string"}},"required":["path"],"additionalProperties":false}`)},
	{Name: "read_all"},
}

const (
	readHead = "<tool_call>\n<function=read>\n<parameter=path>\n"
	callTail = "\n</parameter>\n</function>\n</tool_call>"
	readCall = readHead + "a" + callTail
	allCall  = "<tool_call>\n<function=read_all>\n</function>\n</tool_call>"
)

// expect checks texts under many cuts into tokens. A text with a ¦ must be allowed up to there, and not to its end.
func (r *rig) expect(t *testing.T, spec grammar.Spec, texts ...string) {
	t.Helper()
	for _, text := range texts {
		good, bad, refused := strings.Cut(text, "¦")
		for seed := range uint64(8) {
			rng := rand.New(rand.NewPCG(seed, 5))
			if !r.takes(t, rng, r.start(t, spec), good) {
				t.Errorf("%q is refused", good)
				break
			}
			if refused && r.takes(t, rng, r.start(t, spec), good+bad) {
				t.Errorf("%q is allowed", text)
				break
			}
		}
	}
}

func TestToolChoice(t *testing.T) {
	r := xmlRig()
	r.expect(t, grammar.Spec{Tools: twoTools},
		endOfTurn, "any \xff <tool_cal text"+control+endOfTurn,
		"Let me see.\n\n"+readCall+"\n"+allCall+" done"+endOfTurn,
		"<<tool_call>\n<function=¦w", "<tool_call>¦.", "<tool_call>¦"+endOfTurn, "<tool_call>\n<function=rea¦>",
		"<tool_call>\n<function=read>\n<¦/")
	r.expect(t, grammar.Spec{Tools: twoTools, SingleCall: true}, "So:"+readCall+endOfTurn, readCall+"\n¦<")
	r.expect(t, grammar.Spec{Tools: twoTools, Choice: grammar.ChoiceRequired},
		"¦"+endOfTurn, "¦a", "\n\n¦\n", readCall+"\n"+allCall+"\n"+endOfTurn, readCall+"¦a")
	r.expect(t, grammar.Spec{Tools: twoTools, Choice: grammar.ChoiceNamed, Name: "read"},
		readCall+endOfTurn, "<tool_call>\n<function=read¦_", readCall+"\n¦<")
	r.expect(t, grammar.Spec{Tools: twoTools, Choice: grammar.ChoiceNone}, "a"+endOfTurn, "a<tool_call¦>")
	r.expect(t, grammar.Spec{}, "<tool_call>a"+endOfTurn)
	r.expect(t, grammar.Spec{Tools: twoTools, Output: []byte(grammar.AnyObject)},
		`{"a": [1]}`+endOfTurn, readCall+endOfTurn, "¦a", "¦[", `{"a": "<tool_call¦>`, "{}¦<")
}

func TestLargeSchemaIsEnforcedToItsEnd(t *testing.T) {
	schema := `{"additionalProperties":false,"properties":{` + joined(2000, func(i int) string {
		return fmt.Sprintf(`"property_%04d":{"enum":["on","off",%d]}`, i, i)
	}) + `}}`
	xmlRig().expect(t, grammar.Spec{Output: []byte(schema)}, `{"property_1999":1999}`+endOfTurn,
		`{"property_1999":199¦8`)
}

func TestBareCalls(t *testing.T) {
	rigs()[markup.Bare].expect(t, grammar.Spec{Tools: twoTools},
		`{"name": "Ada", "parameters": {"born": 1815}}`+endOfTurn, `{"name": "read"} is a tool`+endOfTurn,
		`{"type": "function",  "name": "read", "parameters": {"path": "a"}}`+endOfTurn,
		` {  "name": "read", "parameters": {¦}`, `{"name": "read_all", "parameters": {}}¦;`)
}

func TestRawValues(t *testing.T) {
	r := xmlRig()
	r.expect(t, grammar.Spec{Tools: twoTools},
		readHead+"<a>\n  </parameter>\n</a> </function> <parameter=x> \"\\\x00\r\n"+callTail+endOfTurn,
		readHead+"a</parameter></function></tool_call>"+endOfTurn,
		readHead+"</parameter>\n</function>\n</tool_call>"+endOfTurn,
		readHead+"a¦"+endOfTurn, readHead+"a¦"+control, readHead+"\xe6\x97¦a", readHead+"\xed¦\xa0", readHead+"¦\xc0",
		readHead+"a\n</parameter>\n<¦p", readHead+"a</function>\n</tool_call¦>")

	spec := forced([]byte(
		`{"required":["s","b"],"properties":{"s":{"type":["string","integer"],"maximum":9},"b":{"type":"boolean"}}}`))
	const head = "<tool_call>\n<function=edit>\n<parameter="
	r.expect(t, spec,
		head+"b>\nTrue\n</parameter>\n<parameter=s>\n10 m"+callTail+endOfTurn,
		head+"s>\na\n</parameter>\n<¦/",                                           // b is missing
		head+"b>\ntrue\n</parameter>\n<parameter=¦b",                              // twice
		head+"s>\n</parameter>\n<parameter=b>\ntrue\n</parameter>\n<parameter=¦ ", // the parser would trim it
		head+"b>\nfalse\n</parameter>\n<parameter=s>\n10¦"+callTail,               // the parser would read a number
		head+"b>\n¦\"")
}

func TestReasoning(t *testing.T) {
	r := xmlRig()
	open := grammar.Reasoning{Start: grammar.ReasoningOpen}
	optional := grammar.Reasoning{Start: grammar.ReasoningOptional}
	r.expect(t, grammar.Spec{Tools: twoTools, Reasoning: open},
		"<tool_call>? No.\n</think>\n\nb"+endOfTurn, "a</think>\n\n"+readCall+endOfTurn,
		"a¦"+endOfTurn, "a</think>\n\n¦"+endOfTurn, "a</</think><tool_call>¦a")
	r.expect(t, grammar.Spec{Tools: twoTools, Reasoning: open}, // calls that end the reasoning may stand for the answer
		"a"+readCall+"\n"+allCall+"\n</think>\n\n"+endOfTurn, readCall+"</think>b"+endOfTurn, readCall+"¦"+endOfTurn,
		readCall+" No.</think>¦"+endOfTurn, "<tool_call>?"+readCall+"</think>¦"+endOfTurn,
		readHead+"</think><tool_call>¦a")
	r.expect(t, grammar.Spec{Output: []byte(grammar.AnyObject), Reasoning: optional},
		"{}"+endOfTurn, "\n<think>a</think>\n\n{}"+endOfTurn, "<think>{}¦"+endOfTurn, "<think></think>¦a")
	r.expect(t, grammar.Spec{Reasoning: optional}, "<thinker>"+endOfTurn, "a<think>"+endOfTurn, " <think>a¦"+endOfTurn)
}

func TestBudgetClosesTheReasoning(t *testing.T) {
	r := xmlRig()
	for name, c := range map[string]struct{ written, forced []string }{
		"at the budget":       {[]string{"a", "b", "c"}, []string{"\n", "</think>"}},
		"after a character":   {[]string{"a", "b", "\xe6", "\x97", "\xa5"}, []string{"\n", "</think>"}},
		"after stray bytes":   {[]string{"a", "b", "\x80", "\x80", "\x80", "\x80"}, []string{"\n", "</think>"}},
		"closed in time":      {[]string{"a", "b", "</think>"}, nil},
		"closed as it passes": {[]string{"a", "b", "</", "think", ">"}, nil},
	} {
		m := r.start(t, grammar.Spec{Reasoning: grammar.Reasoning{Start: grammar.ReasoningOpen, Budget: 3}})
		for i, piece := range slices.Concat(c.written, c.forced) {
			if allowed := r.allowed(m); (len(allowed) == 1) != (i >= len(c.written)) {
				t.Errorf("%s: %d tokens are allowed at token %d", name, len(allowed), i)
			}
			if err := m.Accept(r.ids[piece]); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
		}
		if m.Allows(r.ids[endOfTurn]) || !r.takes(t, rand.New(rand.NewPCG(1, 1)), m, "\n\nA long answer."+endOfTurn) {
			t.Errorf("%s: an answer must follow, and be free", name)
		}
	}
}

func TestStopTokensAndSpareLogits(t *testing.T) {
	r := xmlRig()
	size, stop := r.model.Tokenizer.Size(), r.ids["!"]
	m := r.start(t, grammar.Spec{Output: []byte(`{"type":"string"}`), Stop: []int32{stop, -1, 1 << 30}})
	for _, want := range []bool{false, true} {
		if err := m.Accept(r.ids[`"`]); err != nil {
			t.Fatal(err)
		}
		logits := make([]float32, size+100)
		m.Mask(logits)
		if (logits[stop] == 0) != want || slices.Contains(logits[size:], 0) {
			t.Errorf("the stop token's logit is %v, and those past the vocabulary are %v", logits[stop], logits[size:])
		}
	}
	if m.Accept(-1) == nil || m.Accept(1<<30) == nil || !m.Allows(stop) {
		t.Error("a token that does not exist must be refused, and change nothing")
	}
}

// A length that is counted makes a new state for every character, so the tables are emptied on the way.
func TestLongCountedString(t *testing.T) {
	r := xmlRig()
	spec := grammar.Spec{Output: []byte(`{"items":{"maxLength":6000}}`)}
	rng := rand.New(rand.NewPCG(1, 1))
	m := r.start(t, spec)
	if !r.takes(t, rng, m, `["`+strings.Repeat("abé", 2000)) || m.Allows(r.ids["a"]) ||
		!r.takes(t, rng, m, `"]`+endOfTurn) {
		t.Error("the string must end at 6000 characters")
	}
}

func TestDeadEndFreesTheAnswer(t *testing.T) {
	spec := forced([]byte(
		`{"required":["a"],"additionalProperties":false,"properties":{"a":{"const":"</function></tool_call>"}}}`))
	const stuck = "<tool_call>\n<function=edit>\n<parameter=a>\n</function></tool_call"
	xmlRig().expect(t, spec, stuck+" anything"+endOfTurn)
}
