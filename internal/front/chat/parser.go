package chat

import (
	"slices"
	"strings"

	"strata/internal/text/markup"
	"strata/internal/text/tokenizer"
)

// Parser turns the tokens of one answer into events. The events that a method returns are valid until the next call.
//
// It keeps these invariants:
//   - What the events add up to depends on the bytes of the answer, never on how they were cut into tokens. The one
//     exception is the token for </think>, which ends the reasoning even where the same bytes would be quoted.
//   - Only markup, and the white space that the template puts around it, is dropped. What looks like the start of a
//     call but is none comes out as text, unless the answer is cut off before that is known.
//   - The arguments of a call that was cut off stay unfinished JSON, so that no client runs half a command.
type Parser struct {
	tokenizer *tokenizer.Tokenizer
	tools     []Tool
	syntax    *markup.Syntax
	raw       bool // there is no markup
	mayReason bool
	oneCall   bool

	characters utf8Assembler
	pending    string // read, but not yet understood
	state      state
	closed     bool // no more is coming
	finished   bool // the model itself ended the answer

	scanner    markup.Scanner
	scanned    int  // bytes of pending that it has read
	closeToken bool // the token that is being read ends the reasoning

	newlines      int  // held back, since they belong to a tag if one follows
	afterCall     bool // no text has come since the last call
	reasoning     bool
	undecided     strings.Builder // reasoning from its first call on, held until it is known whether the call was meant
	stops         stopFilter
	call          call
	candidate     *candidate
	deferred      []deferredPart
	onlyArguments bool // it reads a candidate, and stops at the end of that

	events          []Event
	calls           int
	reasoningTokens int
}

// state reads from the parser's pending text. It returns false when it needs more to go on.
type state func(p *Parser) bool

// NewParser returns a parser for one answer to the prompt.
// The stop strings apply to its text, not to reasoning or calls.
func (p *Prompt) NewParser(stop []string) *Parser {
	parser := &Parser{
		tokenizer: p.processor.Tokenizer,
		mayReason: p.MayReason,
		oneCall:   p.options.OneCall,
		reasoning: p.InReasoning,
		stops:     newStopFilter(slices.Concat(stop, p.processor.dialect.stop)),
		state:     (*Parser).readOpening,
	}
	if !p.options.NoToolCalls {
		parser.tools = p.Tools
	}
	parser.syntax = &markup.Syntax{Form: p.CallForm, MustCall: p.options.MustCall}
	_, parser.syntax.HasCloseToken = parser.tokenizer.Added(markup.ThinkClose)
	for _, tool := range parser.tools {
		parser.syntax.Names = append(parser.syntax.Names, tool.Name)
	}
	slices.Sort(parser.syntax.Names)
	parser.scanner = parser.syntax.Answer(p.Begun)
	if p.InReasoning {
		parser.scanner = parser.syntax.Reasoning(p.Begun)
		parser.state = (*Parser).readReasoning
	} else if p.processor.leadingSpace && !p.continued {
		parser.state = (*Parser).readLeadingSpace
	}
	return parser
}

// NewTextParser returns a parser for a plain completion.
// It gives only EventText, and keeps every byte before a stop string.
func (m *Processor) NewTextParser(stop []string) *Parser {
	return &Parser{tokenizer: m.Tokenizer, raw: true, stops: newStopFilter(stop), state: (*Parser).readText}
}

// Token reads the next token. Tokens that end generation add no text, nor do other control tokens outside a call.
func (p *Parser) Token(id int32) []Event {
	piece := p.tokenizer.Piece(id)
	p.finished = p.tokenizer.IsStop(id)
	isTag := !p.raw && markup.IsTag(piece)
	if p.finished || p.tokenizer.IsControl(id) && !isTag && !p.call.open {
		piece = ""
	}
	wasReasoning := p.reasoning
	p.closeToken = wasReasoning && piece == markup.ThinkClose && p.syntax.HasCloseToken
	events := p.write(piece)
	if !p.finished && (wasReasoning || p.reasoning) {
		p.reasoningTokens++
	}
	return events
}

func (p *Parser) write(piece string) []Event {
	p.events = p.events[:0]
	if !p.stops.stopped && !p.closed {
		p.pending += p.characters.add(piece)
		p.run()
	}
	return p.events
}

// Close ends the answer, however it ended, and returns what was held back. A stop string may yet be found in that.
func (p *Parser) Close() []Event {
	p.events = p.events[:0]
	if p.stops.stopped || p.closed {
		return nil
	}
	p.closed = true
	p.closeToken = false
	p.pending += p.characters.flush()
	p.run()
	if p.undecided.Len() > 0 {
		p.settleAtEnd()
	}
	newlines := p.takeNewlines()
	switch {
	case p.reasoning:
		p.emit(EventReasoning, newlines)
	case !p.afterCall:
		p.emit(EventText, p.stops.pass(newlines))
	}
	p.emit(EventText, p.stops.flush())
	return p.events
}

