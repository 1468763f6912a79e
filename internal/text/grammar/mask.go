package grammar

import (
	"math"
	"math/bits"
	"slices"
)

const (
	// maxMasks is how many masks a matcher keeps. One is 31 KB with 248,320 tokens.
	maxMasks = 64
	// maxMaskWork bounds one mask to tens of milliseconds, in stacks that are offered a byte. Only a schema with scores
	// of overlapping patterns gets there. The mask then admits any string, and if the answer takes a token that none of
	// the patterns allows, the rest of that string is free.
	maxMaskWork = 100_000
	// stateWork is what each state adds to that, for its memory.
	stateWork = 16
)

type bitset []uint64

func newBitset(size int) bitset   { return make(bitset, (size+63)/64) }
func (b bitset) set(i int32)      { b[i>>6] |= 1 << (i & 63) }
func (b bitset) unset(i int32)    { b[i>>6] &^= 1 << (i & 63) }
func (b bitset) has(i int32) bool { return b[i>>6]>>(i&63)&1 != 0 }
func (b bitset) empty() bool {
	return !slices.ContainsFunc(b, func(word uint64) bool { return word != 0 })
}

func (b bitset) setAll(ids []int32) {
	for _, id := range ids {
		b.set(id)
	}
}

func (b bitset) add(other bitset) { b.addCommon(other, other) }

func (b bitset) addCommon(x, y bitset) {
	for i := range b {
		b[i] |= x[i] & y[i]
	}
}

func (b bitset) setCommon(x, y bitset) {
	for i := range b {
		b[i] = x[i] & y[i]
	}
}

// tokenMask is the tokens that may follow a state.
type tokenMask struct {
	allowed bitset
	state   stateID
}

// mask returns the tokens that may follow a state. It is valid until the next call.
func (m *Matcher) mask(id stateID) bitset {
	if known := m.machine.states[id].mask; known != nil {
		return known.allowed
	}
	if loosened := m.machine.states[id].loosened; loosened != unknown {
		return m.mask(loosened)
	}
	// In a string with a maxLength, every character leads to a new state. Tokens of up to alike characters can't reach
	// the limit, so their part of the mask is copied from the state without the limit, whose mask is kept.
	var unbounded bitset
	other, alike := m.machine.withoutLengthLimits(id)
	if other != id && alike > 0 {
		unbounded = m.mask(other)
		loosened := m.machine.states[other].loosened
		m.machine.states[id].loosened = loosened
		if alike >= m.vocabulary.longest() || loosened != unknown {
			return unbounded
		}
	}
	allowed := m.newMask(id)
	var covered int32
	if unbounded == nil {
		clear(allowed)
	} else {
		covered = min(alike, maxCounted)
		allowed.setCommon(unbounded, m.vocabulary.upTo[covered])
	}
	if m.fill(allowed, id, covered, maxMaskWork) {
		return allowed
	}
	loosened := m.machine.withAnyStrings(id)
	if loosened == id { // outside such strings, few tokens get far
		m.fill(allowed, id, covered, math.MaxInt)
		return allowed
	}
	m.machine.states[id].mask = nil
	m.machine.states[id].loosened = loosened
	return m.mask(loosened)
}

// newMask gives a state a mask, in the memory of the oldest one.
func (m *Matcher) newMask(id stateID) bitset {
	mask := &m.masks[m.masksMade%maxMasks]
	states := m.machine.states
	m.masksMade++
	if mask.allowed == nil {
		mask.allowed = newBitset(m.vocabulary.Size())
	} else if int(mask.state) < len(states) && states[mask.state].mask == mask {
		states[mask.state].mask = nil
	}
	mask.state = id
	states[id].mask = mask
	return mask.allowed
}

