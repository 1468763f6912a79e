package grammar

import (
	"cmp"
	"fmt"
	"slices"
	"unicode/utf8"

	"strata/internal/text/markup"
)

// maxOverrun is how many tokens past its budget the reasoning may take, to finish a character or its closing tag.
const maxOverrun = 3

// Matcher follows one answer. It is not safe for concurrent use.
//
// What it allows depends only on the Spec and the tokens accepted so far, so an answer can be resumed by accepting its
// tokens again. It always allows some token.
type Matcher struct {
	vocabulary *vocabulary
	reasoning  Reasoning
	stop       []int32

	machine   *machine
	state     stateID
	masks     [maxMasks]tokenMask
	masksMade int

	reasoned int     // tokens of reasoning so far
	tail     string  // the reasoning's last bytes
	closing  []int32 // the tokens that must come next, once the budget is spent
}

func newMatcher(v *vocabulary, p *plan) *Matcher {
	m := &Matcher{vocabulary: v, reasoning: p.Reasoning, machine: newMachine()}
	unknownToken := func(id int32) bool { return id < 0 || int(id) >= v.Size() }
	m.stop = slices.DeleteFunc(append(v.StopTokens(), p.Stop...), unknownToken)
	m.state = m.machine.stateOf(p.start(m.machine, v.leadingSpace))
	return m
}

// Mask sets to -Inf the logits of the tokens that may not come next.
func (m *Matcher) Mask(logits []float32) {
	if len(m.closing) > 0 {
		only := min(int(m.closing[0]), len(logits))
		forbid(logits[:only])
		forbid(logits[min(only+1, len(logits)):])
		return
	}
	m.escapeDeadEnd()
	known := min(len(logits), m.vocabulary.Size())
	m.mask(m.state).apply(logits[:known])
	if !m.machine.states[m.state].free {
		forbid(logits[known:])
	}
}

// Allows reports whether a token may come next.
func (m *Matcher) Allows(token int32) bool { return m.after(token) != dead }

// Accept moves past a token. One that may not come next is an error, and changes nothing.
func (m *Matcher) Accept(token int32) error {
	next := m.after(token)
	if next == dead {
		return fmt.Errorf("token %d (%q) does not fit the required form of the answer",
			token, m.vocabulary.Piece(token))
	}
	_, wasReasoning := m.inReasoning()
	m.state = next
	if len(m.closing) > 0 {
		m.closing = m.closing[1:]
	} else if wasReasoning && m.reasoning.Budget > 0 {
		m.spendBudget(token)
	}
	if _, reasoning := m.inReasoning(); !reasoning {
		m.closing = nil
	}
	if m.machine.full() {
		m.state = m.machine.keepOnly(m.state)
	}
	return nil
}

// after returns the state that a token leads to.
func (m *Matcher) after(token int32) stateID {
	if token < 0 || len(m.closing) > 0 && token != m.closing[0] {
		return dead
	}
	if f, reasoning := m.inReasoning(); reasoning && token == m.vocabulary.closeToken {
		return m.machine.stateOf(f.end(m.machine, m.state))
	}
	if next := m.try(m.state, token); next != dead {
		return next
	}
	// The mask may allow more than the state does. Both ways of that are known only once it has been made.
	m.escapeDeadEnd()
	return m.try(cmp.Or(m.machine.states[m.state].loosened, m.state), token)
}

func (m *Matcher) try(from stateID, token int32) stateID {
	var allowed bool
	switch s := &m.machine.states[from]; {
	case slices.Contains(m.stop, token):
		allowed = s.ends
	case m.vocabulary.isSilent(token):
		allowed = s.free
	default:
		return m.machine.stepAll(from, m.vocabulary.Piece(token))
	}
	if allowed {
		return from
	}
	return dead
}

// escapeDeadEnd lifts all constraints if no token could come next. That happens only with a vocabulary
// that lacks some byte, or a schema that demands markup inside a string.
func (m *Matcher) escapeDeadEnd() {
	if m.mask(m.state).empty() {
		m.state = m.machine.stateOf([]*stack{m.machine.push(nil, prose{})})
	}
}

func (m *Matcher) inReasoning() (f thought, ok bool) {
	if s := m.machine.states[m.state].stacks[0]; s != nil {
		f, ok = s.top.(thought)
	}
	return f, ok
}

// spendBudget counts a token of reasoning. Once the budget is spent, it forces the tokens that close the reasoning.
func (m *Matcher) spendBudget(token int32) {
	m.reasoned++
	m.tail += m.vocabulary.Piece(token)
	m.tail = m.tail[max(len(m.tail)-utf8.UTFMax, 0):]
	if m.reasoned < m.reasoning.Budget {
		return
	}
	f, _ := m.inReasoning()
	last, size := utf8.DecodeLastRuneInString(m.tail)
	unfinished := markup.Begins(f.scanner.Held(), markup.ThinkClose) || last == utf8.RuneError && size == 1
	if unfinished && m.reasoned-m.reasoning.Budget < maxOverrun {
		return
	}
	closing := m.vocabulary.Encode("\n" + markup.ThinkClose)
	unusable := func(id int32) bool { return m.vocabulary.isSilent(id) || slices.Contains(m.stop, id) }
	if !slices.ContainsFunc(closing, unusable) {
		m.closing = closing
	}
}
