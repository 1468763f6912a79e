package chat

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"log/slog"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"strata/internal/files/gguf"
	"strata/internal/files/gguf/gguftest"
	"strata/internal/text/sample"
)

const (
	fixtureDir  = "../../../testdata/qwen4exp-tiny/"
	keyTemplate = "tokenizer.chat_template"
)

// Small templates with the traits of other families.
const (
	hermesTemplate = `{% if tools %}{{ tools | tojson }} <tool_call>{% endif %}` +
		`{% for m in messages %}[{{ m.role }}]{{ m.content }}` +
		`{% for c in m.tool_calls %}{{ '\n<tool_call>\n' + c.function | tojson + '\n</tool_call>' }}{% endfor %}` +
		`{% endfor %}` +
		`[assistant]{% if enable_thinking is false %}<think></think>{% endif %}`
	bareTemplate = `{{ bos_token }}{{ tools | tojson }}` +
		`{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}`
	alternatingTemplate = `{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}` +
		`{{ raise_exception('Roles must alternate') }}{% endif %}[{{ m.content }}]{% endfor %}`
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// loadModel returns the fixture's model with some metadata replaced, and what it logs.
func loadModel(tb testing.TB, changes gguf.Metadata) (*Processor, *bytes.Buffer) {
	tb.Helper()
	meta := gguftest.Open(tb, fixtureDir+"qwen4exp-tiny-00001-of-00002.gguf").Meta
	maps.Copy(meta, changes)
	log := new(bytes.Buffer)
	m, err := New(meta, slog.New(slog.NewTextHandler(log, nil)))
	if err != nil {
		tb.Fatal(err)
	}
	return m, log
}

func qwen(tb testing.TB) *Processor {
	tb.Helper()
	m, _ := loadModel(tb, nil)
	return m
}

func withTemplate(tb testing.TB, source string) *Processor {
	tb.Helper()
	m, log := loadModel(tb, gguf.Metadata{keyTemplate: source})
	if log.Len() > 0 {
		tb.Fatal(log)
	}
	return m
}

type failer interface{ Fatal(...any) }

func mustPrompt(t failer, m *Processor, c Conversation) *Prompt {
	p, err := m.Prompt(c)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func readJSON(t failer, path string, into any) {
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func say(role Role, content string) Message { return Message{Role: role, Content: content} }

func talk(messages ...Message) Conversation { return Conversation{Messages: messages} }

func ask(o Options, tools ...Tool) Conversation {
	return Conversation{Messages: []Message{say(RoleUser, "Hi")}, Tools: tools, Options: o}
}

// referenceCase is a conversation as transformers takes it, from tools/reference/chat_cases.py.
type referenceCase struct {
	Messages []struct {
		Role       Role
		Content    json.RawMessage
		Reasoning  string `json:"reasoning_content"`
		ToolCallID string `json:"tool_call_id"`
		ToolCalls  []struct {
			ID       string
			Function struct {
				Name      string
				Arguments json.RawMessage
			}
		} `json:"tool_calls"`
	}
	Tools  []struct{ Function Tool }
	Kwargs json.RawMessage
	Text   string
}

func (r referenceCase) conversation(t failer) Conversation {
	c := Conversation{Options: Options{TemplateArgs: r.Kwargs}}
	for _, tool := range r.Tools {
		c.Tools = append(c.Tools, tool.Function)
	}
	for _, in := range r.Messages {
		m := Message{Role: in.Role, Reasoning: in.Reasoning, ToolCallID: in.ToolCallID}
		if json.Unmarshal(in.Content, &m.Content) != nil && json.Unmarshal(in.Content, &m.Parts) != nil {
			t.Fatal("content is neither text nor parts")
		}
		for _, call := range in.ToolCalls {
			m.ToolCalls = append(m.ToolCalls, ToolCall{call.ID, call.Function.Name, string(call.Function.Arguments)})
		}
		c.Messages = append(c.Messages, m)
	}
	return c
}

func TestPromptsMatchTransformers(t *testing.T) {
	m := qwen(t)
	var reference struct{ Cases []referenceCase }
	readJSON(t, "testdata/conversations.json", &reference)
	for i, c := range reference.Cases {
		if got := mustPrompt(t, m, c.conversation(t)).Text; got != c.Text {
			t.Errorf("case %d\n got %q\nwant %q", i, got, c.Text)
		}
	}

	var fixture struct {
		Chat struct {
			Messages []Message
			Tokens   []int32
		}
	}
	readJSON(t, fixtureDir+"expected.json", &fixture)
	got := mustPrompt(t, m, Conversation{Messages: fixture.Chat.Messages, Options: Options{Thinking: new(false)}})
	if !slices.Equal(got.Tokens, fixture.Chat.Tokens) {
		t.Errorf("the fixture's chat is %v, want %v", got.Tokens, fixture.Chat.Tokens)
	}
}

func TestClientHistoriesAreFittedToTheTemplate(t *testing.T) {
	strict, hermes, alternating := qwen(t), withTemplate(t, hermesTemplate), withTemplate(t, alternatingTemplate)
	user := say(RoleUser, "U")
	called := func(arguments string) Conversation {
		return talk(user, Message{Role: RoleAssistant, ToolCalls: []ToolCall{{Name: "f", Arguments: arguments}}})
	}
	parts := talk(Message{Role: RoleUser, Parts: []Part{{Text: "a"}, {Media: "image"}}})
	for _, c := range []struct {
		model *Processor
		in    Conversation
		want  string
	}{
		{strict, talk(say(RoleDeveloper, "A"), say(RoleSystem, "B"), user), "A\n\nB<|im_end|>\n<|im_start|>user\nU<"},
		{
			strict, talk(user, say(RoleDeveloper, "late")),
			"U<|im_end|>\n<|im_start|>user\n<system>\nlate\n</system><|im_end|>",
		},
		{hermes, talk(user, say(RoleDeveloper, "late")), "[user]U[system]late["},
		{alternating, talk(say(RoleSystem, "S"), user, user), "[<system>\nS\n</system>\n\nU\n\nU]"},
		{strict, talk(say(RoleSystem, "S")), "S<|im_end|>\n<|im_start|>user\n<|im_end|>"},
		{strict, talk(say(RoleTool, "T"), user), "user\n<|im_end|>\n<|im_start|>user\n<tool_response>\nT"},
		{strict, talk(user, say(RoleAssistant, "<think>\nR\n</think>\n\nA")), "assistant\n<think>\nR\n</think>\n\nA<"},
		{strict, talk(say(RoleSystem, billingPrefix+" v=1;\nS"), user), ".\n\nS<|im_end|>"},
		{
			strict, Conversation{
				Messages: []Message{user, say(RoleAssistant, "A")}, Options: Options{Continue: ContinueIfAble},
			},
			"U<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\nA",
		},
		{strict, talk(user, Message{Role: RoleAssistant, ToolCalls: []ToolCall{{ID: "1"}, {ID: "2"}}},
			Message{Role: RoleTool, ToolCallID: "2", Content: "second"},
			Message{Role: RoleTool, ToolCallID: "1", Content: "first"}),
			"first\n</tool_response>\n<tool_response>\nsecond"},
		{
			alternating, talk(say(RoleAssistant, "A"), say(RoleAssistant, "B"), say(RoleTool, "T")),
			"[][A\n\nB][<tool_response>\nT",
		},
		{strict, called(""), "<function=f>\n</function>"},
		{strict, called("null"), "<function=f>\n</function>"},
		{strict, called(`{"a": "cut`), "<parameter=arguments>\n{\"a\": \"cut\n</parameter>"},
		{strict, parts, "user\na[image left out"},
		{hermes, parts, "[user]a\n[image left out"},
		{withTemplate(t, bareTemplate), talk(user), "<|endoftext|>null[user]U"},
	} {
		if got := mustPrompt(t, c.model, c.in).Text; !strings.Contains(got, c.want) {
			t.Errorf("%q lacks %q", got, c.want)
		}
	}
}

func TestThinkingOptions(t *testing.T) {
	m := qwen(t)
	const medium, off = "<|im_start|>user", "<think>\n\n</think>\n\n"
	for _, c := range []struct {
		options Options
		want    string
	}{
		{Options{}, "set to xhigh"},
		{Options{Effort: "high"}, "set to xhigh"},
		{Options{Effort: "max"}, "set to xhigh"},
		{Options{Effort: "unheard-of"}, "set to xhigh"},
		{Options{Effort: "Minimal"}, "set to low"},
		{Options{Effort: "medium"}, medium},
		{Options{Effort: "none"}, off},
		{Options{Effort: "none", Thinking: new(true)}, "set to xhigh"},
		{Options{Effort: "low", TemplateArgs: []byte(`{"reasoning_effort":"high"}`)}, "set to xhigh"},
		{Options{Thinking: new(true), TemplateArgs: []byte(`{"enable_thinking":false,"messages":[]}`)}, off},
		{Options{TemplateArgs: []byte(`{"enable_thinking":null}`)}, "set to xhigh"},
	} {
		p := mustPrompt(t, m, ask(c.options))
		if !strings.Contains(p.Text, c.want) || c.want == medium && !strings.HasPrefix(p.Text, medium) ||
			p.Thinking != (c.want != off) {
			t.Errorf("%+v gives %q, thinking %v; want %q", c.options, p.Text, p.Thinking, c.want)
		}
	}
	noSwitch := withTemplate(t, "{{ messages[0].content + '<think>\\n' }}")
	if p := mustPrompt(t, noSwitch, ask(Options{Effort: "none"})); p.Text != "Hi"+off || p.Thinking {
		t.Errorf("a template with no switch gives %q", p.Text)
	}
}

func TestFaultsAreRequestErrors(t *testing.T) {
	m := qwen(t)
	for want, c := range map[string]Conversation{
		"at least one message":  {},
		`unknown role "robot"`:  talk(say("robot", "")),
		"must be a JSON object": ask(Options{TemplateArgs: []byte(`[]`)}),
		"must be true or false": ask(Options{TemplateArgs: []byte(`{"enable_thinking":"no"}`)}),
		"tool 0 has no name":    ask(Options{}, Tool{}),
		`of tool "f" are not`:   ask(Options{}, Tool{Name: "f", Parameters: []byte(`3`)}),
	} {
		_, err := m.Prompt(c)
		if fault, ok := errors.AsType[*RequestError](err); !ok || !strings.Contains(fault.Reason, want) {
			t.Errorf("got error %v, want a request error with %q", err, want)
		}
	}
}

func TestFallbackTemplate(t *testing.T) {
	for _, source := range []string{"", "{% if %}", "{{ raise_exception('never') }}"} {
		m, log := loadModel(t, gguf.Metadata{keyTemplate: source})
		got := mustPrompt(t, m, ask(Options{})).Text
		if got != "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n" ||
			strings.Count(log.String(), "WARN") != 1 {
			t.Errorf("template %q gives %q and the log %q", source, got, log)
		}
	}
	base, log := loadModel(t, gguf.Metadata{keyTemplate: "", "tokenizer.ggml.token_type": nil})
	p := mustPrompt(t, base, ask(Options{}, editTool))
	mustPrompt(t, base, ask(Options{}, editTool))
	got := parse(p.NewParser(nil), " Yes.\n\nUser: and").Content
	if p.Text != "User: Hi\n\nAssistant:" || got != " Yes." {
		t.Errorf("a base model's prompt is %q and its answer %q", p.Text, got)
	}
	if strings.Count(log.String(), "offers tools") != 1 {
		t.Errorf("want one warning about tools in %q", log)
	}
}

func TestFallbacksAreLoggedWithTheirCause(t *testing.T) {
	const each = `{% for m in messages %}{{ m.content }}`
	called := Message{Role: RoleAssistant, ToolCalls: []ToolCall{{Name: "f"}, {Name: "g"}}}
	for _, c := range []struct {
		source string
		in     Conversation
	}{
		{
			each + `{{ raise_exception('The cause') if m.tool_calls | length > 1 }}{% endfor %}`,
			talk(say(RoleUser, "U"), called),
		},
		{
			each + `{{ raise_exception('The cause') if m.role == 'tool' }}{% endfor %}`,
			talk(say(RoleUser, "U"), called, say(RoleTool, "T")),
		},
		{
			each + `{% endfor %}{{ raise_exception('The cause') if tools and tools[0].function.name != 'edit' }}`,
			ask(Options{}, editTool),
		},
	} {
		m, log := loadModel(t, gguf.Metadata{keyTemplate: c.source})
		mustPrompt(t, m, c.in)
		if !strings.Contains(log.String(), "The cause") {
			t.Errorf("%s gives the log %q", c.source, log)
		}
	}
}

func TestParametersMayBeNamedLikeMethods(t *testing.T) {
	m, log := loadModel(t, gguf.Metadata{keyTemplate: `{% for tool in tools or [] %}{{ tool.function.name }}` +
		`{% for name, _ in tool.function.parameters.properties.items() %}({{ name }}){% endfor %}{% endfor %}` +
		`{% for m in messages %}{{ m.content }}{% for call in m.tool_calls %}` +
		`{% for name, value in call.function.arguments.items() %}[{{ name }}={{ value }}]{% endfor %}` +
		`{% endfor %}{% endfor %}`})
	c := talk(say(RoleUser, "U"), Message{Role: RoleAssistant, ToolCalls: []ToolCall{{Arguments: `{"items":[1]}`}}})
	c.Tools = []Tool{{Name: "f", Parameters: []byte(`{"properties":{"items":{},"keys":{}}}`)}}
	if got := mustPrompt(t, m, c).Text; got != "f(items)(keys)U[items=[1]]" || log.Len() > 0 {
		t.Errorf("got %q and the log %q", got, log)
	}
}

func TestRecommendedSampling(t *testing.T) {
	thinking := sample.Params{Temperature: 1, TopP: 0.95, TopK: 20}
	direct := sample.Params{Temperature: 0.7, TopP: 0.8, TopK: 20, PresencePenalty: 1.5}
	cooler := sample.Params{Temperature: 0.5, TopP: 0.95, TopK: 20}
	plain := sample.Params{Temperature: 0.7, TopP: 0.95, TopK: 5}
	penalized := plain
	penalized.RepetitionPenalty = 1.25
	for _, c := range []struct {
		meta gguf.Metadata
		want []sample.Params // by default, with thinking off, and for a completion
	}{
		{nil, []sample.Params{thinking, direct, thinking}},
		{
			gguf.Metadata{"general.sampling.temp": float32(0.5), "general.sampling.top_p": float32(7)},
			[]sample.Params{cooler, direct, cooler},
		},
		{
			gguf.Metadata{
				"general.architecture": "llama", "general.sampling.temp": nil,
				"general.sampling.top_k": int32(5), "general.sampling.penalty_repeat": float32(1.25),
			},
			[]sample.Params{penalized, penalized, plain},
		},
	} {
		m, _ := loadModel(t, c.meta)
		got := []sample.Params{
			mustPrompt(t, m, ask(Options{})).Sampling, mustPrompt(t, m, ask(Options{Effort: "none"})).Sampling,
			m.CompletionSampling(),
		}
		if !reflect.DeepEqual(got, c.want) {
			t.Errorf("%v gives %+v, want %+v", c.meta, got, c.want)
		}
	}
}

func TestMarks(t *testing.T) {
	m := qwen(t)
	p := mustPrompt(t, m, Conversation{
		Messages: []Message{say(RoleSystem, "Be brief."), say(RoleUser, "Hi")}, Tools: []Tool{editTool},
	})
	want := []string{"</IMPORTANT>\n\n", "Be brief.<|im_end|>\n<|im_start|>user\n"}
	if !slices.EqualFunc(p.Marks(), want, func(mark int, end string) bool {
		return strings.HasSuffix(m.Tokenizer.Decode(p.Tokens[:mark]), end)
	}) {
		t.Errorf("the marks are %v of %d tokens", p.Marks(), len(p.Tokens))
	}
}