// fill completes a mask that is already right for the tokens of up to covered characters.
// It reports whether the work was enough.
func (m *Matcher) fill(allowed bitset, id stateID, covered int32, work int) bool {
	v := m.vocabulary
	s := m.machine.states[id]
	run := m.machine.runs[id]
	m.machine.workLeft = work
	clear(m.machine.tried)
	if run >= v.plain.longest {
		allowed.add(v.allPlain)
	} else {
		counted := min(run, maxCounted)
		allowed.addCommon(v.allPlain, v.upTo[counted])
		if !s.exact || run > maxCounted {
			m.machine.walk(&v.plain, id, allowed, max(covered, counted))
		}
	}
	m.machine.walk(&v.others, id, allowed, covered)
	if s.free {
		allowed.add(v.silent)
	}
	for _, stop := range m.stop {
		if s.ends {
			allowed.set(stop)
		} else {
			allowed.unset(stop)
		}
	}
	return m.machine.workLeft >= 0
}

// withoutLengthLimits returns a state that differs only in that its strings may go on for ever, and the length in
// characters up to which no token can tell the two apart.
func (m *machine) withoutLengthLimits(id stateID) (other stateID, alike int32) {
	stacks := slices.Clone(m.states[id].stacks)
	alike = unlimited
	for i, s := range stacks {
		if s == nil {
			continue
		}
		if f, ok := s.top.(text); ok && f.room != unlimited {
			alike = min(alike, f.slack())
			f.room = unlimited
			stacks[i] = m.push(s.below, f)
		}
	}
	if alike == unlimited {
		return id, 0
	}
	return m.stateOf(stacks), alike
}

// withAnyStrings returns a state that differs only in that the strings being read, other than names, may be any.
func (m *machine) withAnyStrings(id stateID) stateID {
	stacks := slices.Clone(m.states[id].stacks)
	for i, s := range stacks {
		if s == nil {
			continue
		}
		if f, ok := s.top.(text); ok && !f.isName {
			f.cursor = anyString().start()
			stacks[i] = m.push(s.below, f)
		}
	}
	return m.stateOf(stacks)
}

// charge counts the work of a transition, once for each mask. Whether it is already in the tables makes no difference,
// so that a mask never depends on those that were made before it.
func (m *machine) charge(from stateID, c byte) {
	tried := &m.tried[from]
	if *tried == [4]uint64{} {
		m.workLeft -= stateWork
	}
	tried[c/64] |= 1 << (c % 64)
	m.workLeft -= len(m.states[from].stacks)
}

// walk adds the tokens of a trie that may follow a state, but need not add those up to the covered length.
func (m *machine) walk(t *trie, from stateID, allowed bitset, covered int32) {
	path := make([]stateID, t.depth+1)
	path[0] = from
	nodes := t.nodes
	for i := int32(0); int(i) < len(nodes)-1; {
		n := &nodes[i]
		if int32(n.longest) <= covered {
			i = n.end
			continue
		}
		at := path[n.depth]
		if !n.marked && m.states[at].idle {
			i = n.end
			allowed.setAll(t.tokens[n.token:nodes[i].token])
			continue
		}
		if m.tried[at][n.label/64]>>(n.label%64)&1 == 0 {
			m.charge(at, n.label)
			if m.workLeft < 0 {
				return
			}
			m.step(at, n.label)
		}
		to := m.next[at][n.label]
		if to == dead {
			i = n.end
			continue
		}
		path[n.depth+1] = to
		i++
		if t.isPlain && m.runs[to] > 0 && m.runs[to] >= int32(n.longest-n.begun) {
			i = n.end // every token below this node fits the run, so all are added at once
		}
		allowed.setAll(t.tokens[n.token:nodes[i].token])
	}
}

var forbidden = slices.Repeat([]float32{float32(math.Inf(-1))}, 1024)

func forbid(logits []float32) {
	for len(logits) > 0 {
		logits = logits[copy(logits, forbidden):]
	}
}

// apply forbids the logits that are not in the set. There must be no more of them than it has room for.
func (b bitset) apply(logits []float32) {
	for i := 0; i*64 < len(logits); i++ {
		if b[i] == 0 {
			first := i
			for i+1 < len(b) && b[i+1] == 0 {
				i++
			}
			forbid(logits[first*64 : min(i*64+64, len(logits))])
			continue
		}
		block := logits[i*64:]
		for rest := ^b[i]; rest != 0; rest &= rest - 1 {
			if j := bits.TrailingZeros64(rest); j < len(block) {
				block[j] = float32(math.Inf(-1))
			}
		}
	}
}
