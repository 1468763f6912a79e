package anthropic

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"strata/internal/front/api"
	"strata/internal/front/chat"
)

type turn struct {
	Role    chat.Role       `json:"role"`
	Content json.RawMessage `json:"content"`
}

// block has the fields of all the blocks that we read. They are loosely typed, since a new kind of block may give the
// same name another type.
type block struct {
	Type      string          `json:"type"`
	Text      any             `json:"text"`
	Thinking  any             `json:"thinking"`
	ID        any             `json:"id"`
	Name      any             `json:"name"`
	ToolName  any             `json:"tool_name"`
	ToolUseID any             `json:"tool_use_id"`
	IsError   any             `json:"is_error"`
	Input     json.RawMessage `json:"input"`
	Content   json.RawMessage `json:"content"`
	Tool      json.RawMessage `json:"tool"`
	api.PictureFields
}

func text(v any) string {
	s, _ := v.(string)
	return s
}

func readBlocks(field string, content json.RawMessage, read func(field string, b block) error) error {
	return api.ReadContent(field, content, func(text string) block { return block{Type: "text", Text: text} }, read)
}

func (q *query) readHistory(r *request) error {
	if len(r.Messages) == 0 {
		return api.Invalid("messages", "must hold at least one message")
	}
	if api.Kind(r.System) != api.JSONNull {
		if err := q.readTurn("system", turn{chat.RoleSystem, r.System}); err != nil {
			return err
		}
	}
	return api.ReadEach("messages", r.Messages, func(field string, in turn) error {
		roles := []chat.Role{chat.RoleUser, chat.RoleAssistant, chat.RoleSystem, chat.RoleDeveloper}
		if !slices.Contains(roles, in.Role) {
			return api.Invalid(field+".role", "must be user, assistant or system, not %.40q", in.Role)
		}
		if api.Kind(in.Content) == api.JSONNull && in.Role == chat.RoleUser {
			return api.Invalid(field+".content", "is required")
		}
		return q.readTurn(field+".content", in)
	})
}

// readTurn adds a message for each tool result, and then one for the other blocks.
func (q *query) readTurn(field string, in turn) error {
	m := chat.Message{Role: in.Role, Paragraphs: true}
	before := len(q.Messages)
	var reasoning strings.Builder
	err := readBlocks(field, in.Content, func(field string, b block) error {
		switch b.Type {
		case "thinking":
			reasoning.WriteString(text(b.Thinking))
		case "redacted_thinking":
		case "tool_use":
			call := chat.ToolCall{ID: text(b.ID), Name: text(b.Name), Arguments: api.ReadArguments(b.Input)}
			m.ToolCalls = append(m.ToolCalls, call)
		case "tool_result":
			return q.readResult(field, b)
		default:
			return q.addPart(&m, field, b)
		}
		return nil
	})
	m.Reasoning = reasoning.String()
	// A turn with no text is left out if it had tool results, or if it is a system message with only settings.
	if len(m.Parts) > 0 || len(q.Messages) == before && m.Role != chat.RoleSystem {
		q.Messages = append(q.Messages, m)
	}
	return err
}

func (q *query) readResult(field string, b block) error {
	m := chat.Message{Role: chat.RoleTool, ToolCallID: text(b.ToolUseID), Paragraphs: true}
	if b.IsError == true {
		m.Content = "The call failed."
	}
	addPart := func(field string, b block) error { return q.addPart(&m, field, b) }
	err := readBlocks(field+".content", b.Content, addPart)
	q.Messages = append(q.Messages, m)
	return err
}

func (q *query) addPart(m *chat.Message, field string, b block) (err error) {
	source, _ := b.Source.(map[string]any)
	part, isPicture := b.Picture(b.Type)
	_, hasText := b.Text.(string)
	switch {
	case isPicture:
	case hasText:
		part.Text = text(b.Text)
	case b.Type == "":
		return api.Invalid(field+".type", "is required")
	case b.Type == "text":
		return api.Invalid(field+".text", "must be a string")
	case b.Type == "document" && source["type"] == "text":
		part.Text = text(source["data"])
	case b.Type == "tool_reference":
		part.Tool = text(b.ToolName)
	case b.Type == "tool_addition" || b.Type == "tool_removal":
		part, err = q.readChange(field, b)
	case api.Kind(b.Content) == api.JSONString: // such as a summary that stands for earlier turns
		part.Text = api.ReadArguments(b.Content)
	default:
		part.Media = b.Type
	}
	m.Parts = append(m.Parts, part)
	return err
}

// readChange reads a block that adds or removes a tool, which it names or defines.
func (q *query) readChange(field string, b block) (chat.Part, error) {
	var change struct {
		tool
		ToolName   string `json:"tool_name"`
		Definition *tool  `json:"definition"`
	}
	_ = json.Unmarshal(b.Tool, &change) // a form that we do not know names no tool
	defined := *cmp.Or(change.Definition, &change.tool)
	defined.Name = cmp.Or(defined.Name, change.ToolName, text(b.Name), text(b.ToolName))
	part := chat.Part{Tool: defined.Name, Withdrawn: b.Type == "tool_removal"}
	known := slices.ContainsFunc(q.Tools, func(t chat.Tool) bool { return t.Name == part.Tool })
	if part.Tool == "" || part.Withdrawn || known {
		return part, nil
	}
	defined.Type = ""
	defined.Deferred = true
	return part, q.addTool(field+".tool", defined)
}
