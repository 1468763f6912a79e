package chat

import "strings"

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
	switch c.oneOf(functionOpen, "{") {
	case functionOpen:
		name := c.name('>')
		if c.matched() {
			return p.beginXMLCall(name, c.at)
		}
	case "{":
		c = p.cursor()
		name := c.jsonCallHead()
		if c.matched() {
			return p.beginJSONCall(name, c.at)
		}
		if !c.waiting() {
			p.call = call{}
			return p.enter((*Parser).readWholeJSONCall)
		}
	}
	if c.waiting() {
		return false
	}
	p.writeText(callOpen)
	return p.enter((*Parser).readText)
}

func (p *Parser) beginCall(name string) {
	p.emit(EventText, p.stops.flush())
	p.newlines = 0
	p.call = call{open: true}
	p.calls++
	p.emit(EventCall, name)
}

// endCall goes back to reading text, after skipping whichever of the closing marks the model writes.
func (p *Parser) endCall(marks ...string) bool {
	p.emit(EventCallEnd, "")
	p.call.open = false
	p.afterCall = true
	p.writeText(strings.Trim(p.call.stray.String(), whitespace))
	return p.enter(skipMarks(marks))
}

func skipMarks(marks []string) state {
	if len(marks) == 0 {
		return (*Parser).readText
	}
	return func(p *Parser) bool {
		c := p.cursor()
		c.next(marks[0])
		if c.waiting() {
			return false
		}
		if c.matched() {
			p.take(c.at)
		}
		return p.enter(skipMarks(marks[1:]))
	}
}
