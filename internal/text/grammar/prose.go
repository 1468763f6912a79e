package grammar

import "strings"

// matchTag returns how many bytes of a tag the text ends with, given how many it did before its last byte.
func matchTag(tag string, matched int, c byte) int {
	seen := tag[:matched] + string([]byte{c})
	for !strings.HasPrefix(tag, seen) {
		seen = seen[1:]
	}
	return len(seen)
}

// prose is the answer's free text, in which only the start of a call matters.
type prose struct {
	plan    *plan // nil if calls are not looked for either
	matched int   // bytes of a call's opening tag
}

func (prose) ends() bool         { return true }
func (prose) run() (int32, bool) { return unlimited, true }

func (f prose) read(m *machine, c byte, _ *stack) {
	if f.plan != nil && len(f.plan.Tools) > 0 {
		f.matched = matchTag(callOpen, f.matched, c)
	}
	if f.matched < len(callOpen) {
		m.keep(nil, f)
	} else if f.plan.names != nil {
		m.keep(nil, f.plan.taggedCall(f.plan.afterCall())...)
	}
}

// firstByte is the start of a text that must not be blank.
type firstByte struct{ plan *plan }

func (f firstByte) read(m *machine, c byte, below *stack) {
	if c > ' ' {
		prose{plan: f.plan}.read(m, c, below)
	}
}

// opening reads the tag with which a model opens its own reasoning.
type opening struct {
	plan    *plan
	matched int
}

func (f opening) read(m *machine, c byte, _ *stack) {
	switch tag := f.plan.Reasoning.Open; {
	case c != tag[f.matched]:
	case f.matched+1 < len(tag):
		m.keep(nil, opening{f.plan, f.matched + 1})
	default:
		m.commit(func() { m.keep(nil, thought{plan: f.plan}) })
	}
}

// thought is the frame that reads the reasoning. Its stack is always the first of a state's.
//
// Models sometimes make their calls there and then have nothing to add. So a call is followed on a second stack, which
// rules nothing out; if the reasoning ends in valid calls, the answer may be blank and the parser returns them.
type thought struct {
	plan             *plan
	closing, calling int  // bytes of the closing tag, and of a call's opening tag
	inCall           bool // a call has been opened, and has not proved valid
	called           bool // only white space has come since a valid call
}

func (f thought) run() (int32, bool) {
	if tag := f.plan.Reasoning.Close; isPlain(rune(tag[len(tag)-1])) {
		return 0, false
	}
	return unlimited, true
}

func (f thought) read(m *machine, c byte, _ *stack) {
	p := f.plan
	f.closing = matchTag(p.Reasoning.Close, f.closing, c)
	if f.closing == len(p.Reasoning.Close) {
		m.commit(func() { p.keepAnswer(m, !f.called) })
		return
	}
	if !f.inCall && p.names != nil && p.allowsText() {
		f.calling = matchTag(callOpen, f.calling, c)
	}
	if f.called && c > ' ' && f.closing == 0 {
		f.called = false
	}
	if f.calling < len(callOpen) {
		m.keep(nil, f)
		return
	}
	m.keep(nil, thought{plan: p, closing: f.closing, inCall: true})
	m.keep(nil, p.taggedCall(afterThoughtCall{p})...)
}

// afterThoughtCall is the frame after a valid call within the reasoning.
type afterThoughtCall struct{ plan *plan }

func (f afterThoughtCall) read(m *machine, c byte, below *stack) {
	m.commit(func() { thought{plan: f.plan, called: true}.read(m, c, below) })
}