// Stopped returns the stop string that ended the answer, if one did. Generation should end then.
func (p *Parser) Stopped() (string, bool) { return p.stops.match, p.stops.stopped }

// Calls returns how many tool calls have begun.
func (p *Parser) Calls() int { return p.calls }

// ReasoningTokens returns how many of the tokens so far were reasoning.
func (p *Parser) ReasoningTokens() int { return p.reasoningTokens }

func (p *Parser) run() {
	for progress := true; progress && !p.stops.stopped; {
		progress = p.state(p)
	}
}

// enter changes state. It returns true, so that a state can return its result to go on at once.
func (p *Parser) enter(next state) bool {
	p.state = next
	return true
}

func (p *Parser) take(length int) string {
	text := p.pending[:length]
	p.pending = p.pending[length:]
	return text
}

func (p *Parser) cursor() markup.Cursor { return markup.Cursor{Text: p.pending, Closed: p.closed} }

// cutOff reports whether the answer is over, though the model had more to say.
func (p *Parser) cutOff() bool { return p.closed && !p.finished }

// waitsFor reports whether the pending text may be the beginning of the markup that a cursor looked for. If the answer
// was cut off there, the text is dropped.
func (p *Parser) waitsFor(c *markup.Cursor) bool {
	if c.RanOut() && p.cutOff() {
		p.pending = ""
		return true
	}
	return c.Waiting()
}

func (p *Parser) emit(kind EventKind, text string) {
	if text == "" && kind != EventCallEnd {
		return
	}
	if last := len(p.events) - 1; last >= 0 && p.events[last].Kind == kind {
		p.events[last].Text += text
		return
	}
	event := Event{Kind: kind, Text: text}
	if kind != EventReasoning && kind != EventText {
		event.Call = p.calls - 1
	}
	p.events = append(p.events, event)
}

// holdNewlines returns text with the newlines held so far before it, and without those at its end.
func (p *Parser) holdNewlines(text string) string {
	body := strings.TrimRight(text, "\n")
	held := len(text) - len(body)
	if body != "" {
		body = p.takeNewlines() + body
	}
	p.newlines += held
	return body
}

func (p *Parser) takeNewlines() string {
	held := strings.Repeat("\n", p.newlines)
	p.newlines = 0
	return held
}

// writeText adds to the answer's text.
func (p *Parser) writeText(text string) {
	if len(p.tools) > 0 {
		text = p.holdNewlines(text)
	}
	if text != "" {
		p.afterCall = false
		p.emit(EventText, p.stops.pass(text))
	}
}

// skipOne drops prefix if it comes next.
func skipOne(prefix string, next state) state {
	return func(p *Parser) bool {
		if p.pending == "" && !p.closed {
			return false
		}
		p.pending = strings.TrimPrefix(p.pending, prefix)
		return p.enter(next)
	}
}

func skipNewlines(next state) state {
	return func(p *Parser) bool {
		p.pending = strings.TrimLeft(p.pending, "\n")
		if p.pending == "" && !p.closed {
			return false
		}
		return p.enter(next)
	}
}

// readLeadingSpace drops the space with which some vocabularies begin a text. The mask's scanner sees it, so ours must.
func (p *Parser) readLeadingSpace() bool {
	if p.pending == "" && !p.closed {
		return false
	}
	if strings.HasPrefix(p.pending, " ") {
		p.scanner.Read(p.take(1)[0])
	}
	return p.enter((*Parser).readOpening)
}

// readOpening decides whether the model opens its own reasoning.
func (p *Parser) readOpening() bool {
	if p.mayReason {
		c := p.cursor()
		c.Next(markup.ThinkOpen)
		if c.Waiting() {
			return false
		}
		if c.Matched() {
			p.take(c.At)
			p.reasoning = true
			p.scanner = p.syntax.Reasoning("")
			return p.enter(skipNewlines((*Parser).readReasoning))
		}
	}
	return p.enter((*Parser).readAnswer)
}

// readAnswer is at the start of the answer proper.
func (p *Parser) readAnswer() bool {
	if p.undecided.Len() > 0 {
		if strings.Trim(p.pending, markup.Whitespace) == "" && len(p.pending) <= markup.MaxGap {
			return false // if the answer ends here, it is blank
		}
		p.settleAsReasoning()
	}
	return p.enter((*Parser).readText)
}
