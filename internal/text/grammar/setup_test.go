package grammar_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"strata/internal/files/gguf"
	"strata/internal/front/chat"
	"strata/internal/text/grammar"
	"strata/internal/text/markup"
)

const (
	endOfTurn = "<|im_end|>"
	control   = "<|im_start|>"
)

// byteLevelVocabulary describes every single byte, then the pieces, then Qwen's added tokens.
func byteLevelVocabulary(pieces []string) gguf.Metadata {
	var letters [256]string
	spare := rune(256)
	for b := range rune(256) {
		letters[b] = string(b)
		if b <= ' ' || b >= 0x7f && b <= 0xa0 || b == 0xad {
			letters[b] = string(spare)
			spare++
		}
	}
	tokens := slices.Clone(letters[:])
	for _, piece := range pieces {
		var spelling strings.Builder
		for _, b := range []byte(piece) {
			spelling.WriteString(letters[b])
		}
		tokens = append(tokens, spelling.String())
	}
	const normal, isControl, userDefined = 1, 3, 4
	kinds := slices.Repeat([]int32{normal}, len(tokens))
	tokens = append(tokens, "\u0100\u0100", endOfTurn, control, "<think>", "</think>", "<tool_call>", "</tool_call>")
	kinds = append(kinds, normal, isControl, isControl, userDefined, userDefined, userDefined, userDefined)
	return gguf.Metadata{
		"tokenizer.ggml.model":      "gpt2",
		"tokenizer.ggml.pre":        "qwen35",
		"tokenizer.ggml.merges":     []string{"\u0100 \u0100"},
		"tokenizer.ggml.tokens":     tokens,
		"tokenizer.ggml.token_type": kinds,
	}
}

// awkwardPieces straddle every kind of boundary.
var awkwardPieces = strings.Split(`{"|":|": "|",|", "|"}|"}}|"]|":[|":{"|},{|}]|]}|[]|{}|""|`+
	`\"|\\|\n|\u|\ud83d|\ude00|\u00|e9|`+
	"\n\n|>\n|\n<|\n</|</|</parameter>|\n</parameter>\n|>\n<|</function>|<parameter|<function|parameter|function|"+
	"=a|=path|=edit>\n|tool|_call|_call>\n<|think|>\n\n{|.\n\n<|}\n</|,\n  |\n    |  |"+
	"``|```|\n```|`<|>`|.<tool_call>x|<function=sh>\n<x|.</think>.|"+
	"true|false|null|True|None|name|arguments|path|edit|read|"+
	"10|00|25|.5|e-|-1|1,|0}|ab|abc| the| a|é|日本|😀|\xe6\x97|\xa5\xe6|\xf0\x9f|\x98\x80\"|\xa9\"|"+
	strings.Repeat("=", 40)+"|"+strings.Repeat("ab", 10), "|")

// rig is a small vocabulary with the answer's parser, for one format of call.
type rig struct {
	format   markup.Form
	model    *chat.Processor
	compiler *grammar.Compiler
	ids      map[string]int32
}

var formatNames = map[markup.Form]string{
	markup.XML: "xml", markup.JSON: "json", markup.Bare: "bare",
}

var rigs = sync.OnceValue(func() (all []*rig) {
	for format := range markup.Bare + 1 {
		all = append(all, newRig(format, awkwardPieces))
	}
	return all
})

func newRig(format markup.Form, pieces []string) *rig {
	meta := byteLevelVocabulary(pieces)
	sign := map[markup.Form]string{markup.XML: markup.FunctionOpen, markup.JSON: markup.CallOpen}[format]
	meta["tokenizer.chat_template"] = sign + `{{ tools | tojson }}{% for m in messages %}{{ m.content }}{% endfor %}`
	model, err := chat.New(meta, nil)
	if err != nil {
		panic(err)
	}
	r := &rig{format: format, model: model, compiler: grammar.NewCompiler(model.Tokenizer), ids: map[string]int32{}}
	for id := range int32(model.Tokenizer.Size()) {
		r.ids[model.Tokenizer.Piece(id)] = id
	}
	return r
}

