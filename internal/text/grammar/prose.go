package grammar

import (
	"slices"

	"strata/internal/text/markup"
)

// prose is the answer's free text, in which only the start of a call matters. The zero value looks for none.
type prose struct {
	plan    *plan
	scanner markup.Scanner
	blank   uint8 // if the text may not end blank, and is so far: one more than the white space that may yet come
	spent   bool  // the answer's only call may have been made

	// A shadow follows the calls within the reasoning. See thought.
	shadow bool
	called bool // only white space has come since a valid call
}

func (f prose) ends() bool { return f.blank == 0 && !f.shadow }

func (f prose) run() (int32, bool) {
	if f.blank > 0 {
		return 0, false
	}
	return unlimited, true
}

func (f prose) read(m *machine, c byte, _ *stack) {
	switch {
	case c > ' ':
		f.blank = 0
		f.called = false
	case f.blank == 1, f.blank > 1 && !markup.IsSpace(c):
		return
	case f.blank > 1:
		f.blank--
	}
	p := f.plan
	if p == nil || len(p.Tools) == 0 {
		m.keep(nil, f)
		return
	}
	event := f.scanner.Read(c)
	mayCall := p.names != nil && !f.spent
	switch event.Kind {
	case markup.Open:
		if mayCall {
			m.keep(nil, p.taggedCall(f.afterCall())...)
		}
	case markup.BareCall:
		arguments{plan: p, tool: event.Tool}.read(m, c, m.push(nil, expect(bareCallTail), expect(maybeLineFeed)))
	case markup.Candidate:
		if mayCall {
			arguments{plan: p, tool: event.Tool}.read(m, c, m.push(nil, f))
		}
	case markup.Confirmed:
		m.keep(nil, f.afterCall())
	case markup.Deferred, markup.Quoted:
		f.spent = event.Kind == markup.Deferred && p.SingleCall && !f.shadow
		m.keep(nil, f)
	default:
		m.keep(nil, f)
	}
}

func (f prose) afterCall() frame {
	if f.plan.SingleCall && !f.shadow {
		return expect(maybeLineFeed)
	}
	f.called = f.shadow
	return f
}

// opening reads the tag with which a model opens its own reasoning.
type opening struct {
	plan    *plan
	matched int
}

func (f opening) read(m *machine, c byte, _ *stack) {
	switch {
	case c != markup.ThinkOpen[f.matched]:
	case f.matched+1 < len(markup.ThinkOpen):
		m.keep(nil, opening{f.plan, f.matched + 1})
	default:
		m.commit(func() { m.keep(nil, f.plan.thought()) })
	}
}

// thought is the frame that reads the reasoning. Its stack is always the first of a state's.
//
// Models sometimes make their calls there and then have nothing to add. So from the first call on, a second stack reads
// the reasoning as if it were the answer, as the parser will. That shadow rules nothing out; if it ends in valid calls,
// the answer may be blank and the parser returns them.
type thought struct {
	plan     *plan
	scanner  markup.Scanner
	shadowed bool
	called   bool // the shadow was past a valid call when the markup that the scanner holds began
}

func (p *plan) thought() thought { return thought{plan: p, scanner: p.syntax.Reasoning(p.Begun)} }

func (thought) run() (int32, bool) { return unlimited, true }

func (f thought) read(m *machine, c byte, _ *stack) {
	p := f.plan
	event := f.scanner.Read(c)
	if event.Kind == markup.EndReasoning {
		m.commit(func() { p.keepAnswer(m, !f.called) })
		return
	}
	if c == '<' || f.scanner.Idle() {
		f.called = c == '<' && endsInCall(m.reading)
	}
	if event.Kind != markup.Open || f.shadowed || p.names == nil || !p.allowsText() {
		m.keep(nil, f)
		return
	}
	f.shadowed = true
	m.keep(nil, f)
	shadow := prose{plan: p, scanner: p.syntax.AfterCall(), shadow: true}
	m.keep(nil, p.taggedCall(shadow.afterCall())...)
}

// end returns the stacks that follow the token that closes the reasoning.
func (f thought) end(m *machine, from stateID) []*stack {
	m.beginTransition()
	f.plan.keepAnswer(m, !endsInCall(m.states[from].stacks))
	return m.kept
}

func endsInCall(stacks []*stack) bool {
	return slices.ContainsFunc(stacks, func(s *stack) bool {
		f, ok := s.top.(prose)
		return ok && f.called
	})
}

// isIdle reports whether the stacks admit any text that is markup.Inert.
func isIdle(stacks []*stack) bool {
	if stacks[0] == nil {
		return false
	}
	switch f := stacks[0].top.(type) {
	case thought:
		return f.scanner.Idle()
	case prose:
		return f.scanner.Idle() && f.blank == 0 && len(stacks) == 1
	}
	return false
}
