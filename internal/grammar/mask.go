package grammar

import (
	"math"
	"math/bits"
	"slices"
)

const (
	// maxMasks is how many masks a matcher keeps. One is 31 KB with 248,320 tokens.
	maxMasks = 64
	// maxMaskWork bounds the new transitions of one mask to some 10 ms. Only a schema with hundreds of overlapping
	// alternatives gets there. The mask then lacks some longer tokens, whose text can still be written in shorter ones.
	maxMaskWork = 60_000
)

type bitset []uint64

func newBitset(size int) bitset   { return make(bitset, (size+63)/64) }
func (b bitset) set(i int32)      { b[i>>6] |= 1 << (i & 63) }
func (b bitset) unset(i int32)    { b[i>>6] &^= 1 << (i & 63) }
func (b bitset) has(i int32) bool { return b[i>>6]>>(i&63)&1 != 0 }
func (b bitset) empty() bool {
	return !slices.ContainsFunc(b, func(word uint64) bool { return word != 0 })
}

func (b bitset) add(other bitset) {
	for i, word := range other {
		b[i] |= word
	}
}

// tokenMask is the tokens that may follow a state.
type tokenMask struct {
	allowed bitset
	state   stateID
}

// mask returns the tokens that may follow the current state.
func (m *Matcher) mask() bitset {
	states := m.machine.states
	if known := states[m.state].mask; known != nil {
		return known.allowed
	}
	mask := &m.masks[m.masksMade%maxMasks]
	m.masksMade++
	if mask.allowed == nil {
		mask.allowed = newBitset(m.vocabulary.Size())
	} else if int(mask.state) < len(states) && states[mask.state].mask == mask {
		states[mask.state].mask = nil
	}
	mask.state, states[m.state].mask = m.state, mask
	m.fill(mask.allowed)
	return mask.allowed
}

func (m *Matcher) fill(allowed bitset) {
	v, s, run := m.vocabulary, m.machine.states[m.state], m.machine.runs[m.state]
	m.machine.work = 0
	if run >= v.plain.longest {
		copy(allowed, v.allPlain)
	} else {
		covered := min(run, maxCounted)
		if copy(allowed, v.plainUpTo[covered]); !s.exact || run > covered {
			m.machine.walk(&v.plain, m.state, allowed, true, uint16(covered))
		}
	}
	m.machine.walk(&v.others, m.state, allowed, false, 0)
	if s.free {
		allowed.add(v.silent)
	}
	for _, id := range m.stop {
		if allowed.unset(id); s.ends {
			allowed.set(id)
		}
	}
}

// walk adds the tokens of a trie that may follow a state. If they are plain, those up to the covered length are
// there already.
func (m *machine) walk(t *trie, from stateID, allowed bitset, plain bool, covered uint16) {
	path := make([]stateID, t.depth+1)
	path[0] = from
	nodes := t.nodes
	for i := int32(0); int(i) < len(nodes)-1; {
		n := &nodes[i]
		if plain && n.longest <= covered {
			i = n.end
			continue
		}
		to := m.next[path[n.depth]][n.label]
		if to == unknown && (n.depth == 0 || m.work < maxMaskWork) {
			to = m.step(path[n.depth], n.label)
		}
		if to <= dead {
			i = n.end
			continue
		}
		path[n.depth+1] = to
		if i++; plain && m.runs[to] > 0 && m.runs[to] >= int32(n.longest-n.begun) {
			i = n.end // all below it
		}
		for _, id := range t.tokens[n.token:nodes[i].token] {
			allowed.set(id)
		}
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