func xmlRig() *rig { return rigs()[markup.XML] }

func (r *rig) start(tb testing.TB, spec grammar.Spec) *grammar.Matcher {
	tb.Helper()
	spec.Format = r.format
	m, err := r.compiler.Start(&spec)
	if err != nil {
		tb.Fatal(err)
	}
	return m
}

// allowed returns the tokens that the mask leaves.
func (r *rig) allowed(m *grammar.Matcher) (ids []int32) {
	logits := make([]float32, r.model.Tokenizer.Size())
	m.Mask(logits)
	for id, logit := range logits {
		if !math.IsInf(float64(logit), -1) {
			ids = append(ids, int32(id))
		}
	}
	return ids
}

// cut splits text into tokens at random.
func (r *rig) cut(rng *rand.Rand, text string) (ids []int32) {
	for _, whole := range []string{endOfTurn, control} {
		if before, after, found := strings.Cut(text, whole); found {
			return slices.Concat(r.cut(rng, before), []int32{r.ids[whole]}, r.cut(rng, after))
		}
	}
	for text != "" {
		length := 1
		for n := 2; n <= min(len(text), 40); n++ {
			if _, ok := r.ids[text[:n]]; ok && rng.IntN(3) > 0 {
				length = n
			}
		}
		ids = append(ids, r.ids[text[:length]])
		text = text[length:]
	}
	return ids
}

// takes reports whether a matcher lets text through, cut at random, and checks that its three methods agree.
func (r *rig) takes(t *testing.T, rng *rand.Rand, m *grammar.Matcher, text string) bool {
	t.Helper()
	logits := make([]float32, r.model.Tokenizer.Size())
	for _, id := range r.cut(rng, text) {
		clear(logits)
		m.Mask(logits)
		unmasked := logits[id] == 0
		allows := m.Allows(id)
		accepted := m.Accept(id) == nil
		if unmasked != allows || allows != accepted {
			t.Fatalf("at %q in %q: unmasked %v, allowed %v, accepted %v",
				r.model.Tokenizer.Piece(id), text, unmasked, allows, accepted)
		}
		if !allows {
			return false
		}
	}
	return true
}

// babble samples from random logits until the answer ends. They lean more and more towards tokens that close things.
func (r *rig) babble(tb testing.TB, rng *rand.Rand, m *grammar.Matcher, limit int) (answer []int32, ended bool) {
	tb.Helper()
	tok := r.model.Tokenizer
	logits := make([]float32, tok.Size())
	for position := range limit {
		for id := range logits {
			logits[id] = rng.Float32()
		}
		for _, piece := range []string{`"`, "]", "}", ">", "\n</parameter>\n", "<parameter", "</function>"} {
			logits[r.ids[piece]] += min(float32(position)/100, 0.7) * rng.Float32()
		}
		m.Mask(logits)
		best := slices.Max(logits)
		if best < 0 {
			tb.Fatalf("nothing may follow %q", tok.Decode(answer))
		}
		id := int32(slices.Index(logits, best))
		if err := m.Accept(id); err != nil {
			tb.Fatalf("after %q: %v", tok.Decode(answer), err)
		}
		answer = append(answer, id)
		if tok.IsStop(id) {
			return answer, true
		}
	}
	return answer, false
}

// promptFor returns a prompt whose answer has the spec's tools and reasoning.
func promptFor(tb testing.TB, model *chat.Processor, spec grammar.Spec) *chat.Prompt {
	tb.Helper()
	c := chat.Conversation{
		Messages: []chat.Message{{Role: chat.RoleUser, Content: "Go."}},
		Options:  chat.Options{Effort: "none", MustCall: spec.Choice == grammar.ChoiceRequired},
	}
	for _, tool := range spec.Tools {
		c.Tools = append(c.Tools, chat.Tool{Name: tool.Name, Parameters: tool.Schema})
	}
	prompt, err := model.Prompt(c)
	if err != nil {
		tb.Fatal(err)
	}
	prompt.InReasoning = spec.Reasoning.Start == grammar.ReasoningOpen
	return prompt
}

