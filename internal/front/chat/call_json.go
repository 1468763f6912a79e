package chat

import (
	"encoding/json"
	"strings"

	"strata/internal/text/markup"
)

// The JSON form is {"name": NAME, "arguments": {...}}. Hermes and Qwen3 put it between <tool_call> tags. Llama 3
// writes it bare, with "parameters" for "arguments".

func (p *Parser) beginJSONCall(name string, head int) bool {
	p.take(head - len("{"))
	p.beginCall(name)
	return p.enter((*Parser).readJSONArguments)
}

func (p *Parser) readJSONArguments() bool {
	text, ended := p.takeJSON()
	p.emit(EventArguments, text)
	if !ended {
		return false
	}
	return p.endCall("}", markup.CallClose)
}

// readWholeJSONCall reads a call that does not begin with its name and arguments, and so cannot be streamed.
func (p *Parser) readWholeJSONCall() bool {
	text, ended := p.takeJSON()
	p.call.held.WriteString(text)
	if !ended {
		return false
	}
	text = p.takeHeld()
	var whole struct {
		Name                  string
		Arguments, Parameters json.RawMessage
	}
	if json.Unmarshal([]byte(text), &whole) != nil || whole.Name == "" {
		if !p.cutOff() {
			p.writeText(markup.CallOpen + text)
		}
		return p.enter((*Parser).readText)
	}
	arguments := "{}"
	for _, raw := range []json.RawMessage{whole.Parameters, whole.Arguments} {
		if len(raw) == 0 {
			continue
		}
		// Arguments that come as a string are unquoted, and null leaves them as they are.
		if err := json.Unmarshal(raw, &arguments); err != nil {
			arguments = string(raw)
		}
	}
	p.beginCall(whole.Name)
	p.emit(EventArguments, arguments)
	return p.endCall(markup.CallClose)
}

// takeJSON takes more of an object. That ends with its last bracket, or else with the call's tag or the answer.
func (p *Parser) takeJSON() (text string, ended bool) {
	b := &p.call.brackets
	for i := range len(p.pending) {
		if rest := p.pending[i:]; rest[0] == '<' && !b.inString {
			if strings.HasPrefix(rest, markup.CallClose) {
				return p.take(i), true
			}
			if markup.Begins(rest, markup.CallClose) && !p.closed {
				return p.take(i), false
			}
		}
		if b.closes(p.pending[i]) {
			return p.take(i + 1), true
		}
	}
	return p.take(len(p.pending)), p.closed
}

// brackets follows the nesting of JSON text.
type brackets struct {
	depth             int
	inString, escaped bool
}

// closes reads a byte, and reports whether it closes the outermost bracket.
func (b *brackets) closes(c byte) bool {
	switch {
	case b.escaped:
		b.escaped = false
	case b.inString:
		b.inString = c != '"'
		b.escaped = c == '\\'
	case c == '"':
		b.inString = true
	case c == '{' || c == '[':
		b.depth++
	case c == '}' || c == ']':
		b.depth--
		return b.depth == 0
	}
	return false
}
