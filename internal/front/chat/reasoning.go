package chat

import (
	"encoding/json"
	"strings"

	"strata/internal/text/markup"
)

// Models sometimes write a call inside their reasoning. If they then end the turn with no answer, they meant to make
// the call. If an answer follows, they only thought about it. So the reasoning is held back from its first call on,
// until it is known which of the two happened.

func (p *Parser) readReasoning() bool {
	if p.closeToken {
		p.closeToken = false
		p.writeReasoning(strings.TrimSuffix(p.take(len(p.pending)), markup.ThinkClose))
		return p.endReasoning()
	}
	text, event := p.scan()
	p.writeReasoning(text)
	tag := p.take(event.Length)
	switch {
	case event.Kind == markup.EndReasoning:
		return p.endReasoning()
	case event.Kind == markup.Open && len(p.tools) > 0 && p.undecided.Len() == 0:
		return p.enter((*Parser).readThoughtCall)
	case event.Kind == markup.Open:
		p.writeReasoning(tag)
		return true
	case p.closed:
		p.writeReasoning(p.takeScanned())
	}
	return false
}

func (p *Parser) endReasoning() bool {
	p.newlines = 0
	p.reasoning = false
	p.scanner = p.syntax.Answer("")
	p.scanned = 0
	return p.enter(skipNewlines((*Parser).readAnswer))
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
	asXML.Next(markup.FunctionOpen)
	name := asXML.Name('>')
	jsonName := asJSON.JSONHead()
	if asJSON.Matched() {
		name = jsonName
	}
	switch {
	case asXML.Waiting() || asJSON.Waiting():
		return false
	case p.tool(name) != nil:
		p.undecided.WriteString(p.takeNewlines() + markup.CallOpen)
	default:
		p.writeReasoning(markup.CallOpen)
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
	again := &Parser{
		tools: p.tools, syntax: p.syntax, scanner: p.syntax.AfterCall(), state: (*Parser).readText,
		pending: p.undecided.String(), closed: true, finished: true,
	}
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
		p.emitCall(call)
		if p.oneCall {
			break
		}
	}
	p.newlines = 0
}
