package chat

import (
	"strings"
	"unicode/utf8"

	"strata/internal/front/chat/template"
	"strata/internal/text/markup"
)

// Qwen's XML-like form has no quoting. A value is all that stands between its two framing newlines:
//
//	<tool_call>
//	<function=NAME>
//	<parameter=KEY>
//	VALUE
//	</parameter>
//	</function>
//	</tool_call>
const (
	parameterOpen  = "<parameter="
	parameterClose = "</parameter>"
)

// valueMode says what happens to the text of a parameter as it comes.
type valueMode uint8

const (
	valueUndecided valueMode = iota // held until it ends or reaches shortValue
	valueHeld                       // held to its end, since it may be a string or JSON
	valueString                     // sent on, escaped
	valueJSON                       // sent on as it is
)

// shortValue is the length up to which a value is typed as a whole, so that a malformed one still makes valid JSON.
// A longer one is typed by its beginning, so that it can be streamed.
const shortValue = 256

func (p *Parser) beginXMLCall(name string, head int) bool {
	p.take(head)
	p.beginCall(name)
	if tool := p.tool(name); tool != nil {
		p.call.schema = parseSchema(tool.Parameters)
	}
	p.emit(EventArguments, "{")
	return p.enter((*Parser).readParameters)
}

// readParameters is between the parameters of a call.
func (p *Parser) readParameters() bool {
	if p.pending == "" && p.closed {
		if p.finished {
			p.emit(EventArguments, "}")
		}
		return p.endCall()
	}
	c := p.cursor()
	switch c.OneOf(parameterOpen, markup.FunctionClose, markup.CallClose) {
	case parameterOpen:
		key := c.Name('>')
		if c.Matched() {
			p.take(c.At)
			return p.beginValue(key)
		}
	case markup.FunctionClose:
		p.take(c.At)
		p.emit(EventArguments, "}")
		return p.endCall(markup.CallClose)
	case markup.CallClose:
		p.take(c.At)
		p.emit(EventArguments, "}")
		return p.endCall()
	}
	if p.waitsFor(&c) {
		return p.closed // the call has yet to be ended
	}
	_, size := utf8.DecodeRuneInString(p.pending)
	p.call.stray.WriteString(p.take(size))
	return true
}

func (p *Parser) beginValue(key string) bool {
	c := &p.call
	c.parameters++
	if c.parameters > 1 {
		p.emit(EventArguments, ",")
	}
	p.emit(EventArguments, quoteJSON(key)+":")
	c.types = c.schema.typesOf(key)
	c.mode = valueUndecided
	if c.types == typeString {
		c.mode = valueString
		p.emit(EventArguments, `"`)
	}
	return p.enter(skipOne("\n", (*Parser).readValue))
}

func (p *Parser) readValue() bool {
	for i := range len(p.pending) {
		if p.pending[i] != '\n' && p.pending[i] != '<' {
			continue
		}
		length, ends, waiting := valueEnd(p.pending[i:], p.closed)
		if !ends && !waiting {
			continue
		}
		p.writeValue(p.take(i))
		if waiting {
			return false
		}
		p.take(length)
		p.endValue()
		return p.enter((*Parser).readParameters)
	}
	p.writeValue(p.take(len(p.pending)))
	if !p.closed {
		return false
	}
	if held := p.takeHeld(); held != "" {
		p.emit(EventArguments, `"`+template.EscapeJSON(held))
	}
	return p.endCall()
}

// valueEnd reports whether a value ends at the start of text, and the length of the markup that belongs to it.
// </parameter> counts only before other markup, so a value may quote it.
// If it is missing, the end of the call ends the value.
func valueEnd(text string, closed bool) (length int, ends, waiting bool) {
	tag := strings.TrimPrefix(text, "\n")
	if tag != "" && tag[0] != '<' {
		return 0, false, false
	}
	c := markup.Cursor{Text: text, Closed: closed}
	switch c.OneOf(parameterClose, markup.FunctionClose) {
	case parameterClose:
		length = c.At
		c.OneOf(parameterOpen, markup.FunctionClose, markup.CallClose)
		return length, c.Matched() || c.RanOut() && closed, c.Waiting()
	case markup.FunctionClose:
		c.Next(markup.CallClose)
	}
	return 0, c.Matched(), c.Waiting()
}

func (p *Parser) writeValue(text string) {
	c := &p.call
	if c.mode == valueUndecided || c.mode == valueHeld {
		c.held.WriteString(text)
		if c.mode == valueHeld || c.held.Len() <= shortValue {
			return
		}
		switch isJSON := c.types.admitsStart(c.held.String()[:shortValue]); {
		case isJSON && c.types&typeString != 0:
			c.mode = valueHeld
			return
		case isJSON:
			c.mode = valueJSON
		default:
			c.mode = valueString
			p.emit(EventArguments, `"`)
		}
		text = p.takeHeld()
	}
	if c.mode == valueString {
		text = template.EscapeJSON(text)
	}
	p.emit(EventArguments, text)
}

func (p *Parser) endValue() {
	switch p.call.mode {
	case valueUndecided, valueHeld:
		p.emit(EventArguments, p.call.types.encode(p.takeHeld()))
	case valueString:
		p.emit(EventArguments, `"`)
	case valueJSON:
	}
}

func (p *Parser) takeHeld() string {
	held := p.call.held.String()
	p.call.held.Reset()
	return held
}

func quoteJSON(text string) string { return `"` + template.EscapeJSON(text) + `"` }
