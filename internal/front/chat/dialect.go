package chat

import (
	"errors"
	"strings"

	"strata/internal/front/chat/template"
	"strata/internal/text/markup"
	"strata/internal/text/tokenizer"
)

// dialect is a template and what it can express. That is found by rendering trial conversations, since model files
// carry edited copies of the makers' templates, and nothing in them says reliably which template it is.
type dialect struct {
	template *template.Template
	bos, eos string
	quote    func(string) string

	takesSystem     bool // as the first message
	takesLateSystem bool
	takesRepeats    bool     // two messages of one role in a row
	needsUser       bool     // it refuses a conversation in which no user speaks
	joinsParts      bool     // it reads content as a list, and puts nothing between the parts
	efforts         []string // those of effortLevels that it accepts
	pictureRoles    []Role   // those in whose messages it spells pictures

	knowsThinkTags bool
	thinks         bool // by default

	toolsFault   error // why it cannot show tools, if it cannot
	resultsFault error // the same, of their results
	callForm     markup.Form

	stop []string // ends an answer, where no token does
}

const trialCallID = "call12345"

func newDialect(source string, tok *tokenizer.Tokenizer) (*dialect, error) {
	compiled, err := template.Compile(source)
	if err != nil {
		return nil, err
	}
	// Until the trials below say otherwise, conversations reach the template unchanged.
	d := &dialect{
		template: compiled, quote: tok.Quote, efforts: effortLevels,
		takesSystem: true, takesLateSystem: true, takesRepeats: true,
	}
	if id, ok := tok.BOS(); ok {
		d.bos = tok.Piece(id)
	}
	if id, ok := tok.EOS(); ok {
		d.eos = tok.Piece(id)
	}

	const marker = "Xq7marker"
	user, assistant := Message{Role: RoleUser, Content: "a"}, Message{Role: RoleAssistant, Content: "b"}
	system := Message{Role: RoleSystem, Content: marker}
	plain, err := d.try(Conversation{Messages: []Message{user}})
	if err != nil {
		return nil, err
	}
	shows := func(want string, c Conversation) bool {
		_, err := d.tryFor(want, c)
		return err == nil
	}
	of := func(messages ...Message) Conversation { return Conversation{Messages: messages} }

	takesSystem := shows(marker, of(system, user))
	late, _ := d.try(of(user, Message{Role: RoleAssistant, Content: marker + "1"}, system, user))
	_, afterAnswer, _ := strings.Cut(late, marker+"1")
	takesRepeats := shows(marker, of(user, Message{Role: RoleUser, Content: marker}, assistant, user))
	called := Message{Role: RoleAssistant, ToolCalls: []ToolCall{{ID: trialCallID, Name: "f"}}}
	result := Message{Role: RoleTool, Content: marker, ToolCallID: trialCallID}
	_, d.resultsFault = d.tryFor(marker, of(user, called, result))
	d.needsUser = !shows("", of(system))
	// These are set only now, since they would have changed the trials above.
	d.takesSystem = takesSystem
	d.takesLateSystem = takesSystem && strings.Contains(afterAnswer, marker)
	d.takesRepeats = takesRepeats
	d.joinsParts = d.readsParts()
	d.findPictureRoles(user, called)

	var efforts []string
	for _, level := range effortLevels {
		if shows("", Conversation{Messages: []Message{user}, Options: Options{Effort: level}}) {
			efforts = append(efforts, level)
		}
	}
	d.efforts = efforts

	_, hasThinkToken := tok.Added(markup.ThinkOpen)
	d.knowsThinkTags = hasThinkToken ||
		strings.Contains(source, markup.ThinkOpen) || strings.Contains(source, markup.ThinkClose)
	d.thinks = endsWithTag(plain, markup.ThinkOpen) ||
		strings.Contains(source, varThinking) && !endsWithTag(plain, markup.ThinkClose)

	tools := []Tool{{Name: marker, Description: "c", Parameters: []byte(`{"type":"object","properties":{}}`)}}
	offer, err := d.tryFor(marker, Conversation{Messages: []Message{user}, Tools: tools})
	d.toolsFault = err
	switch {
	case strings.Contains(offer, markup.FunctionOpen):
		d.callForm = markup.XML
	case strings.Contains(offer, markup.CallOpen) || d.toolsFault != nil:
		d.callForm = markup.JSON
	default:
		d.callForm = markup.Bare
	}
	return d, nil
}

// tryFor is try, but it also fails if the text lacks what is wanted.
func (d *dialect) tryFor(want string, c Conversation) (string, error) {
	text, err := d.try(c)
	if err == nil && !strings.Contains(text, want) {
		err = errors.New("it leaves them out")
	}
	return text, err
}

func (d *dialect) try(c Conversation) (string, error) {
	vars, err := d.variables(c)
	if err != nil {
		return "", err
	}
	messages, err := d.normalize(c.Messages, c.Tools)
	if err != nil {
		return "", err
	}
	return d.render(vars, messages)
}

func (d *dialect) readsParts() bool {
	const trial = `[{"role":"user","content":[{"type":"text","text":"Xq7"},{"type":"text","text":"part"}]}]`
	messages, err := template.ParseJSON(trial)
	if err != nil {
		return false
	}
	text, _ := d.template.Render(template.Vars{"messages": messages})
	return strings.Contains(text, "Xq7part")
}

const (
	chatMLTemplate = `{% for m in messages %}` +
		`<|im_start|>{{ m.role }}{{ '\n' + m.content }}<|im_end|>{{ '\n' }}` +
		`{% endfor %}<|im_start|>assistant{{ '\n' }}`
	transcriptTemplate = `{% for m in messages %}` +
		`{{ m.role | capitalize }}: {{ m.content + '\n\n' }}` +
		`{% endfor %}Assistant:`
)

// fallbackDialect is ChatML if the vocabulary has its tokens, or else a transcript that a base model can continue.
func fallbackDialect(tok *tokenizer.Tokenizer) (*dialect, error) {
	if _, ok := tok.Added("<|im_start|>"); ok {
		return newDialect(chatMLTemplate, tok)
	}
	d, err := newDialect(transcriptTemplate, tok)
	if err != nil {
		return nil, err
	}
	d.stop = []string{"\n\nUser:", "\nUser:"}
	return d, nil
}
