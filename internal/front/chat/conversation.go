// Package chat is the one conversation model behind every wire protocol. It turns messages into the tokens of a
// prompt, through the model's own template, and the model's tokens into reasoning, text and tool-call events.
package chat

import (
	"encoding/json"
	"fmt"
)

// Role says who wrote a message.
type Role string

// The roles of a conversation. They may come in any order.
const (
	RoleSystem    Role = "system"
	RoleDeveloper Role = "developer" // read as RoleSystem
	RoleUser      Role = "user"
	RoleAssistant Role = "assistant"
	RoleTool      Role = "tool"
)

// Conversation is everything that decides a prompt.
type Conversation struct {
	Messages []Message
	Tools    []Tool
	Options
	// CheckText, if set, may refuse the rendered text before it is tokenised.
	CheckText func(quoted string) error
}

// Options steer the template. The zero value leaves every choice to the model.
type Options struct {
	// Effort is any client's name for how long to think, such as "minimal" or "high". It becomes the nearest
	// level that the template knows, and "none" turns thinking off.
	Effort string
	// Thinking turns thinking on or off, whatever Effort says.
	Thinking *bool
	// TemplateArgs is a JSON object of further template variables, which outrank Effort and Thinking.
	TemplateArgs json.RawMessage
	// NoToolCalls shows the tools to the model, so that the prompt stays the same, but reads no calls from the answer.
	NoToolCalls bool
	// MustCall says that the answer will be made to call a tool, even if the template has no place to show one.
	MustCall bool
	// OneCall says that the client takes no more than one call.
	OneCall bool
	// Continue says whether a last message by the assistant is the start of the answer.
	Continue Continuation
}

// Message is one turn of a conversation.
type Message struct {
	Role    Role
	Content string
	Parts   []Part // follow Content
	// Paragraphs sets the parts apart by blank lines. Otherwise they are joined as the template would.
	Paragraphs bool

	Reasoning string     // of an assistant
	ToolCalls []ToolCall // of an assistant

	ToolCallID string // the call that a tool's message answers
	Name       string // of the tool or the participant, if the client gave one
}

// Part is a piece of a message's content.
type Part struct {
	Text string
	// Picture is shown to the model.
	Picture *Picture
	// Media names what the part holds if the model can't read that. It is told that this was left out, and any Cause.
	Media, Cause string
	// Tool names a tool that is on offer from here on or, if Withdrawn, no longer.
	Tool      string
	Withdrawn bool

	tag string // stands for the Picture in text
}

// MediaImage is the Media of a picture that is left out.
const MediaImage = "image"

// Tool is a function that the model may call.
type Tool struct {
	Name        string
	Description string
	Parameters  json.RawMessage // a JSON schema; may be empty
	// Deferred keeps the tool out of the prompt's opening, so that adding the tool leaves the cached prefix as it is.
	// The tool is shown where a Part names it, and cannot be called before.
	Deferred bool
}

// ToolCall is a call that the model made.
type ToolCall struct {
	ID        string
	Name      string
	Arguments string // JSON text; in a history it may be empty or broken
}

// RequestError is a mistake in a conversation, which its sender can correct.
type RequestError struct{ Reason string }

func (e *RequestError) Error() string { return e.Reason }

func requestErrorf(format string, args ...any) error {
	return &RequestError{Reason: fmt.Sprintf(format, args...)}
}
