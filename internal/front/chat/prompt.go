package chat

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"

	"strata/internal/front/chat/template"
	"strata/internal/text/markup"
	"strata/internal/text/sample"
)

// Prompt is a conversation made ready for the engine.
type Prompt struct {
	Text     string
	Tokens   []int32
	Pictures []PlacedPicture
	Thinking bool          // the answer is expected to open with reasoning
	Sampling sample.Params // the model's recommended settings for this prompt, with no seed

	InReasoning bool   // the prompt has opened the reasoning
	MayReason   bool   // the answer may open it
	Tools       []Tool // those on offer to the answer
	CallForm    markup.Form
	Begun       string // the text in the prompt from which the reasoning, or else the answer, goes on

	processor *Processor
	options   Options
	vars      template.Vars
	first     Message
	continued bool // the answer goes on from text in the prompt
}

// Prompt renders a conversation up to the start of the assistant's next turn. Only the template makes control tokens:
// whatever the conversation spells is plain text. A fault of the conversation is a *RequestError.
func (m *Processor) Prompt(c Conversation) (*Prompt, error) {
	d := m.dialect
	begun, err := d.takeBegun(&c)
	if err != nil {
		return nil, err
	}
	vars, err := d.variables(c)
	if err != nil {
		return nil, err
	}
	tagged, pictures := tagPictures(c.Messages)
	messages, err := d.normalize(tagged, c.Tools)
	if err != nil {
		return nil, err
	}
	text, err := m.renderOrFlatten(vars, messages)
	if err != nil {
		return nil, err
	}
	text, tags := removeTags(text)
	if d.resultsFault != nil && slices.ContainsFunc(c.Messages, func(m Message) bool { return m.Role == RoleTool }) {
		m.warnNoResults()
	}

	thinkingOff := vars[varThinking].IsBool() && !vars[varThinking].AsBool()
	if begun.reasons && !endsWithTag(text, markup.ThinkOpen) && !endsWithTag(text, markup.ThinkClose) {
		text += markup.ThinkOpen + "\n"
	}
	if (thinkingOff || begun.answers) && endsWithTag(text, markup.ThinkOpen) { // some templates have no switch
		text += d.quote(begun.Reasoning) + "\n" + markup.ThinkClose + "\n\n"
	}
	p := &Prompt{
		CallForm: d.callForm, Begun: begun.Content,
		processor: m, options: c.Options, vars: vars, first: messages[0], continued: begun.answers,
	}
	p.InReasoning = endsWithTag(text, markup.ThinkOpen)
	p.MayReason = d.knowsThinkTags && !p.InReasoning && !endsWithTag(text, markup.ThinkClose) && !p.continued
	if p.InReasoning && begun.reasons {
		text += d.quote(begun.Reasoning)
		p.Begun = begun.Reasoning
	}
	text += d.quote(begun.Content)
	if c.CheckText != nil {
		if err := c.CheckText(text); err != nil {
			return nil, err
		}
	}
	p.Tokens, p.Text = m.Tokenizer.EncodeQuoted(text)
	if len(p.Tokens) == 0 {
		return nil, requestErrorf("the model's chat template makes an empty prompt of this conversation")
	}
	p.Pictures, err = m.placePictures(p.Tokens, tags, pictures)
	if err != nil {
		return nil, err
	}
	p.Thinking = p.InReasoning || p.MayReason && d.thinks && !thinkingOff
	p.Sampling = m.presets.direct
	if p.Thinking {
		p.Sampling = m.presets.thinking
	}
	if d.toolsFault == nil || c.MustCall {
		_, p.Tools = sortTools(c)
	} else if len(c.Tools) > 0 {
		m.warnNoTools()
	}
	return p, nil
}

// renderOrFlatten renders messages or, if the template refuses them, their plainest form.
func (m *Processor) renderOrFlatten(vars template.Vars, messages []Message) (string, error) {
	text, refusal := m.dialect.render(vars, messages)
	if refusal == nil {
		return text, nil
	}
	text, err := m.dialect.render(vars, plainest(messages))
	if err != nil {
		return "", requestErrorf("the model's chat template refuses this conversation: %v", err)
	}
	m.log.Warn("the chat template refuses a conversation, so the model gets its history as plain text",
		"reason", fmt.Sprintf("%.200s", refusal))
	return text, nil
}

// Marks returns the lengths of prefixes of Tokens that other conversations are likely to share. One ends at the system
// text, which in most templates is just past the tools, and one at the first turn. They are found by rendering the
// prompt with another system text, and with another first turn, and seeing where the tokens begin to differ.
func (p *Prompt) Marks() (marks []int) {
	const other = "\u2042"
	user := Message{Role: RoleUser, Content: other}
	var probes [][]Message
	if !p.vars["tools"].IsNone() {
		probes = append(probes, []Message{{Role: RoleSystem, Content: other}, user})
	}
	if p.first.Role == RoleSystem {
		probes = append(probes, []Message{p.first, user})
	}
	for _, probe := range probes {
		text, _ := p.processor.dialect.render(p.vars, probe) // a failure gives no text, and so no mark
		text, _ = removeTags(text)
		probed, _ := p.processor.Tokenizer.EncodeQuoted(text)
		n := 0
		for n < min(len(probed), len(p.Tokens)) && probed[n] == p.Tokens[n] {
			n++
		}
		if n > 0 {
			marks = append(marks, n)
		}
	}
	return slices.Compact(marks)
}

// render gives quoted text, for EncodeQuoted.
func (d *dialect) render(vars template.Vars, messages []Message) (string, error) {
	values := make([]jinja.Value, len(messages))
	for i, m := range messages {
		value := messageValue(m)
		if slices.Contains(d.pictureRoles, m.Role) && strings.Contains(m.Content, tagPrefix) {
			value.AsDict().Set("content", withPictureParts(m.Content))
		}
		values[i] = d.quoteAll(value)
	}
	vars = maps.Clone(vars)
	vars["messages"] = jinja.NewList(values)
	return d.template.Render(vars)
}

// quoteAll quotes every string within a value, keys included.
func (d *dialect) quoteAll(v jinja.Value) jinja.Value {
	switch {
	case v.IsString():
		return jinja.NewString(d.quote(v.AsString()))
	case v.IsList():
		items := slices.Clone(v.AsList().Items)
		for i, item := range items {
			items[i] = d.quoteAll(item)
		}
		return jinja.NewList(items)
	case v.IsDict():
		quoted := jinja.NewDict()
		for _, key := range v.AsDict().Keys {
			quoted.AsDict().Set(d.quote(key), d.quoteAll(v.AsDict().Data[key]))
		}
		return quoted
	}
	return v
}

func endsWithTag(text, tag string) bool {
	return strings.HasSuffix(strings.TrimRight(text, markup.Whitespace), tag)
}
