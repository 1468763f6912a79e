package openai

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"strata/internal/front/api"
	"strata/internal/front/chat"
	"strata/internal/front/generate"
)

type chatRequest struct {
	Options
	Messages          []json.RawMessage `json:"messages"`
	Tools             []json.RawMessage `json:"tools"`
	ToolChoice        json.RawMessage   `json:"tool_choice"`
	ParallelToolCalls *bool             `json:"parallel_tool_calls"`

	// Read only to be refused.
	Functions  []json.RawMessage `json:"functions"`
	Modalities []string          `json:"modalities"`
	Echo       any               `json:"echo"`
	WebSearch  json.RawMessage   `json:"web_search_options"`
}

var chatRoute = api.Route{Limit: "max_completion_tokens", LeastLimit: 1}

// job checks the request and translates it.
func (r *chatRequest) job(m *generate.Model, x *api.Exchange) (*generate.Job, error) {
	conversation, conversationErr := r.conversation()
	use, useErr := ReadToolUse(r.ToolChoice, r.ParallelToolCalls)
	settings, settingsErr := r.read(x.Fields, chatRoute)
	steerErr := x.Fields.Steer(&conversation.Options, &settings)
	if err := cmp.Or(conversationErr, useErr, settingsErr, steerErr, r.check(conversation.Continue)); err != nil {
		return nil, err
	}
	settings.Aside = x.Aside
	return m.Chat(conversation, use, settings)
}

func (r *chatRequest) check(continuation chat.Continuation) error {
	switch {
	case len(r.Functions) > 0:
		return api.Unsupported("functions", "use tools")
	case slices.ContainsFunc(r.Modalities, func(m string) bool { return m != "text" }):
		return api.Unsupported("modalities", "answers are text only")
	case api.Kind(r.WebSearch) != api.JSONNull:
		return api.Unsupported("web_search_options", "the server does not search the web")
	case r.Echo == true && continuation != chat.ContinueNever:
		return api.Unsupported("echo", "the answer holds only what the model adds to the last message")
	case r.TopLogprobs != 0 && !r.logprobs:
		return api.Invalid("top_logprobs", "needs logprobs to be true")
	}
	return nil
}

func (r *chatRequest) conversation() (c chat.Conversation, err error) {
	if len(r.Messages) == 0 {
		return c, api.Invalid("messages", "must hold at least one message")
	}
	err = api.ReadEach("messages", r.Messages, func(field string, in requestMessage) error {
		m, err := readMessage(field, in)
		c.Messages = append(c.Messages, m)
		c.Continue = chat.ContinueNever
		if in.Prefix == true || in.Partial == true {
			c.Continue = chat.ContinueIfAble
		}
		return err
	})
	if err != nil {
		return c, err
	}
	err = api.ReadEach("tools", r.Tools, func(field string, in functionItem) error {
		schema, err := api.ReadObject(field+".function.parameters", in.Function.Parameters)
		tool := chat.Tool{Name: in.Function.Name, Description: in.Function.Description, Parameters: schema}
		c.Tools = append(c.Tools, tool)
		return cmp.Or(err, in.check(field))
	})
	return c, err
}

type requestMessage struct {
	Role             chat.Role         `json:"role"`
	Content          json.RawMessage   `json:"content"`
	Name             string            `json:"name"`
	ReasoningContent string            `json:"reasoning_content"`
	Reasoning        string            `json:"reasoning"` // vLLM's newer name for it
	ToolCalls        []json.RawMessage `json:"tool_calls"`
	ToolCallID       string            `json:"tool_call_id"`

	// These are loosely typed, since other programs may use the names for other things.
	Thinking any `json:"thinking"` // ollama's name for the reasoning
	Prefix   any `json:"prefix"`   // Mistral's and DeepSeek's mark on a message that is to be continued
	Partial  any `json:"partial"`  // Qwen's
}

func readMessage(field string, in requestMessage) (chat.Message, error) {
	thinking, _ := in.Thinking.(string)
	reasoning := cmp.Or(in.ReasoningContent, in.Reasoning, thinking)
	m := chat.Message{Role: in.Role, Name: in.Name, Reasoning: reasoning, ToolCallID: in.ToolCallID}
	switch in.Role {
	case chat.RoleSystem, chat.RoleDeveloper, chat.RoleUser, chat.RoleAssistant, chat.RoleTool:
	case "function": // the older name
		m.Role = chat.RoleTool
	default:
		return m, api.Invalid(field+".role", "must be system, developer, user, assistant or tool, not %.40q", in.Role)
	}
	if api.Kind(in.Content) == api.JSONNull && m.Role != chat.RoleAssistant && m.Role != chat.RoleTool {
		return m, api.Invalid(field+".content", "is required")
	}
	callsErr := api.ReadEach(field+".tool_calls", in.ToolCalls, func(_ string, in functionItem) error {
		call := chat.ToolCall{ID: in.ID, Name: in.Function.Name, Arguments: api.ReadArguments(in.Function.Arguments)}
		m.ToolCalls = append(m.ToolCalls, call)
		return nil
	})
	var err error
	m.Parts, err = ReadParts(field+".content", in.Content)
	return m, cmp.Or(callsErr, err)
}

// functionItem is the form of a tool, and of a call to it.
type functionItem struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name        string          `json:"name"`
		Description string          `json:"description"`
		Parameters  json.RawMessage `json:"parameters"`
		Arguments   json.RawMessage `json:"arguments"`
	} `json:"function"`
}

func (f functionItem) check(field string) error {
	if f.Type != "" && f.Type != "function" {
		return api.Unsupported(field+".type", fmt.Sprintf("the only type is \"function\", not %.40q", f.Type))
	}
	if f.Function.Name == "" {
		return api.Invalid(field+".function.name", "is required")
	}
	return nil
}
