package responses

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"strings"

	"strata/internal/front/api"
	"strata/internal/front/api/openai"
	"strata/internal/front/chat"
)

// sealPrefix versions our encrypted_content, which is all that some clients send back of the reasoning. It is only
// encoded: the same text goes to the client in the clear.
const sealPrefix = "strata1:"

func seal(reasoning string) string {
	return sealPrefix + base64.StdEncoding.EncodeToString([]byte(reasoning))
}

func unseal(sealed string) string {
	encoded, ours := strings.CutPrefix(sealed, sealPrefix)
	if text, err := base64.StdEncoding.DecodeString(encoded); ours && err == nil {
		return strings.ToValidUTF8(string(text), "\uFFFD")
	}
	return ""
}

// item has the fields of all the input items that we read.
type item struct {
	Type      string          `json:"type"`
	Role      chat.Role       `json:"role"`
	Content   json.RawMessage `json:"content"`
	Summary   json.RawMessage `json:"summary"`
	Sealed    string          `json:"encrypted_content"`
	CallID    string          `json:"call_id"`
	Name      string          `json:"name"`
	Namespace string          `json:"namespace"`
	Arguments json.RawMessage `json:"arguments"`
	Input     json.RawMessage `json:"input"`
	Output    json.RawMessage `json:"output"`
}

// history gathers the items of each of the assistant's turns into one message.
type history []chat.Message

func readHistory(r *request) (h history, err error) {
	if r.Instructions != nil && *r.Instructions != "" {
		h = append(h, chat.Message{Role: chat.RoleSystem, Content: *r.Instructions})
	}
	asItem := func(string) item { return item{Role: chat.RoleUser, Content: r.Input} }
	err = api.ReadContent("input", r.Input, asItem, h.add)
	if err == nil && len(h) == 0 {
		err = api.Invalid("input", "must hold at least one message")
	}
	h.dropLoneReasoning()
	return h, err
}

func (h *history) add(field string, in item) (err error) {
	m := chat.Message{Role: chat.RoleAssistant, Paragraphs: true}
	switch in.Type {
	case "message", "":
		return h.addMessage(field, in)
	case "reasoning":
		h.dropLoneReasoning()
		m.Reasoning = cmp.Or(partsText(in.Content, ""), unseal(in.Sealed), partsText(in.Summary, "\n\n"))
	case "function_call", "custom_tool_call":
		call := chat.ToolCall{
			ID: in.CallID, Name: fullName(in.Namespace, in.Name), Arguments: api.ReadArguments(in.Arguments),
		}
		if in.Type == "custom_tool_call" {
			call.Arguments = `{"input":` + cmp.Or(string(in.Input), `""`) + "}"
		}
		if turn := h.openTurn(); turn != nil {
			turn.ToolCalls = append(turn.ToolCalls, call)
			return nil
		}
		m.ToolCalls = []chat.ToolCall{call}
	case "function_call_output", "custom_tool_call_output":
		m.Role = chat.RoleTool
		m.ToolCallID = in.CallID
		if api.Kind(in.Output) == api.JSONObject {
			m.Content = string(in.Output)
		} else {
			m.Parts, err = openai.ReadParts(field+".output", in.Output)
		}
	case "item_reference":
		return api.Unsupported(field, storesNothing)
	default: // such as the record of a search that another server ran
		return nil
	}
	*h = append(*h, m)
	return err
}

func (h *history) addMessage(field string, in item) error {
	switch in.Role {
	case chat.RoleSystem, chat.RoleDeveloper, chat.RoleUser, chat.RoleAssistant:
	default:
		return api.Invalid(field+".role", "must be system, developer, user or assistant, not %.40q", in.Role)
	}
	parts, err := openai.ReadParts(field+".content", in.Content)
	turn := h.openTurn()
	if in.Role == chat.RoleAssistant && turn != nil && (len(turn.Parts) == 0 || len(turn.ToolCalls) > 0) {
		turn.Parts = append(turn.Parts, parts...)
	} else {
		*h = append(*h, chat.Message{Role: in.Role, Parts: parts, Paragraphs: true})
	}
	return err
}

// openTurn returns the last message, if it is the assistant's.
func (h *history) openTurn() *chat.Message {
	if n := len(*h); n > 0 && (*h)[n-1].Role == chat.RoleAssistant {
		return &(*h)[n-1]
	}
	return nil
}

// dropLoneReasoning drops a last turn that has only reasoning, which is what a client keeps of a stream that broke.
// The retry then has the same prompt as the first try, and so do later turns, so the prefix cache serves them all.
func (h *history) dropLoneReasoning() {
	if turn := h.openTurn(); turn != nil && len(turn.Parts) == 0 && len(turn.ToolCalls) == 0 {
		*h = (*h)[:len(*h)-1]
	}
}

func partsText(raw json.RawMessage, separator string) string {
	parts, _ := openai.ReadParts("", raw) // reasoning that cannot be read is left out
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = part.Text
	}
	return strings.Join(texts, separator)
}
