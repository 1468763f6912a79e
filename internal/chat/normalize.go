package chat

import (
	"fmt"
	"strings"
)

// normalize turns the messages that clients send into ones that the template takes. Nothing is moved, so a
// conversation that only grows has a prompt that only grows.
func (d *dialect) normalize(messages []Message) ([]Message, error) {
	if len(messages) == 0 {
		return nil, requestErrorf("a conversation needs at least one message")
	}
	flat := make([]Message, len(messages))
	opening := true // there have been only system messages
	for i, m := range messages {
		switch m.Role {
		case RoleDeveloper:
			m.Role = RoleSystem
		case RoleSystem, RoleUser, RoleAssistant, RoleTool:
		default:
			return nil, requestErrorf("message %d has the unknown role %.40q", i, m.Role)
		}
		m.Content, m.Parts = d.content(m), nil
		opening = opening && m.Role == RoleSystem
		if m.Role == RoleSystem && (!d.takesSystem || !opening && !d.takesLateSystem) {
			m.Role, m.Content = RoleUser, "<system>\n"+m.Content+"\n</system>"
		}
		flat[i] = m
	}

	var out []Message
	for len(flat) > 0 {
		m := flat[0]
		mergeable := len(out) == 0 && m.Role == RoleSystem || m.Role == RoleUser && !d.takesRepeats
		texts := []string{m.Content}
		for flat = flat[1:]; mergeable && len(flat) > 0 && flat[0].Role == m.Role; flat = flat[1:] {
			texts = append(texts, flat[0].Content)
		}
		m.Content = strings.Join(texts, "\n\n")
		out = append(out, m)
	}
	return out, nil
}

// content joins a message's parts as the template would, or by lines if it takes only strings.
func (d *dialect) content(m Message) string {
	var texts []string
	if m.Content != "" {
		texts = append(texts, m.Content)
	}
	for _, part := range m.Parts {
		if part.Media != "" {
			part.Text = fmt.Sprintf("[%s left out: this model reads only text]", part.Media)
		}
		texts = append(texts, part.Text)
	}
	if d.joinsParts {
		return strings.Join(texts, "")
	}
	return strings.Join(texts, "\n")
}
