package grammar

import (
	"encoding/binary"
	"slices"
)

// The grammar is read a byte at a time by a pushdown machine. It may be ambiguous, so the machine's state is a set of
// stacks. Stacks and states are interned, and each transition is worked out once, so walking the vocabulary is mostly
// look-ups in a table.

const (
	// maxStacks bounds the parses that are followed at once. Dropping some admits less, never something wrong.
	maxStacks = 256
	// maxStates and maxFrames bound a machine's tables to some 10 MB. Past either, they are emptied between two tokens.
	maxStates = 4096
	maxFrames = 1 << 15
)

// frame is what remains to be read of one construct. It is an immutable, comparable value.
type frame interface {
	// read offers a byte. The frame passes to m.keep each stack that may result.
	read(m *machine, c byte, below *stack)
}

// ender is a frame that may be over without another byte.
type ender interface{ ends() bool }

// runner is a frame that admits a run of plain characters without reading them one by one. See cursor.run.
type runner interface {
	run() (length int32, exact bool)
}

// stack is a frame and those that follow it. The nil stack is the end of the answer.
type stack struct {
	link
	id uint32
}

type link struct {
	top   frame
	below *stack
}

type stateID int32

const (
	unknown stateID = iota // a transition that has not been worked out
	dead
)

type state struct {
	stacks []*stack
	ends   bool // the answer may end here
	free   bool // it is in free text, where tokens that add nothing do no harm
	idle   bool // see isIdle
	exact  bool // no plain text longer than the state's entry in machine.runs may follow
	mask   *tokenMask
	// loosened is the state whose mask stands in for this one's, if that has proved to be over budget.
	loosened stateID
}

type machine struct {
	stacks map[link]*stack
	ids    map[string]stateID // by the ids of a state's stacks
	states []state
	next   []*[256]stateID // by state and byte
	runs   []int32         // by state: how many plain characters may follow, whichever they are
	serial uint32          // the id of the newest stack

	// The walks of one mask.
	tried    [][4]uint64 // by state: the bytes that they have offered it
	workLeft int

	reading   []*stack // the state that the current transition leaves
	kept      []*stack // the results of the current transition
	committed bool     // the results are final; see commit
	key       []byte   // scratch
}

func newMachine() *machine {
	m := &machine{}
	m.reset()
	return m
}

// reset empties the tables.
func (m *machine) reset() {
	m.stacks = map[link]*stack{}
	m.ids = map[string]stateID{"": dead}
	m.states = make([]state, dead+1)
	m.next = make([]*[256]stateID, dead+1)
	m.runs = make([]int32, dead+1)
	m.tried = make([][4]uint64, dead+1)
}

// keepOnly empties the tables of all but one state, and returns its new id.
func (m *machine) keepOnly(id stateID) stateID {
	stacks := m.states[id].stacks
	m.reset()
	// The stacks are interned again. If equal ones could differ, what is dropped or over budget would depend on when
	// the tables were emptied.
	for i, s := range stacks {
		var frames []frame
		for ; s != nil; s = s.below {
			frames = append(frames, s.top)
		}
		stacks[i] = m.push(nil, frames...)
	}
	return m.stateOf(stacks)
}

func (m *machine) full() bool { return len(m.states) > maxStates || len(m.stacks) > maxFrames }

// push returns a stack on which the frames come in the order given, and then below.
func (m *machine) push(below *stack, frames ...frame) *stack {
	for _, f := range slices.Backward(frames) {
		key := link{f, below}
		below = m.stacks[key]
		if below == nil {
			m.serial++
			below = &stack{key, m.serial}
			m.stacks[key] = below
		}
	}
	return below
}

func (m *machine) beginTransition() {
	m.kept = m.kept[:0]
	m.committed = false
}

// keep adds a result to the current transition.
func (m *machine) keep(below *stack, frames ...frame) {
	if !m.committed && len(m.kept) < maxStacks {
		m.kept = append(m.kept, m.push(below, frames...))
	}
}

// commit discards the current transition's results, calls keep to make new ones, and ignores any that come later.
// Only the first commit of a transition counts.
func (m *machine) commit(keep func()) {
	if !m.committed {
		m.kept = m.kept[:0]
		keep()
		m.committed = true
	}
}

// feed offers a byte to a stack's top frame, and to those below for as long as the one above may be over.
func (m *machine) feed(s *stack, c byte) {
	for ; s != nil && len(m.kept) < maxStacks; s = s.below {
		s.top.read(m, c, s.below)
		if !mayEnd(s.top) {
			return
		}
	}
}

func mayEnd(f frame) bool {
	e, ok := f.(ender)
	return ok && e.ends()
}

func (m *machine) step(from stateID, c byte) stateID {
	if to := m.next[from][c]; to != unknown {
		return to
	}
	m.beginTransition()
	m.reading = m.states[from].stacks
	for _, s := range m.reading {
		m.feed(s, c)
	}
	to := m.stateOf(m.kept)
	m.next[from][c] = to
	return to
}

func (m *machine) stepAll(from stateID, text string) stateID {
	for i := 0; i < len(text) && from != dead; i++ {
		from = m.step(from, text[i])
	}
	return from
}

func (s *stack) serial() uint32 {
	if s == nil {
		return 0
	}
	return s.id
}

// stateOf interns a set of stacks, which it may overwrite.
func (m *machine) stateOf(stacks []*stack) stateID {
	if len(stacks) == 0 {
		return dead
	}
	// The stacks are not sorted by id. Ids depend on what the tables hold, and which stacks maxStacks drops must not.
	distinct := stacks[:0]
	for _, s := range stacks {
		if !slices.Contains(distinct, s) {
			distinct = append(distinct, s)
		}
	}
	m.key = m.key[:0]
	for _, s := range distinct {
		m.key = binary.LittleEndian.AppendUint32(m.key, s.serial())
	}
	if id, known := m.ids[string(m.key)]; known {
		return id
	}
	id := stateID(len(m.states))
	added := state{stacks: slices.Clone(distinct), idle: isIdle(distinct)}
	var longest int32
	for _, s := range distinct {
		if s != nil {
			if r, ok := s.top.(runner); ok {
				length, exact := r.run()
				longest = max(longest, length)
				added.exact = exact && len(distinct) == 1
			}
			switch f := s.top.(type) {
			case prose:
				added.free = added.free || f.blank == 0
			case thought:
				added.free = true
			}
		}
		for s != nil && mayEnd(s.top) {
			s = s.below
		}
		added.ends = added.ends || s == nil
	}
	m.ids[string(m.key)] = id
	m.states = append(m.states, added)
	m.next = append(m.next, new([256]stateID))
	m.runs = append(m.runs, longest)
	m.tried = append(m.tried, [4]uint64{})
	return id
}

// lexeme reads ASCII text that an automaton accepts: markup, white space, a number.
type lexeme struct {
	text  *automaton
	state int32
}

func (f lexeme) ends() bool { return f.text.accepts[f.state] }

func (f lexeme) read(m *machine, c byte, below *stack) { f.readBefore(m, c, below) }

// readBefore is read for a lexeme that is followed by frames that are not on the stack yet.
func (f lexeme) readBefore(m *machine, c byte, below *stack, then ...frame) {
	state, ok := f.text.next(f.state, rune(c))
	switch {
	case !ok:
	case len(f.text.edges[state]) == 0:
		m.keep(below, then...)
	default:
		m.keep(m.push(below, then...), lexeme{f.text, state})
	}
}

func expect(text func() *automaton) lexeme { return lexeme{text: text()} }
