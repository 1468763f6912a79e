package api_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"strata/internal/contract"
	"strata/internal/front/api"
	"strata/internal/front/api/anthropic"
	"strata/internal/front/api/apitest"
	"strata/internal/front/api/openai"
	"strata/internal/front/api/responses"
	"strata/internal/front/chat"
	"strata/internal/front/generate"
	"strata/internal/front/models"
)

// This file is a small client for each of the three APIs, so that one test can run on them all.

type object = api.Object

// question is a request in no API's form.
type question struct {
	history []chat.Message
	tools   []chat.Tool
	choice  string // auto, none, required or a tool's name
	oneCall bool
	schema  string
	direct  bool // no thinking
	effort  string
	budget  int
	limit   int
	stop    string
	more    object
}

// answer is a response in no API's form.
type answer struct {
	Reasoning, Text           string
	Calls                     []chat.ToolCall
	Ending                    string // stop, calls or length
	Prompt, Cached, Generated int
}

func (a *answer) message() chat.Message {
	return chat.Message{Role: chat.RoleAssistant, Reasoning: a.Reasoning, Content: a.Text, ToolCalls: a.Calls}
}

// node is decoded JSON.
type node struct{ value any }

func (n node) at(path string) node {
	for key := range strings.SplitSeq(path, ".") {
		if list, ok := n.value.([]any); ok && key == "0" && len(list) > 0 {
			n.value = list[0]
		} else {
			fields, _ := n.value.(map[string]any)
			n.value = fields[key]
		}
	}
	return n
}

func (n node) text(path string) string {
	s, _ := n.at(path).value.(string)
	return s
}

func (n node) number(path string) int {
	f, _ := n.at(path).value.(float64)
	return int(f)
}

func (n node) list(path string) (items []node) {
	list, _ := n.at(path).value.([]any)
	for _, item := range list {
		items = append(items, node{item})
	}
	return items
}

