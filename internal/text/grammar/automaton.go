package grammar

import (
	"math"
	"slices"
	"sort"
	"unicode"
	"unicode/utf8"
)

// unlimited stands for no bound on a count. Sums of two such fit an int32.
const unlimited = 1 << 29

// budget is the work that a compilation may still do, in units of roughly 20 ns and a few bytes.
type budget int

func (b *budget) spend(units int) bool {
	*b -= budget(units)
	return *b >= 0
}

// ample returns a budget that never runs out, for the package's own patterns and for input of a checked size.
func ample() *budget { return new(budget(math.MaxInt32)) }

// automaton is a deterministic automaton over characters. It starts in state 0, and every state that an edge leads to
// can go on to accept. A function that returns a nil one has run out of budget.
type automaton struct {
	edges   [][]edge // for each state, in order and disjoint
	accepts []bool
}

type edge struct {
	lo, hi rune
	to     int32
}

// stateCost is what one state of an automaton takes from a budget. It is also the unit for other small objects.
const stateCost = 30

// explore builds the automaton of all states that can be reached from start. visit gives a state's edges, in order,
// and says whether it accepts. States are numbered in the order of their visits.
func explore[S comparable](b *budget, start S, visit func(s S, link func(lo, hi rune, to S)) bool) *automaton {
	a := &automaton{}
	states := []S{start}
	ids := map[S]int32{start: 0}
	var edges []edge
	link := func(lo, hi rune, to S) {
		b.spend(4)
		id, known := ids[to]
		if !known {
			id = int32(len(states))
			ids[to] = id
			states = append(states, to)
		}
		if last := len(edges) - 1; last >= 0 && edges[last].to == id && edges[last].hi+1 == lo {
			edges[last].hi = hi
			return
		}
		edges = append(edges, edge{lo, hi, id})
	}
	for len(a.edges) < len(states) {
		edges = nil
		a.accepts = append(a.accepts, visit(states[len(a.edges)], link))
		a.edges = append(a.edges, edges)
		if !b.spend(stateCost) {
			return nil
		}
	}
	toAccept := a.distances(func(s int) bool { return a.accepts[s] }, nil)
	for s := range a.edges {
		a.edges[s] = slices.DeleteFunc(a.edges[s], func(e edge) bool { return toAccept[e.to] == unlimited })
	}
	return a
}

// distances returns for each state the fewest edges that lead to a goal. If follow is not nil, only the edges that it
// admits are used.
func (a *automaton) distances(goal func(state int) bool, follow func(edge) bool) []int32 {
	sources := make([][]int32, len(a.edges))
	distance := slices.Repeat([]int32{unlimited}, len(a.edges))
	var queue []int32
	for s, edges := range a.edges {
		for _, e := range edges {
			if follow == nil || follow(e) {
				sources[e.to] = append(sources[e.to], int32(s))
			}
		}
		if goal(s) {
			distance[s] = 0
			queue = append(queue, int32(s))
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, s := range sources[queue[0]] {
			if distance[s] == unlimited {
				distance[s] = distance[queue[0]] + 1
				queue = append(queue, s)
			}
		}
	}
	return distance
}

func (a *automaton) empty() bool { return !a.accepts[0] && len(a.edges[0]) == 0 }

// from returns a state's edges, without those that end before r.
func (a *automaton) from(state int32, r rune) []edge {
	edges := a.edges[state]
	return edges[sort.Search(len(edges), func(i int) bool { return edges[i].hi >= r }):]
}

func (a *automaton) next(state int32, r rune) (int32, bool) {
	if edges := a.from(state, r); len(edges) > 0 && edges[0].lo <= r {
		return edges[0].to, true
	}
	return 0, false
}

func (a *automaton) after(state int32, text string) (_ int32, ok bool) {
	for _, r := range text {
		state, ok = a.next(state, r)
		if !ok {
			return 0, false
		}
	}
	return state, true
}

func (a *automaton) matches(text string) bool {
	state, ok := a.after(0, text)
	return ok && a.accepts[state]
}

// plainRuns returns for each state the greatest n such that any n plain characters may follow it. See isPlain.
func (a *automaton) plainRuns() []int32 {
	lacksOne := func(s int) bool {
		var next rune
		for _, e := range a.edges[s] {
			if holdsPlain(next, e.lo-1) {
				return true
			}
			next = e.hi + 1
		}
		return holdsPlain(next, unicode.MaxRune)
	}
	return a.distances(lacksOne, func(e edge) bool { return holdsPlain(e.lo, e.hi) })
}

// intersect returns the automaton of the texts that both accept.
func intersect(b *budget, x, y *automaton) *automaton {
	if x == nil || y == nil {
		return nil
	}
	return explore(b, [2]int32{}, func(s [2]int32, link func(lo, hi rune, to [2]int32)) bool {
		p, q := x.edges[s[0]], y.edges[s[1]]
		for len(p) > 0 && len(q) > 0 {
			b.spend(1)
			if lo, hi := max(p[0].lo, q[0].lo), min(p[0].hi, q[0].hi); lo <= hi {
				link(lo, hi, [2]int32{p[0].to, q[0].to})
			}
			if p[0].hi < q[0].hi {
				p = p[1:]
			} else {
				q = q[1:]
			}
		}
		return x.accepts[s[0]] && y.accepts[s[1]]
	})
}

// complement returns the automaton of the texts that a does not accept.
func complement(b *budget, a *automaton) *automaton {
	if a == nil {
		return nil
	}
	const outside = -1
	return explore(b, int32(0), func(s int32, link func(lo, hi rune, to int32)) bool {
		var next rune
		if s != outside {
			for _, e := range a.edges[s] {
				if next < e.lo {
					link(next, e.lo-1, outside)
				}
				link(e.lo, e.hi, e.to)
				next = e.hi + 1
			}
		}
		if next <= unicode.MaxRune {
			link(next, unicode.MaxRune, outside)
		}
		return s == outside || !a.accepts[s]
	})
}

// span is the words first to end-1 of a sorted list.
type span struct{ first, end int }

// trieOf returns the automaton of a sorted list of distinct words, and for each state the words that pass through it.
// The word that ends in a state is the first of them.
func trieOf(b *budget, words []string) (*automaton, []span) {
	type prefix struct {
		span
		length int
	}
	var spans []span
	a := explore(b, prefix{span{0, len(words)}, 0}, func(p prefix, link func(lo, hi rune, to prefix)) bool {
		spans = append(spans, p.span)
		b.spend(p.end - p.first)
		i := p.first
		accepts := i < p.end && len(words[i]) == p.length
		if accepts {
			i++
		}
		for i < p.end {
			r, size := utf8.DecodeRuneInString(words[i][p.length:])
			first := i
			character := words[i][p.length : p.length+size]
			for i < p.end && len(words[i]) >= p.length+size && words[i][p.length:p.length+size] == character {
				i++
			}
			link(r, r, prefix{span{first, i}, p.length + size})
		}
		return accepts
	})
	return a, spans
}
