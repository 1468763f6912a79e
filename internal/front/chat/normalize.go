package chat

import (
	"fmt"
	"slices"
	"strings"

	"strata/internal/text/markup"
)

// billingPrefix begins a line that Claude Code puts first in its system text. It says nothing to a model, and differs
// between conversations that could otherwise share their opening.
const billingPrefix = "x-anthropic-billing-header:"

// normalize turns the messages that clients send into ones that the template takes. No turn is moved, so a
// conversation that only grows has a prompt that only grows.
func (d *dialect) normalize(messages []Message, tools []Tool) ([]Message, error) {
	if len(messages) == 0 {
		return nil, requestErrorf("a conversation needs at least one message")
	}
	flat := make([]Message, 0, len(messages))
	unshown := deferredTools(tools)
	opening := true // there have been only system messages
	for i, m := range messages {
		switch m.Role {
		case RoleSystem, RoleDeveloper:
			m = withoutBilling(m)
			m.Role = RoleSystem
		case RoleUser, RoleAssistant, RoleTool:
		default:
			return nil, requestErrorf("message %d has the unknown role %.40q", i, m.Role)
		}
		m.Content = d.content(m, unshown)
		m.Parts = nil
		if opening && m.Role == RoleTool { // templates expect it to follow another turn
			flat = append(flat, Message{Role: RoleUser})
		}
		opening = opening && m.Role == RoleSystem
		refusedSystem := m.Role == RoleSystem && (!d.takesSystem || !opening && !d.takesLateSystem)
		refusedResult := m.Role == RoleTool && d.resultsFault != nil
		if refusedSystem || refusedResult {
			m = asUser(m)
		}
		if m.Role == RoleAssistant && d.knowsThinkTags {
			m = withReasoningApart(m)
		}
		flat = append(flat, m)
	}
	orderResults(flat)
	if d.needsUser && !slices.ContainsFunc(flat, func(m Message) bool { return m.Role == RoleUser }) {
		flat = slices.Insert(flat, openingLength(flat), Message{Role: RoleUser})
	}
	return merge(flat, func(m Message, first bool) bool {
		return first && m.Role == RoleSystem || m.Role == RoleUser && !d.takesRepeats
	}), nil
}

// plainest is the last resort for a history that the template refuses: user and assistant by turns, with only text.
func plainest(messages []Message) []Message {
	flat := []Message{{Role: RoleUser}}
	for _, m := range messages {
		if m.Role == RoleSystem || m.Role == RoleTool {
			m = asUser(m)
		}
		content := []byte(m.Content)
		for _, call := range m.ToolCalls {
			content = fmt.Appendf(content, "\n[called %s with %s]", call.Name, call.Arguments)
		}
		flat = append(flat, Message{Role: m.Role, Content: string(content)})
	}
	if flat[len(flat)-1].Role != RoleUser {
		flat = append(flat, Message{Role: RoleUser})
	}
	return merge(flat, func(Message, bool) bool { return true })
}

// openingLength counts the system messages at the start.
func openingLength(messages []Message) (n int) {
	for n < len(messages) && (messages[n].Role == RoleSystem || messages[n].Role == RoleDeveloper) {
		n++
	}
	return n
}

// merge joins each mergeable message with those of its role that follow it.
func merge(flat []Message, mergeable func(m Message, first bool) bool) (out []Message) {
	for len(flat) > 0 {
		m := flat[0]
		texts := []string{m.Content}
		merges := mergeable(m, len(out) == 0)
		for n := 1; merges && n < len(flat) && flat[n].Role == m.Role; n++ {
			texts = append(texts, flat[n].Content)
		}
		flat = flat[len(texts):]
		m.Content = joinTexts(texts, "\n\n")
		out = append(out, m)
	}
	return out
}

func joinTexts(texts []string, separator string) string {
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), separator)
}

func asUser(m Message) Message {
	tag := "system"
	if m.Role == RoleTool {
		tag = "tool_response"
	}
	return Message{Role: RoleUser, Content: "<" + tag + ">\n" + m.Content + "\n</" + tag + ">"}
}

func withoutBilling(m Message) Message {
	text := &m.Content
	if m.Content == "" && len(m.Parts) > 0 {
		m.Parts = slices.Clone(m.Parts)
		text = &m.Parts[0].Text
	}
	if strings.HasPrefix(*text, billingPrefix) {
		_, *text, _ = strings.Cut(*text, "\n")
	}
	return m
}

// withReasoningApart serves clients that send an answer back with its reasoning in front, between the tags.
func withReasoningApart(m Message) Message {
	rest, opens := strings.CutPrefix(strings.TrimLeft(m.Content, markup.Whitespace), markup.ThinkOpen)
	if reasoning, content, closes := strings.Cut(rest, markup.ThinkClose); opens && closes && m.Reasoning == "" {
		m.Reasoning = strings.Trim(reasoning, "\n")
		m.Content = strings.TrimLeft(content, "\n")
	}
	return m
}

// orderResults puts the results of a turn's calls in the order of the calls. Most templates show no ids, so that is
// all the model has to match them by.
func orderResults(messages []Message) {
	for i, m := range messages {
		if len(m.ToolCalls) < 2 {
			continue
		}
		end := i + 1
		for end < len(messages) && messages[end].Role == RoleTool {
			end++
		}
		fromLast := map[string]int{} // a result that answers none of the calls gets 0, and so comes last
		for j, call := range m.ToolCalls {
			fromLast[call.ID] = len(m.ToolCalls) - j
		}
		byCall := func(a, b Message) int { return fromLast[b.ToolCallID] - fromLast[a.ToolCallID] }
		slices.SortStableFunc(messages[i+1:end], byCall)
	}
}

// content joins a message's parts as the template would, or by lines if it takes only strings. Nothing is put beside a
// picture, whose own markup sets it apart.
func (d *dialect) content(m Message, unshown unshownTools) string {
	separator := "\n"
	if m.Paragraphs {
		separator = "\n\n"
	} else if d.joinsParts {
		separator = ""
	}
	texts := []string{m.Content}
	afterText := m.Content != ""
	for _, part := range m.Parts {
		switch {
		case part.tag != "":
			texts = append(texts, part.tag)
			afterText = false
			continue
		case part.Picture != nil:
			part.Text = Part{Media: MediaImage, Cause: "an answer can't hold a picture"}.note()
		case part.Media != "":
			part.Text = part.note()
		case part.Tool != "":
			part.Text = unshown.describeChange(part)
		}
		if afterText && part.Text != "" {
			texts = append(texts, separator)
		}
		texts = append(texts, part.Text)
		afterText = afterText || part.Text != ""
	}
	return joinTexts(texts, "")
}