func encode(v any) string {
	text, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// wire is one API.
type wire struct {
	name, route string
	write       func(question) object
	readWhole   func(*answer, node)
	readEvent   func(*answer, node)
	failure     string // what the last event of a failed stream must hold for its client to retry
}

var (
	chatWire = wire{
		"chat", "POST /v1/chat/completions", writeChat, readChat, readChat, `{"error":{"type":"server_error"}}`,
	}
	messagesWire = wire{
		"messages", "POST /v1/messages?beta=true", writeMessages, readMessage, readMessageEvent,
		`{"type":"error","error":{"type":"overloaded_error"}}`,
	}
	responsesWire = wire{
		"responses", "POST /v1/responses", writeResponses, readResponse, readResponseEvent,
		`{"type":"response.failed","response":{"status":"failed","error":{"code":"server_error"}}}`,
	}
	wires = []wire{chatWire, messagesWire, responsesWire}
)

func withoutZeros(o object) object {
	maps.DeleteFunc(o, func(_ string, v any) bool { return v == nil || reflect.ValueOf(v).IsZero() })
	return o
}

func (q question) openAIFields(named object) object {
	o := object{"tool_choice": q.choice, "thinking_token_budget": q.budget}
	if !slices.Contains([]string{"", "auto", "none", "required"}, q.choice) {
		o["tool_choice"] = named
	}
	if q.oneCall {
		o["parallel_tool_calls"] = new(false)
	}
	return o
}

func (q question) openAIEffort() string {
	if q.direct {
		return "none"
	}
	return q.effort
}

func writeChat(q question) object {
	var messages, tools []object
	for _, m := range q.history {
		var calls []object
		for _, c := range m.ToolCalls {
			calls = append(calls, object{
				"id": c.ID, "type": "function", "function": object{"name": c.Name, "arguments": c.Arguments},
			})
		}
		var content any = m.Content
		if m.Parts != nil {
			content = []object{{"type": "image_url", "image_url": object{"url": "data:,"}}}
		}
		messages = append(messages, withoutZeros(object{
			"role": m.Role, "content": content, "reasoning_content": m.Reasoning, "tool_calls": calls,
			"tool_call_id": m.ToolCallID,
		}))
	}
	for _, t := range q.tools {
		tools = append(tools, object{
			"type": "function", "function": object{"name": t.Name, "parameters": t.Parameters},
		})
	}
	o := q.openAIFields(object{"type": "function", "function": object{"name": q.choice}})
	maps.Copy(o, object{
		"messages": messages, "tools": tools, "reasoning_effort": q.openAIEffort(), "max_tokens": q.limit,
		"stop": q.stop, "stream_options": object{"include_usage": true},
	})
	if q.schema != "" {
		o["response_format"] = object{
			"type": "json_schema", "json_schema": object{"name": "s", "schema": json.RawMessage(q.schema)},
		}
	}
	return o
}

func readChat(a *answer, n node) {
	choice := n.at("choices.0")
	m := choice.at("message")
	if m.value == nil {
		m = choice.at("delta")
	}
	a.Reasoning += m.text("reasoning_content")
	a.Text += m.text("content")
	for _, call := range m.list("tool_calls") {
		if id := call.text("id"); id != "" {
			a.Calls = append(a.Calls, chat.ToolCall{ID: id, Name: call.text("function.name")})
		}
		a.addArguments(call.text("function.arguments"))
	}
	a.Ending = cmp.Or(strings.TrimPrefix(choice.text("finish_reason"), "tool_"), a.Ending)
	if u := n.at("usage"); u.value != nil {
		a.Prompt = u.number("prompt_tokens")
		a.Cached = u.number("prompt_tokens_details.cached_tokens")
		a.Generated = u.number("completion_tokens")
	}
}

func (a *answer) addArguments(text string) {
	if text != "" {
		a.Calls[len(a.Calls)-1].Arguments += text
	}
}

func writeMessages(q question) object {
	var messages, tools []object
	for _, m := range q.history {
		blocks, role := []object{}, m.Role
		if m.Reasoning != "" {
			blocks = append(blocks, object{"type": "thinking", "thinking": m.Reasoning, "signature": ""})
		}
		if m.Content != "" {
			blocks = append(blocks, object{"type": "text", "text": m.Content})
		}
		if m.Parts != nil {
			blocks = append(blocks, object{"type": "image", "source": object{"type": "base64", "data": ""}})
		}
		for _, c := range m.ToolCalls {
			var input any = c.Arguments
			if json.Valid([]byte(c.Arguments)) {
				input = json.RawMessage(c.Arguments)
			}
			blocks = append(blocks, object{"type": "tool_use", "id": c.ID, "name": c.Name, "input": input})
		}
		if role == chat.RoleTool {
			blocks = []object{{"type": "tool_result", "tool_use_id": m.ToolCallID, "content": blocks}}
			role = chat.RoleUser
		}
		messages = append(messages, object{"role": role, "content": blocks})
	}
	for _, t := range q.tools {
		tools = append(tools, object{"name": t.Name, "input_schema": t.Parameters})
	}
	choice := cmp.Or(map[string]string{"": "auto", "auto": "auto", "none": "none", "required": "any"}[q.choice], "tool")
	output := object{"effort": q.effort}
	o := object{
		"messages": messages, "tools": tools, "max_tokens": cmp.Or(q.limit, 32000),
		"stop_sequences": strings.Fields(q.stop), "output_config": output,
		"tool_choice": object{"type": choice, "name": q.choice, "disable_parallel_tool_use": q.oneCall},
	}
	if q.budget > 0 {
		o["thinking"] = object{"type": "enabled", "budget_tokens": q.budget}
	} else if !q.direct {
		o["thinking"] = object{"type": "adaptive", "display": "omitted"}
	}
	if q.schema != "" {
		output["format"] = object{"type": "json_schema", "schema": json.RawMessage(q.schema)}
	}
	return o
}

func readMessage(a *answer, n node) {
	for _, block := range n.list("content") {
		a.Reasoning += block.text("thinking")
		a.Text += block.text("text")
		if block.text("type") == "tool_use" {
			a.Calls = append(a.Calls, chat.ToolCall{
				ID: block.text("id"), Name: block.text("name"), Arguments: encode(block.at("input").value),
			})
		}
	}
	readMessageEnd(a, n.text("stop_reason"), n.at("usage"))
}

func readMessageEnd(a *answer, reason string, u node) {
	a.Ending = map[string]string{
		"end_turn": "stop", "stop_sequence": "stop", "tool_use": "calls", "max_tokens": "length",
	}[reason]
	a.Cached, a.Generated = u.number("cache_read_input_tokens"), u.number("output_tokens")
	a.Prompt = u.number("input_tokens") + a.Cached + u.number("cache_creation_input_tokens")
}

func readMessageEvent(a *answer, n node) {
	if block := n.at("content_block"); block.text("type") == "tool_use" {
		a.Calls = append(a.Calls, chat.ToolCall{ID: block.text("id"), Name: block.text("name")})
	}
	a.Reasoning += n.text("delta.thinking")
	a.Text += n.text("delta.text")
	a.addArguments(n.text("delta.partial_json"))
	if n.text("type") == "message_delta" {
		readMessageEnd(a, n.text("delta.stop_reason"), n.at("usage"))
	}
}

func writeResponses(q question) object {
	var input, tools []object
	for _, m := range q.history {
		if m.Reasoning != "" {
			input = append(input, object{
				"type": "reasoning", "summary": []any{},
				"content": []object{{"type": "reasoning_text", "text": m.Reasoning}},
			})
		}
		content := []object{{"type": "input_text", "text": m.Content}}
		if m.Parts != nil {
			content = []object{{"type": "input_image", "image_url": "data:,"}}
		}
		if m.Role == chat.RoleTool {
			input = append(input, object{"type": "function_call_output", "call_id": m.ToolCallID, "output": content})
		} else if m.Content != "" || m.ToolCalls == nil {
			input = append(input, object{"type": "message", "role": m.Role, "content": content})
		}
		for _, c := range m.ToolCalls {
			input = append(input, object{
				"type": "function_call", "call_id": c.ID, "name": c.Name, "arguments": c.Arguments,
			})
		}
	}
	for _, t := range q.tools {
		tools = append(tools, object{"type": "function", "name": t.Name, "parameters": t.Parameters})
	}
	o := q.openAIFields(object{"type": "function", "name": q.choice})
	maps.Copy(o, object{
		"input": input, "tools": tools, "reasoning": object{"effort": q.openAIEffort()}, "max_output_tokens": q.limit,
	})
	if q.schema != "" {
		o["text"] = object{
			"format": object{"type": "json_schema", "name": "s", "strict": true, "schema": json.RawMessage(q.schema)},
		}
	}
	return o
}

func readResponse(a *answer, n node) {
	for _, item := range n.list("output") {
		switch item.text("type") {
		case "reasoning":
			a.Reasoning += item.text("content.0.text")
		case "message":
			a.Text += item.text("content.0.text")
		default:
			a.Calls = append(a.Calls, chat.ToolCall{
				ID: item.text("call_id"), Name: item.text("name"), Arguments: item.text("arguments"),
			})
		}
	}
	readResponseEnd(a, n)
}

func readResponseEnd(a *answer, n node) {
	a.Ending = map[string]string{"completed": "stop", "incomplete": "length"}[n.text("status")]
	if a.Ending == "stop" && a.Calls != nil {
		a.Ending = "calls"
	}
	a.Prompt, a.Cached = n.number("usage.input_tokens"), n.number("usage.input_tokens_details.cached_tokens")
	a.Generated = n.number("usage.total_tokens") - a.Prompt
}

func readResponseEvent(a *answer, n node) {
	switch strings.TrimPrefix(n.text("type"), "response.") {
	case "output_item.added":
		if item := n.at("item"); item.text("type") == "function_call" {
			a.Calls = append(a.Calls, chat.ToolCall{ID: item.text("call_id"), Name: item.text("name")})
		}
	case "reasoning_text.delta":
		a.Reasoning += n.text("delta")
	case "output_text.delta":
		a.Text += n.text("delta")
	case "function_call_arguments.delta":
		a.addArguments(n.text("delta"))
	case "completed", "incomplete":
		readResponseEnd(a, n.at("response"))
	}
}

// client speaks one API to a server that has them all.
type client struct {
	*apitest.Client
	wire
	t      *testing.T
	model  *generate.Model
	engine *apitest.Engine // nil if it is the real one
}

func connect(t *testing.T, w wire, m *generate.Model) *client {
	t.Helper()
	slot := new(models.Slot)
	server := api.NewServer(api.Options{Models: slot, Protocol: openai.Protocol{}, Log: slog.New(slog.DiscardHandler)})
	openai.Register(server)
	anthropic.Register(server)
	responses.Register(server)
	slot.Set(m)
	scripted, _ := m.Engine.(*apitest.Engine)
	return &client{apitest.Serve(t, server), w, t, m, scripted}
}

func scripted(t *testing.T, w wire, script apitest.Script) *client {
	t.Helper()
	m, _ := apitest.NewModel(t, script, nil)
	return connect(t, w, m)
}

func (c *client) send(q question, stream bool) *apitest.Response {
	c.t.Helper()
	if q.history == nil {
		q.history = []chat.Message{say(chat.RoleUser, "Hi")}
	}
	body := withoutZeros(c.write(q))
	maps.Copy(body, q.more)
	body["stream"] = stream
	return c.Do(c.route, encode(body))
}

func (c *client) whole(q question) (a answer) {
	c.t.Helper()
	c.readWhole(&a, node{apitest.Decode[any](c.t, wantStatus(c.t, c.send(q, false), 200))})
	return a
}

// streamed also returns the answer as it stood after each event.
func (c *client) streamed(q question) (a answer, steps []string) {
	c.t.Helper()
	for _, e := range c.send(q, true).Events() {
		if !utf8.ValidString(e.Data) || e.Waited > 5*time.Second && c.engine != nil {
			c.t.Errorf("got %q after %v", e.Data, e.Waited)
		}
		if e.Data != "[DONE]" {
			c.readEvent(&a, node{apitest.Decode[any](c.t, e.Data)})
			steps = append(steps, a.String())
		}
	}
	return a, steps
}

// String leaves out the figures and the ids, and spells arguments in one way.
func (a *answer) String() string {
	words := []string{fmt.Sprintf("%q %q", a.Reasoning, a.Text)}
	for _, call := range a.Calls {
		var arguments any
		if json.Unmarshal([]byte(call.Arguments), &arguments) == nil {
			call.Arguments = encode(arguments)
		}
		words = append(words, call.Name+"("+call.Arguments+")")
	}
	return strings.Join(append(words, a.Ending), " ")
}

// want checks the answer, both whole and streamed.
func (c *client) want(q question, want string) {
	c.t.Helper()
	whole := c.whole(q)
	streamed, _ := c.streamed(q)
	if whole.String() != want || streamed.String() != want || whole.Prompt != streamed.Prompt ||
		whole.Generated != streamed.Generated {
		c.t.Errorf("whole    %#v\nstreamed %#v\nwant     %s", whole, streamed, want)
	}
}

func (c *client) lastRequest() contract.Request {
	requests := c.engine.Requests()
	return requests[len(requests)-1]
}

func (c *client) lastPrompt() string { return c.model.Text.Tokenizer.Decode(c.lastRequest().Prompt) }

func (c *client) wantInPrompt(parts ...string) {
	c.t.Helper()
	for _, part := range parts {
		if prompt := c.lastPrompt(); !strings.Contains(prompt, part) {
			c.t.Errorf("the prompt lacks %q:\n%s", part, prompt)
		}
	}
}

func say(role chat.Role, text string) chat.Message { return chat.Message{Role: role, Content: text} }
