package chat

import (
	"encoding/json"
	"strings"
)

// Models sometimes write a call inside their reasoning. If they then end the turn with no answer, they meant to make
// the call. If an answer follows, they only thought about it. So the reasoning is held back from its first call on,
// until it is known which of the two happened.

func (p *Parser) readReasoning() bool {
	tags := []string{thinkClose}
	if len(p.tools) > 0 && p.undecided.Len() == 0 {
		tags = append(tags, callOpen)
	}
	text, tag := p.takeUntil(tags...)
	p.writeReasoning(text)
	switch tag {
	case thinkClose:
		p.newlines = 0
		p.reasoning = false
		return p.enter(skipNewlines((*Parser).readAnswer))
	case callOpen:
		return p.enter((*Parser).readThoughtCall)
	}
	return false
}

func (p *Parser) writeReasoning(text string) {
	text = p.holdNewlines(text)
	if p.undecided.Len() > 0 {
		p.undecided.WriteString(text)
	} else {
		p.emit(EventReasoning, text)
	}
}

// readThoughtCall is just past a <tool_call> in the reasoning.
func (p *Parser) readThoughtCall() bool {
	asXML, asJSON := p.cursor(), p.cursor()
	asXML.next(functionOpen)
	name := asXML.name('>')
	jsonName := asJSON.jsonCallHead()
	if asJSON.matched() {
		name = jsonName
	}
	switch {
	case asXML.waiting() || asJSON.waiting():
		return false
	case p.tool(name) != nil:
		p.undecided.WriteString(p.takeNewlines() + callOpen)
	default:
		p.writeReasoning(callOpen)
	}
	return p.enter((*Parser).readReasoning)
}

// settleAsReasoning emits what was held back as reasoning.
func (p *Parser) settleAsReasoning() {
	text := p.undecided.String()
	p.undecided.Reset()
	p.emit(EventReasoning, text)
}

// settleAtEnd emits what was held back as calls, if the model ended its turn and they are all whole.
func (p *Parser) settleAtEnd() {
	if !p.finished {
		p.settleAsReasoning()
		return
	}
	again := &Parser{tools: p.tools, state: (*Parser).readText, pending: p.undecided.String(), closed: true}
	again.run()
	found := Collect(again.events)
	for _, call := range found.ToolCalls {
		if p.tool(call.Name) == nil || !json.Valid([]byte(call.Arguments)) {
			p.settleAsReasoning()
			return
		}
	}
	p.undecided.Reset()
	if strings.TrimSpace(found.Content) != "" {
		p.emit(EventReasoning, found.Content)
	}
	for _, call := range found.ToolCalls {
		p.beginCall(call.Name)
		p.emit(EventArguments, call.Arguments)
		p.emit(EventCallEnd, "")
		if p.oneCall {
			break
		}
	}
	p.newlines = 0
}
