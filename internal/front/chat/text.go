package chat

import (
	"strings"

	"strata/internal/text/markup"
)

// candidate is a call that may yet prove to be text. See markup.Kind.
type candidate struct {
	name      string
	reader    *Parser // of its arguments
	arguments strings.Builder
	written   []byte // as the model wrote it
}

// deferredPart is a piece of the answer, from the first candidate on whose fate is not yet known.
type deferredPart struct {
	written string
	call    *ToolCall // nil if it is text either way
}

// scan runs the scanner over the pending text, up to its next event. It takes the text that is known to be no markup,
// and leaves the event's markup pending.
func (p *Parser) scan() (text string, event markup.Event) {
	for p.scanned < len(p.pending) && event.Kind == markup.None {
		event = p.scanner.Read(p.pending[p.scanned])
		p.scanned++
	}
	if p.scanner.MayBeBare() && !p.closed {
		return "", event // white space before a bare call is markup
	}
	text = p.take(p.scanned - len(p.scanner.Held()) - event.Length)
	p.scanned = len(p.scanner.Held())
	return text, event
}

// takeScanned takes what the scanner holds at the end of the answer.
func (p *Parser) takeScanned() string {
	text := p.take(p.scanned)
	p.scanned = 0
	return text
}

func (p *Parser) readText() bool {
	if len(p.tools) == 0 {
		p.writeText(p.take(len(p.pending)))
		return false
	}
	text, event := p.scan()
	if event.Kind == markup.BareCall {
		return p.beginJSONCall(p.syntax.Names[event.Tool], event.Length)
	}
	if event.Kind == markup.Confirmed || event.Kind == markup.Deferred {
		p.deferCandidate(p.take(event.Length))
	} else if !p.scanner.Closing() || event.Kind == markup.Candidate {
		p.rejectCandidate()
	}
	p.writeOrDefer(text)

	switch event.Kind {
	case markup.Open:
		p.take(event.Length)
		return p.enter((*Parser).readCallHead)
	case markup.Candidate:
		return p.beginCandidate(event)
	case markup.Confirmed, markup.Meant, markup.Quoted:
		p.settleDeferred(event.Kind != markup.Quoted)
	case markup.None:
		if p.closed && p.finished { // if it was cut off, what may be a call is left out
			p.rejectCandidate()
			p.writeOrDefer(p.takeScanned())
			p.settleDeferred(true)
		}
		return false
	}
	return true
}

func (p *Parser) writeOrDefer(text string) {
	if len(p.deferred) == 0 {
		p.writeText(text)
	} else if text != "" {
		p.deferred = append(p.deferred, deferredPart{written: text})
	}
}

func (p *Parser) beginCandidate(head markup.Event) bool {
	c := &candidate{name: p.syntax.Names[head.Tool], reader: &Parser{tools: p.tools, onlyArguments: true}}
	c.written = []byte(p.take(head.Length - 1))
	if p.syntax.Form == markup.XML {
		c.reader.beginXMLCall(c.name, 0)
	} else {
		c.reader.enter((*Parser).readJSONArguments)
	}
	p.candidate = c
	return p.enter((*Parser).readCandidate)
}

// readCandidate reads a candidate's arguments. What follows them is for the scanner.
func (p *Parser) readCandidate() bool {
	c, r := p.candidate, p.candidate.reader
	c.written = append(c.written, p.pending...)
	r.pending += p.take(len(p.pending))
	r.run()
	ended := false
	for _, event := range r.events {
		if event.Kind == EventArguments {
			c.arguments.WriteString(event.Text)
		}
		ended = event.Kind == EventCallEnd
	}
	r.events = r.events[:0]
	if ended {
		p.pending = r.pending
		c.written = c.written[:len(c.written)-len(r.pending)]
	}
	return (ended || p.closed) && p.enter((*Parser).readText)
}

func (p *Parser) rejectCandidate() {
	if p.candidate != nil {
		p.writeOrDefer(string(p.candidate.written))
		p.candidate = nil
	}
}

func (p *Parser) deferCandidate(closing string) {
	c := p.candidate
	call := &ToolCall{Name: c.name, Arguments: c.arguments.String()}
	p.deferred = append(p.deferred, deferredPart{string(c.written) + closing, call})
	p.candidate = nil
}

func (p *Parser) settleDeferred(asCalls bool) {
	for _, part := range p.deferred {
		if asCalls && part.call != nil && !p.stops.stopped {
			p.emitCall(*part.call)
		} else {
			p.writeText(part.written)
		}
	}
	p.deferred = nil
}
