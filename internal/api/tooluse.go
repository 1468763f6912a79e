package api

import (
	"cmp"
	"slices"

	"strata/internal/chat"
	"strata/internal/sample"
)

// ToolChoice says whether an answer may, must or must not call a tool.
type ToolChoice int

// The choices.
const (
	ToolsAuto ToolChoice = iota
	ToolsNone
	ToolsRequired
)

// ToolUse steers an answer's calls. The zero value leaves them to the model.
type ToolUse struct {
	Choice  ToolChoice
	Name    string // with ToolsRequired, the tool to call; empty for any
	OneCall bool   // end the answer after its first call
}

// callMarker is the token that opens a call in every format that chat reads.
const callMarker = "<tool_call>"

// banCalls keeps the model from starting a call, which would otherwise reach the client as text.
func (m *Model) banCalls(p *sample.Params) {
	if ids := m.Text.Tokenizer.Encode(callMarker); len(ids) == 1 {
		if p.LogitBias == nil {
			p.LogitBias = map[int32]float32{}
		}
		p.LogitBias[ids[0]] = -1e9
	}
}

// openCall forces a call by writing its opening for the model, which so does not reason first. The
// template shows how a call is written. It returns the longer prompt, and the end of it that belongs
// to the answer.
func (m *Model) openCall(c chat.Conversation, plain *chat.Prompt, name string) (prompt, given []int32, err error) {
	switch {
	case len(c.Tools) == 0:
		return nil, nil, Invalid("tool_choice", "requires a call, but there are no tools")
	case name == "" && len(c.Tools) == 1:
		name = c.Tools[0].Name
	case name != "" && !slices.ContainsFunc(c.Tools, func(t chat.Tool) bool { return t.Name == name }):
		return nil, nil, Invalid("tool_choice", "names %.100q, which is not among the tools", name)
	}

	called, err := m.withCall(c, cmp.Or(name, c.Tools[0].Name))
	if err != nil {
		return nil, nil, err
	}
	start := commonPrefix(plain.Tokens, called)
	length, ok := untilCall(plain.NewParser(nil), called[start:])
	if !ok {
		return nil, nil, Unsupported("tool_choice", "this model's template has no form of tool call that can be forced")
	}
	end := start + length
	if name == "" {
		// The opening stops where the name begins, which is where a call to an impossible name differs.
		other, err := m.withCall(c, "?")
		if err != nil {
			return nil, nil, err
		}
		end = min(end, commonPrefix(called, other))
	}
	return called[:end], called[min(start, end):end], nil
}

// withCall returns the tokens of the conversation followed by a call to the named tool.
func (m *Model) withCall(c chat.Conversation, name string) ([]int32, error) {
	call := chat.Message{Role: chat.RoleAssistant, ToolCalls: []chat.ToolCall{{ID: "call", Name: name, Arguments: "{}"}}}
	c.Messages = append(slices.Clip(c.Messages), call)
	prompt, err := m.render(c)
	if err != nil {
		return nil, err
	}
	return prompt.Tokens, nil
}

// untilCall counts the tokens up to the one that names a call, if the answer opens with a call.
func untilCall(parser *chat.Parser, answer []int32) (int, bool) {
	for i, id := range answer {
		if events := parser.Token(id); len(events) > 0 {
			return i + 1, events[0].Kind == chat.EventCall
		}
	}
	return 0, false
}

func commonPrefix(a, b []int32) int {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}
