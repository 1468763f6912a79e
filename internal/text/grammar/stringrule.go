package grammar

import (
	"slices"
	"sync"
)

// stringRule is the strings that an automaton accepts, within bounds on their length in characters.
type stringRule struct {
	text     *automaton
	min, max int32
	words    []span // by state, if the rule is a list of names

	shortest [][]int32 // [n][state]: the fewest characters, n or more, after which the text can end
	longest  [2]int32  // the most of those for n = 0, and for any n
	runs     []int32   // see plainRuns
}

var anyString = sync.OnceValue(func() *stringRule {
	return newStringRule(ample(), compilePattern(ample(), ""), 0, unlimited)
})

// newStringRule returns nil if text is nil or the budget has run out.
func newStringRule(b *budget, text *automaton, least, most int) *stringRule {
	if text == nil {
		return nil
	}
	size := 0
	for _, edges := range text.edges {
		size += 2 + len(edges)
	}
	if !b.spend(4 * size) {
		return nil
	}
	if least > int(*b)/3/size {
		least = 0 // the table would take too much of the budget
	}
	b.spend(least * size)

	r := &stringRule{text: text, min: int32(least), max: int32(most), runs: text.plainRuns()}
	r.shortest = [][]int32{text.distances(func(s int) bool { return text.accepts[s] }, nil)}
	for n := range least {
		row := slices.Repeat([]int32{unlimited}, len(text.edges))
		for s, edges := range text.edges {
			for _, e := range edges {
				row[s] = min(row[s], r.shortest[n][e.to]+1)
			}
		}
		r.shortest = append(r.shortest, row)
	}
	for n, row := range r.shortest {
		for s, length := range row {
			if r.shortest[0][s] != unlimited { // otherwise no edge leads there
				r.longest[min(n, 1)] = max(r.longest[min(n, 1)], length)
			}
		}
	}
	r.longest[1] = max(r.longest[0], r.longest[1])
	return r
}

// newWordRule returns the rule of a sorted list of distinct words, or nil if the budget has run out.
func newWordRule(b *budget, words []string) *stringRule {
	text, spans := trieOf(b, words)
	r := newStringRule(b, text, 0, unlimited)
	if r != nil {
		r.words = spans
	}
	return r
}

func (r *stringRule) possible() bool { return r.start().viable() }

func (r *stringRule) start() cursor { return cursor{rule: r, need: r.min, room: r.max} }

// cursor is a place within a string. A count stops changing once no bound depends on it, so that places recur.
type cursor struct {
	rule       *stringRule
	state      int32
	need, room int32 // the characters that must follow, and that may
}

// viable reports whether the string can be finished.
func (c cursor) viable() bool {
	length := c.rule.shortest[c.need][c.state]
	return length != unlimited && length <= c.room
}

func (c cursor) complete() bool { return c.need == 0 && c.rule.text.accepts[c.state] }

// advance returns the place one character on.
func (c cursor) advance(state int32) cursor {
	c.state = state
	c.need = max(c.need-1, 0)
	if c.room != unlimited {
		c.room--
	}
	return c
}

// run returns how many plain characters may follow, whichever they are, and whether no more than that ever may.
func (c cursor) run() (length int32, exact bool) {
	r := c.rule
	if r.text == anyString().text {
		return c.room, true
	}
	return max(min(r.runs[c.state], c.slack()), 0), false
}

// slack returns how many characters may follow before the rule's maximum length can rule any out.
func (c cursor) slack() int32 { return c.room - c.rule.longest[min(c.need, 1)] }