func parse(prompt *chat.Prompt, answer []int32) chat.Message {
	parser := prompt.NewParser(nil)
	var events []chat.Event
	for _, id := range answer {
		events = append(events, parser.Token(id)...)
	}
	return chat.Collect(append(events, parser.Close()...))
}

// validator returns an independent check of JSON text against a schema.
func validator(tb testing.TB, schema []byte) func(text string) error {
	tb.Helper()
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(schema))
	if err != nil {
		tb.Fatal(err)
	}
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	if err := compiler.AddResource("mem:schema", document); err != nil {
		tb.Fatal(err)
	}
	compiled, err := compiler.Compile("mem:schema")
	if err != nil {
		tb.Fatalf("%v in %s", err, schema)
	}
	return func(text string) error {
		instance, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		if err != nil {
			return err
		}
		return compiled.Validate(instance)
	}
}

// checkCall fails unless an answer is one call, which fits its tool, and nothing else.
func checkCall(t *testing.T, tool grammar.Tool, text string, answer chat.Message) {
	t.Helper()
	if len(answer.ToolCalls) != 1 || answer.ToolCalls[0].Name != tool.Name || strings.TrimSpace(answer.Content) != "" {
		t.Fatalf("%q\nis read as %+v", text, answer)
	}
	if err := validator(t, tool.Schema)(answer.ToolCalls[0].Arguments); err != nil {
		t.Fatalf("%q\nhas arguments %s\nthat do not fit %s\n%v", text, answer.ToolCalls[0].Arguments, tool.Schema, err)
	}
}

func marshal(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}

// writeJSON spells a value as some model might: keys in any order, and one of several styles of spacing and escaping.
func writeJSON(rng *rand.Rand, value any) string {
	style := rng.IntN(3)
	var write func(value any) string
	write = func(value any) string {
		var parts []string
		switch value := value.(type) {
		case object:
			for _, key := range shuffledKeys(rng, value) {
				parts = append(parts, write(key)+": "[:1+style%2]+write(value[key]))
			}
			return "{" + strings.Join(parts, ", "[:1+style%2]) + "}"
		case []any:
			for _, element := range value {
				parts = append(parts, write(element))
			}
			return "[" + strings.Join(parts, ", "[:1+style%2]) + "]"
		}
		if style == 0 {
			escaper := strings.NewReplacer("é", `\u00e9`, "日", `\u65E5`, "😀", `\ud83d\ude00`, "/", `\/`)
			return escaper.Replace(string(marshal(value)))
		}
		return string(marshal(value))
	}
	text := write(value)
	var indented bytes.Buffer
	tooDeep := strings.Repeat(" ", 61)
	if style == 2 && json.Indent(&indented, []byte(text), "", "    ") == nil &&
		!strings.Contains(indented.String(), tooDeep) {
		return indented.String()
	}
	return text
}

// writeCall spells a call as the templates do.
func writeCall(rng *rand.Rand, format markup.Form, name string, arguments object) string {
	switch format {
	case markup.JSON:
		return fmt.Sprintf("<tool_call>\n{\"name\": %q, \"arguments\": %s}\n</tool_call>",
			name, writeJSON(rng, arguments))
	case markup.Bare:
		return fmt.Sprintf(`{"name": %q, "parameters": %s}`, name, writeJSON(rng, arguments))
	}
	var text strings.Builder
	for _, key := range shuffledKeys(rng, arguments) {
		value, isString := arguments[key].(string)
		if !isString {
			value = writeJSON(rng, arguments[key])
		}
		fmt.Fprintf(&text, "<parameter=%s>\n%s\n</parameter>\n", key, value)
	}
	return "<tool_call>\n<function=" + name + ">\n" + text.String() + "</function>\n</tool_call>"
}
