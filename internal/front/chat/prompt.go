package chat

import (
	"maps"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"

	"strata/internal/front/chat/template"
	"strata/internal/text/sample"
)

// Prompt is a conversation made ready for the engine.
type Prompt struct {
	Text     string
	Tokens   []int32
	Thinking bool          // the answer is expected to open with reasoning
	Sampling sample.Params // the model's recommended settings for this prompt, with no seed

	InReasoning bool   // the prompt has opened the reasoning
	MayReason   bool   // the answer may open it
	Tools       []Tool // those on offer to the answer
	CallForm    CallForm

	model     *Model
	options   Options
	vars      template.Vars
	first     Message
	continued bool // the answer goes on from text in the prompt
}

// Prompt renders a conversation up to the start of the assistant's next turn. Only the template makes control tokens:
// whatever the conversation spells is plain text. A fault of the conversation is a *RequestError.
func (m *Model) Prompt(c Conversation) (*Prompt, error) {
	d := m.dialect
	begun := c.takeBegun()
	vars, err := d.variables(c)
	if err != nil {
		return nil, err
	}
	messages, err := d.normalize(c.Messages, c.Tools)
	if err != nil {
		return nil, err
	}
	text, err := d.render(vars, messages)
	if err != nil {
		text, err = d.render(vars, plainest(messages))
	}
	if err != nil {
		return nil, requestErrorf("the model's chat template refuses this conversation: %v", err)
	}

	thinkingOff := vars[varThinking].IsBool() && !vars[varThinking].AsBool()
	if (thinkingOff || begun.Content != "") && endsWithTag(text, thinkOpen) { // some templates have no switch
		text += d.quote(begun.Reasoning) + "\n" + thinkClose + "\n\n"
	}
	p := &Prompt{model: m, options: c.Options, vars: vars, first: messages[0], CallForm: d.callForm, continued: begun.Content != ""}
	p.InReasoning = endsWithTag(text, thinkOpen)
	p.MayReason = d.knowsThinkTags && !p.InReasoning && !endsWithTag(text, thinkClose) && !p.continued
	if p.Tokens, p.Text = m.Tokenizer.EncodeQuoted(text + d.quote(begun.Content)); len(p.Tokens) == 0 {
		return nil, requestErrorf("the model's chat template makes an empty prompt of this conversation")
	}
	p.Thinking = p.InReasoning || p.MayReason && d.thinks && !thinkingOff
	p.Sampling = m.presets.direct
	if p.Thinking {
		p.Sampling = m.presets.thinking
	}
	if d.showsTools || c.MustCall {
		_, p.Tools = sortTools(c)
	} else if len(c.Tools) > 0 {
		m.warnNoTools()
	}
	return p, nil
}

// takeBegun removes and returns the answer that is to be continued, if there is one.
func (c *Conversation) takeBegun() (begun Message) {
	last := len(c.Messages) - 1
	if !c.Continue || c.MustCall || last < 1 || c.Messages[last].Role != RoleAssistant || len(c.Messages[last].ToolCalls) > 0 {
		return begun
	}
	begun, c.Messages = c.Messages[last], c.Messages[:last]
	begun.Content = new(dialect).content(begun, nil)
	return begun
}

// Marks returns lengths of Tokens that other conversations are likely to share: up to the system text, which in most
// templates is just past the tools, and up to the first turn. They are where the prompt parts from one with another
// system text, and from one with another first turn.
func (p *Prompt) Marks() (marks []int) {
	m, vars, tokens := p.model, p.vars, p.Tokens
	const other = "\u2042"
	user := Message{Role: RoleUser, Content: other}
	var probes [][]Message
	if !vars["tools"].IsNone() {
		probes = append(probes, []Message{{Role: RoleSystem, Content: other}, user})
	}
	if p.first.Role == RoleSystem {
		probes = append(probes, []Message{p.first, user})
	}
	for _, probe := range probes {
		text, _ := m.dialect.render(vars, probe) // no text, no mark
		probed, _ := m.Tokenizer.EncodeQuoted(text)
		n := 0
		for n < min(len(probed), len(tokens)) && probed[n] == tokens[n] {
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
		values[i] = d.quoteAll(messageValue(m))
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
	return strings.HasSuffix(strings.TrimRight(text, whitespace), tag)
}
