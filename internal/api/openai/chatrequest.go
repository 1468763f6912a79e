package openai

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"strata/internal/api"
	"strata/internal/chat"
)

type chatRequest struct {
	Options
	Messages            []json.RawMessage `json:"messages"`
	Tools               []json.RawMessage `json:"tools"`
	ToolChoice          json.RawMessage   `json:"tool_choice"`
	ParallelToolCalls   *bool             `json:"parallel_tool_calls"`
	MaxCompletionTokens *int              `json:"max_completion_tokens"`
	Logprobs            bool              `json:"logprobs"`
	TopLogprobs         int               `json:"top_logprobs"`
	ReasoningEffort     string            `json:"reasoning_effort"`
	TemplateArgs        json.RawMessage   `json:"chat_template_kwargs"`

	// Read only to be refused.
	Functions  []json.RawMessage `json:"functions"`
	Modalities []string          `json:"modalities"`
	WebSearch  json.RawMessage   `json:"web_search_options"`
}

// job checks the request and translates it.
func (r *chatRequest) job(m *api.Model) (*api.Job, error) {
	conversation, err1 := r.conversation()
	use, err2 := r.toolUse()
	settings, err3 := r.settings()
	if err := cmp.Or(err1, err2, err3, r.check()); err != nil {
		return nil, err
	}
	settings.MaxTokens = cmp.Or(r.MaxCompletionTokens, r.MaxTokens)
	settings.Logprobs, settings.TopLogprobs = r.Logprobs, r.TopLogprobs
	return m.Chat(conversation, use, settings)
}

func (r *chatRequest) check() error {
	switch {
	case len(r.Functions) > 0:
		return api.Unsupported("functions", "use tools")
	case slices.ContainsFunc(r.Modalities, func(m string) bool { return m != "text" }):
		return api.Unsupported("modalities", "answers are text only")
	case kind(r.WebSearch) != jsonNull:
		return api.Unsupported("web_search_options", "the server does not search the web")
	case r.TopLogprobs > 0 && !r.Logprobs:
		return api.Invalid("top_logprobs", "needs logprobs to be true")
	}
	return cmp.Or(
		checkAtLeast("max_tokens", r.MaxTokens, 1),
		checkAtLeast("max_completion_tokens", r.MaxCompletionTokens, 1),
		checkTopLogprobs("top_logprobs", r.TopLogprobs),
	)
}

func (r *chatRequest) conversation() (c chat.Conversation, err error) {
	c.Effort = r.ReasoningEffort
	switch kind(r.TemplateArgs) {
	case jsonNull:
	case jsonObject:
		c.TemplateArgs = r.TemplateArgs
	default:
		return c, api.Invalid("chat_template_kwargs", "must be an object")
	}
	if len(r.Messages) == 0 {
		return c, api.Invalid("messages", "must hold at least one message")
	}
	if c.Messages, err = readEach("messages", r.Messages, readMessage); err != nil {
		return c, err
	}
	c.Tools, err = readEach("tools", r.Tools, readTool)
	return c, err
}

// readEach decodes the items of an array one by one, so that an error can give the index.
func readEach[Wire, T any](field string, items []json.RawMessage, read func(field string, item Wire) (T, error)) ([]T, error) {
	var out []T
	for i, raw := range items {
		field := fmt.Sprintf("%s[%d]", field, i)
		var item Wire
		if err := api.Unmarshal(field, raw, &item); err != nil {
			return nil, err
		}
		value, err := read(field, item)
		if err != nil {
			return nil, err
		}
		out = append(out, value)
	}
	return out, nil
}

type requestMessage struct {
	Role             chat.Role         `json:"role"`
	Content          json.RawMessage   `json:"content"`
	Name             string            `json:"name"`
	ReasoningContent string            `json:"reasoning_content"`
	Reasoning        string            `json:"reasoning"` // vLLM's newer name for it
	ToolCalls        []json.RawMessage `json:"tool_calls"`
	ToolCallID       string            `json:"tool_call_id"`
}

