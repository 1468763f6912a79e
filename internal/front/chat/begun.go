package chat

import (
	"strings"

	"strata/internal/text/markup"
)

// Continuation says whether the answer goes on from a last message by the assistant, rather than follow it.
type Continuation uint8

// The continuations. From ContinueMessage on they are demands: a conversation that can't be continued is refused.
const (
	ContinueNever     Continuation = iota
	ContinueIfAble                 // from the message's text
	ContinueMessage                // from its text or, if it has only reasoning, from that
	ContinueText                   // from its text, even if that is empty
	ContinueReasoning              // from its reasoning
)

// begun is the part of the answer that the client has written.
type begun struct {
	Message
	reasons bool // it has opened the reasoning, even if the template would not
	answers bool // it is past the reasoning
}

// takeBegun removes and returns the answer that is to be continued, if there is one.
func (d *dialect) takeBegun(c *Conversation) (begun, error) {
	last := len(c.Messages) - 1
	able := last > 0 && c.Messages[last].Role == RoleAssistant && len(c.Messages[last].ToolCalls) == 0
	switch {
	case c.Continue == ContinueNever || c.Continue == ContinueIfAble && !able:
		return begun{}, nil
	case !able:
		return begun{}, requestErrorf("to be continued, the last message must be the assistant's, " +
			"follow another and have no tool calls")
	}
	b := begun{Message: c.Messages[last]}
	c.Messages = c.Messages[:last]
	b.Content = new(dialect).content(b.Message, nil)
	if c.Continue == ContinueIfAble {
		b.answers = b.Content != ""
		return b, nil
	}

	// Some clients send the reasoning in the text, between its tags.
	rest, opens := strings.CutPrefix(strings.TrimLeft(b.Content, markup.Whitespace), markup.ThinkOpen)
	if opens && d.knowsThinkTags {
		b.reasons = true
		b.Reasoning, b.Content, b.answers = strings.Cut(strings.TrimLeft(rest, "\n"), markup.ThinkClose)
		b.Content = strings.TrimLeft(b.Content, "\n")
	}
	if c.Continue == ContinueReasoning {
		b.Content = ""
		b.answers = false
	}
	b.reasons = d.knowsThinkTags && (b.reasons || b.Reasoning != "")
	b.answers = b.answers || b.Content != "" || c.Continue == ContinueText
	if b.answers {
		b.Reasoning = strings.TrimRight(b.Reasoning, "\n")
	}
	return b, nil
}
