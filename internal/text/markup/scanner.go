package markup

import "strings"

// Kind says what a byte has completed.
type Kind uint8

// The kinds of event.
//
// A candidate is a call to a declared tool that may yet prove to be text. Either it has no opening tag, and so counts
// only if it has a closing one, or it follows a backtick that is still open, and so counts only if that stays open.
const (
	None         Kind = iota
	EndReasoning      // the reasoning's closing tag
	Open              // a call's opening tag, outside code. The scanner's next byte is the one after the call
	BareCall          // the head of a call in the Bare form, up to and including the first byte of its arguments
	Candidate         // the same, of a candidate. The scanner's next byte is the one after the arguments
	Confirmed         // the candidate's closing tag: it is a call
	Deferred          // the candidate's closing tag, with a backtick open: Meant or Quoted will tell
	Meant             // the deferred candidates are calls, as they also are if the model ends its turn
	Quoted            // the deferred candidates are text
)

// Event is what a Scanner has found.
type Event struct {
	Kind   Kind
	Length int // of the markup, which ends with the byte just read
	Tool   int // of a BareCall or a Candidate: its index in Syntax.Names
}

// Scanner reads free text a byte at a time. It is a small comparable value, so the mask can use it as a state.
type Scanner struct {
	syntax    *Syntax
	reasoning bool
	markdown  markdown

	held     string // the last bytes, which may be the beginning of markup
	atMargin bool   // they begin a line
	spoken   bool   // more than white space has come before them
	closing  bool   // they follow a candidate's arguments
	deferred bool   // some candidates wait for Meant or Quoted
}

// Held returns the last bytes read, which may be the beginning of markup.
func (s *Scanner) Held() string { return s.held }

// Closing reports whether a candidate's closing tag may still come. If that ends with no event, the candidate is text.
func (s *Scanner) Closing() bool { return s.closing }

// Idle reports whether no markup is under way.
func (s *Scanner) Idle() bool { return s.held == "" && !s.closing }

// MayBeBare reports whether the answer may still turn out to be a call in the Bare form.
func (s *Scanner) MayBeBare() bool { return s.syntax.Form == Bare && !s.reasoning && !s.spoken }

// Read moves past a byte.
func (s *Scanner) Read(c byte) Event {
	if s.Idle() {
		s.atMargin = s.markdown.atMargin()
	}
	if s.reasoning || !s.syntax.MustCall {
		s.markdown.read(c)
	}
	event := s.hold(c)
	s.atMargin = s.atMargin && s.held != ""

	switch {
	case event.Kind == Open || event.Kind == Confirmed:
		s.markdown = afterCall()
	case event.Kind == Candidate:
		s.closing = true
	case event.Kind == Deferred:
		s.deferred = true
	case s.deferred && c == '`':
		s.deferred = false
		event.Kind = Quoted
	case s.deferred && !s.markdown.inSpan():
		s.deferred = false
		event.Kind = Meant
	}
	return event
}

// hold adds a byte to the held ones, and lets go of those that cannot begin markup.
func (s *Scanner) hold(c byte) Event {
	const openers = "<{"
	if s.Idle() && strings.IndexByte(openers, c) < 0 {
		s.spoken = s.spoken || !IsSpace(c)
		return Event{}
	}
	underWay := !s.Idle()
	s.held += string([]byte{c})
	for s.held != "" {
		cursor := Cursor{Text: s.held}
		var event Event
		switch {
		case s.reasoning:
			event = s.matchInReasoning(&cursor)
		case s.closing:
			event = s.matchClosing(&cursor)
		case underWay || !s.markdown.inBlock():
			event = s.matchInAnswer(&cursor)
		}
		if cursor.Waiting() {
			break
		}
		rest := s.held[1:]
		if s.closing { // what is no closing tag may be an opening one
			rest = s.held
		}
		s.spoken = true
		s.closing = false
		s.atMargin = false
		if cursor.Matched() && event.Kind != None {
			event.Length = len(s.held)
			s.held = ""
			return event
		}
		s.held = strings.TrimLeftFunc(rest, func(r rune) bool { return !strings.ContainsRune(openers, r) })
		underWay = false
	}
	return Event{}
}

func (s *Scanner) matchInReasoning(c *Cursor) Event {
	tag := c.exactly(ThinkClose, CallOpen)
	quoted := s.markdown.inBlock() || s.markdown.inSpan()
	// A model ends its reasoning at the start of a line, and code that it left open must not hide that. In a fence the
	// tag is more likely an example, so there it counts only if the model has no other way to write it.
	overrides := s.atMargin && (!s.markdown.inBlock() || !s.syntax.HasCloseToken)
	switch {
	case tag == ThinkClose && (!quoted || overrides):
		return Event{Kind: EndReasoning}
	case tag == CallOpen && !quoted:
		return Event{Kind: Open}
	}
	return Event{}
}

func (s *Scanner) matchClosing(c *Cursor) Event {
	if s.syntax.Form != XML {
		c.Next("}")
	}
	c.Next(CallClose)
	if s.markdown.inSpan() {
		return Event{Kind: Deferred}
	}
	return Event{Kind: Confirmed}
}

func (s *Scanner) matchInAnswer(c *Cursor) Event {
	if s.held == CallOpen && !s.markdown.inSpan() {
		return Event{Kind: Open}
	}
	event := Event{Kind: Candidate}
	switch tagged := strings.HasPrefix(s.held, CallOpen) || Begins(s.held, CallOpen); {
	case tagged:
		c.exactly(CallOpen)
	case s.MayBeBare():
		event.Kind = BareCall
	case s.syntax.Form == Bare:
		return Event{} // it has no closing tag to tell it from text
	}

	if s.syntax.Form == XML {
		// Only the layout that the mask demands counts, so that a looser example is never forced into it.
		c.exactly(FunctionOpen, "\n"+FunctionOpen)
		event.Tool = c.declared(s.syntax.Names, ">")
		c.exactly("<", "\n<")
	} else {
		c.beforeJSONName()
		event.Tool = c.declared(s.syntax.Names, `"`)
		c.afterJSONName()
	}
	if s.markdown.inSpan() && !s.markdown.span.wraps {
		return Event{} // calls take several lines, and code spans seldom do
	}
	return event
}