func readMessage(field string, in requestMessage) (m chat.Message, err error) {
	m = chat.Message{Role: in.Role, Name: in.Name, Reasoning: cmp.Or(in.ReasoningContent, in.Reasoning), ToolCallID: in.ToolCallID}
	switch in.Role {
	case chat.RoleSystem, chat.RoleDeveloper, chat.RoleUser, chat.RoleAssistant, chat.RoleTool:
	default:
		return m, api.Invalid(field+".role", "must be system, developer, user, assistant or tool, not %.40q", in.Role)
	}
	if m.ToolCalls, err = readEach(field+".tool_calls", in.ToolCalls, readCall); err != nil {
		return m, err
	}

	field += ".content"
	switch kind(in.Content) {
	case jsonNull:
		if in.Role != chat.RoleAssistant && in.Role != chat.RoleTool {
			err = api.Invalid(field, "is required")
		}
	case jsonString:
		err = api.Unmarshal(field, in.Content, &m.Content)
	case jsonArray:
		var parts []json.RawMessage
		if err = api.Unmarshal(field, in.Content, &parts); err == nil {
			m.Parts, err = readEach(field, parts, readPart)
		}
	default:
		err = api.Invalid(field, "must be a string or an array of parts")
	}
	return m, err
}

type requestPart struct {
	Type    string  `json:"type"`
	Text    *string `json:"text"`
	Refusal string  `json:"refusal"`
}

func readPart(field string, in requestPart) (chat.Part, error) {
	switch {
	case in.Type == "":
		return chat.Part{}, api.Invalid(field+".type", "is required")
	case in.Type == "refusal":
		return chat.Part{Text: in.Refusal}, nil
	case in.Type != "text":
		return chat.Part{}, api.Unsupported(field, fmt.Sprintf("the server reads only text, not %.40q", in.Type))
	case in.Text == nil:
		return chat.Part{}, api.Invalid(field+".text", "is required")
	}
	return chat.Part{Text: *in.Text}, nil
}

// functionItem is the form of a tool, of a call to it and of the choice of it.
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

func readTool(field string, in functionItem) (chat.Tool, error) {
	tool := chat.Tool{Name: in.Function.Name, Description: in.Function.Description}
	switch kind(in.Function.Parameters) {
	case jsonNull:
	case jsonObject:
		tool.Parameters = in.Function.Parameters
	default:
		return tool, api.Invalid(field+".function.parameters", "must be an object")
	}
	return tool, in.check(field)
}

func readCall(field string, in functionItem) (chat.ToolCall, error) {
	call := chat.ToolCall{ID: in.ID, Name: in.Function.Name}
	err := in.check(field)
	switch arguments := in.Function.Arguments; kind(arguments) {
	case jsonNull:
	case jsonString:
		err = cmp.Or(err, api.Unmarshal(field+".function.arguments", arguments, &call.Arguments))
	default: // some clients send the arguments decoded
		call.Arguments = string(arguments)
	}
	return call, err
}

func (r *chatRequest) toolUse() (api.ToolUse, error) {
	const field = "tool_choice"
	use := api.ToolUse{OneCall: r.ParallelToolCalls != nil && !*r.ParallelToolCalls}
	if kind(r.ToolChoice) == jsonObject {
		var named functionItem
		err := api.Unmarshal(field, r.ToolChoice, &named)
		use.Choice, use.Name, use.OneCall = api.ToolsRequired, named.Function.Name, true
		return use, cmp.Or(err, named.check(field))
	}
	mode := "auto"
	if kind(r.ToolChoice) != jsonNull {
		if err := api.Unmarshal(field, r.ToolChoice, &mode); err != nil {
			return use, err
		}
	}
	switch mode {
	case "auto":
	case "none":
		use.Choice = api.ToolsNone
	case "required":
		use.Choice = api.ToolsRequired
	default:
		return use, api.Invalid(field, "must be auto, none, required or a function, not %.40q", mode)
	}
	return use, nil
}
