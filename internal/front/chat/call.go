package chat

import (
	"strings"

	"strata/internal/text/markup"
)

// call is the state of the tool call that is being read.
type call struct {
	open bool
	held strings.Builder // text whose meaning is not yet known

	// Of the XML form.
	schema     schema
	parameters int
	types      jsonTypes // that the current parameter may have
	mode       valueMode
	stray      strings.Builder // text between parameters, which comes out after the call

	// Of the JSON form.
	brackets brackets
}

func (p *Parser) tool(name string) *Tool {
	for i := range p.tools {
		if p.tools[i].Name == name {
			return &p.tools[i]
		}
	}
	return nil
}

// readCallHead is just past <tool_call>. Either form may follow, whichever the template shows. A call to a tool that
// was not offered is passed on too: the client's complaint lets the model correct itself.
func (p *Parser) readCallHead() bool {
	c := p.cursor()
	switch c.OneOf(markup.FunctionOpen, "{") {
	case markup.FunctionOpen:
		name := c.Name('>')
		if c.Matched() {
			return p.beginXMLCall(name, c.At)
		}
	case "{":
		c = p.cursor()
		name := c.JSONHead()
		if c.Matched() {
			return p.beginJSONCall(name, c.At)
		}
		if !c.RanOut() || p.finished && p.closed {
			p.call = call{}
			return p.enter((*Parser).readWholeJSONCall)
		}
	}
	if p.waitsFor(&c) {
		return false
	}
	p.writeText(markup.CallOpen)
	return p.enter((*Parser).readText)
}

func (p *Parser) beginCall(name string) {
	p.emit(EventText, p.stops.flush())
	p.newlines = 0
	p.call = call{open: true}
	p.calls++
	p.emit(EventCall, name)
}

// emitCall emits a call that has been read to its end.
func (p *Parser) emitCall(call ToolCall) {
	p.beginCall(call.Name)
	p.emit(EventArguments, call.Arguments)
	p.emit(EventCallEnd, "")
	p.call.open = false
	p.afterCall = true
}

// endCall goes back to reading text, after skipping whichever of the closing marks the model writes.
func (p *Parser) endCall(marks ...string) bool {
	p.emit(EventCallEnd, "")
	p.call.open = false
	if p.onlyArguments {
		return false
	}
	p.afterCall = true
	p.writeText(strings.Trim(p.call.stray.String(), markup.Whitespace))
	return p.enter(skipMarks(marks))
}

func skipMarks(marks []string) state {
	if len(marks) == 0 {
		return (*Parser).readText
	}
	return func(p *Parser) bool {
		c := p.cursor()
		c.Next(marks[0])
		if p.waitsFor(&c) {
			return false
		}
		if c.Matched() {
			p.take(c.At)
		}
		return p.enter(skipMarks(marks[1:]))
	}
}
