package generate

import (
	"math"
	"strings"

	"strata/internal/front/chat"
	"strata/internal/text/jsonsize"
)

// Rendering and tokenising take many times a text's size in memory, so a prompt is measured first.
const (
	// quickBytes of text are always tokenised whole, so that a refusal has the exact count.
	quickBytes = 1 << 20
	// MaxTextBytes is eight times what prose takes to fill a context of 262,144 tokens.
	MaxTextBytes = 8 << 20
	// maxValues bounds the JSON values that a template is given. Each takes a token at least, and up to a kilobyte.
	maxValues = 1 << 18
	// sampleBytes of a long text are tokenised at a time, to estimate its tokens.
	sampleBytes = 64 << 10
	// margin covers the tokens that cutting a text into samples adds.
	margin = 2
	// anyLength is the limit of a prompt that is only counted.
	anyLength = math.MaxInt32 / margin
)

// Encode returns the tokens of a plain prompt. One that is far too long for the context is refused without that work.
func (m *Model) Encode(field, text string) ([]int32, error) {
	if err := m.checkText(field, text, m.Engine.Context()); err != nil {
		return nil, err
	}
	return m.Text.Tokenizer.EncodePrompt(text), nil
}

// checkGap refuses the text around a gap if it is far too long for the context.
func (m *Model) checkGap(g chat.Gap) error {
	texts := []string{g.Prefix, g.Suffix, g.Begun}
	for _, f := range g.Files {
		texts = append(texts, f.Name, f.Text)
	}
	return m.checkText("prompt", strings.Join(texts, ""), m.Engine.Context())
}

// checkText refuses a text that clearly has more tokens than a limit. It reads no more of it than that takes.
func (m *Model) checkText(field, text string, limit int) error {
	if len(text) <= quickBytes {
		return nil
	}
	if len(text) > MaxTextBytes {
		return m.TooMuchText(field, len(text), text)
	}
	tokens := 0
	for read := 0; read < len(text) && len(text) > margin*limit; {
		sampled, bytes := m.sample(text[read:])
		tokens += sampled
		read += bytes
		if tokens > margin*limit {
			return &TooLongError{Field: field, Size: tokens * len(text) / read, Limit: limit, Estimated: true}
		}
	}
	return nil
}

// sample tokenises the beginning of a text, which may be quoted.
func (m *Model) sample(text string) (tokens, bytes int) {
	bytes = min(len(text), sampleBytes)
	ids, _ := m.Text.Tokenizer.EncodeQuoted(text[:bytes])
	return len(ids), bytes
}

// TooMuchText is the error for more than MaxTextBytes, of which some are given. If it can, it speaks of tokens, by
// which agents judge how much of their history to drop.
func (m *Model) TooMuchText(field string, total int, some string) error {
	tokens, bytes := m.sample(some)
	if estimate, limit := tokens*total/bytes, m.Engine.Context(); estimate > limit {
		return &TooLongError{Field: field, Size: estimate, Limit: limit, Estimated: true}
	}
	return &TooLongError{Field: field, Size: total, Limit: MaxTextBytes, Unit: "bytes of text"}
}

// checkConversation refuses a conversation that is too large to render.
func (m *Model) checkConversation(c *chat.Conversation) error {
	if total, longest := measureText(c); total > MaxTextBytes {
		return m.TooMuchText("messages", total, longest)
	}

	values := jsonsize.Values(c.TemplateArgs)
	for _, tool := range c.Tools {
		if !tool.Deferred {
			values += jsonsize.Values(tool.Parameters)
		}
	}
	for _, message := range c.Messages {
		values += 1 + len(message.ToolCalls)
		for _, call := range message.ToolCalls {
			values += jsonsize.Values([]byte(call.Arguments))
		}
	}
	if limit := max(maxValues, m.Engine.Context()); values > limit {
		return &TooLongError{Field: "messages", Size: values, Limit: limit, Unit: "JSON values"}
	}
	return nil
}

// measureText returns the size of all the text that a template is given, and its longest piece.
func measureText(c *chat.Conversation) (total int, longest string) {
	add := func(texts ...string) {
		for _, text := range texts {
			total += len(text)
			if len(text) > len(longest) {
				longest = text
			}
		}
	}
	add(string(c.TemplateArgs))
	for _, tool := range c.Tools {
		if !tool.Deferred {
			add(tool.Name, tool.Description, string(tool.Parameters))
		}
	}
	for _, m := range c.Messages {
		add(m.Content, m.Reasoning, m.Name, m.ToolCallID)
		for _, part := range m.Parts {
			add(part.Text, part.Tool)
		}
		for _, call := range m.ToolCalls {
			add(call.ID, call.Name, call.Arguments)
		}
	}
	return total, longest
}
