package tokenizer

import (
	"math"
	"slices"
)

// merge is a rule that joins two tokens into one. The lowest rank goes first, and the leftmost among equals.
type merge struct {
	rank   uint32
	result int32
}

const noRank = math.MaxUint32

// mergeTable holds the rule for each pair of tokens that has one.
type mergeTable map[uint64]merge

func pair(left, right int32) uint64 { return uint64(uint32(left))<<32 | uint64(uint32(right)) }

func (t mergeTable) rule(left, right int32) merge {
	if rule, ok := t[pair(left, right)]; ok {
		return rule
	}
	return merge{rank: noRank}
}

// shortWord is the length up to which a linear search for the best pair, after every merge, is faster than a queue.
const shortWord = 48

// window is the most tokens that are merged at once. Merging takes 24 bytes for each, and a word may be a whole text.
const window = 1 << 16

// merger is the scratch memory of one call to Encode.
type merger struct {
	rules []merge // for each token, the rule that joins it with the next
	links []link
	queue rankQueue
}

type link struct{ prev, next int32 }

// merge applies the table to the word ids[start:], in place.
func (m *merger) merge(table mergeTable, ids []int32, start int) []int32 {
	word := ids[start:]
	if len(word) < 2 {
		return ids
	}
	if len(word) > window {
		if merged, ok := m.mergeInWindows(table, word, window); ok {
			return append(ids[:start], merged...)
		}
	}
	m.findRules(table, word)
	if len(word) <= shortWord {
		return ids[:start+m.mergeShort(table, word)]
	}
	return ids[:start+m.mergeLong(table, word)]
}

func (m *merger) findRules(table mergeTable, word []int32) {
	m.rules = slices.Grow(m.rules[:0], len(word))
	for i := range word[1:] {
		m.rules = append(m.rules, table.rule(word[i], word[i+1]))
	}
	m.rules = append(m.rules, merge{rank: noRank})
}

// mergeInWindows merges a word a part at a time, and leaves the word as it is.
//
// Tokens are a word's encoding if each two neighbours are the encoding of their own text. So each window begins with
// the last token that is kept of the one before, and must make that token again. If one does not, ok is false.
func (m *merger) mergeInWindows(table mergeTable, word []int32, size int) (merged []int32, ok bool) {
	var part []int32
	for {
		part = append(part[:0], word[:min(size, len(word))]...)
		m.findRules(table, part)
		tokens := part[:m.mergeLong(table, part)]
		if n := len(merged); n > 0 {
			if merged[n-1] != tokens[0] {
				return nil, false
			}
			merged = merged[:n-1]
		}
		if len(word) <= size {
			return append(merged, tokens...), true
		}
		// The tokens near the window's end may depend on what follows it.
		kept, lastStart := 1, 0
		for int(m.links[lastStart].next) < size-size/8 {
			lastStart = int(m.links[lastStart].next)
			kept++
		}
		if kept == 1 {
			return nil, false
		}
		merged = append(merged, tokens[:kept]...)
		word = word[lastStart:]
	}
}

// mergeShort returns the word's new length.
func (m *merger) mergeShort(table mergeTable, word []int32) int {
	rules := m.rules
	for {
		best := 0
		for i, rule := range rules {
			if rule.rank < rules[best].rank {
				best = i
			}
		}
		if rules[best].rank == noRank {
			return len(word)
		}
		word[best] = rules[best].result
		word = slices.Delete(word, best+1, best+2)
		rules = slices.Delete(rules, best, best+1)
		if best > 0 {
			rules[best-1] = table.rule(word[best-1], word[best])
		}
		if best+1 < len(word) {
			rules[best] = table.rule(word[best], word[best+1])
		}
	}
}

// mergeLong does the same over a linked list. The queue may hold stale pairs, which an earlier merge has changed.
// They are skipped: the rule at their position no longer has their rank.
func (m *merger) mergeLong(table mergeTable, word []int32) int {
	end := int32(len(word))
	m.links = slices.Grow(m.links[:0], len(word))
	for i := range end {
		m.links = append(m.links, link{prev: i - 1, next: i + 1})
		m.queue.push(m.rules[i].rank, i)
	}
	links, rules := m.links, m.rules
	for {
		rank, left, ok := m.queue.pop()
		if !ok {
			break
		}
		if rules[left].rank != rank {
			continue
		}
		right := links[left].next
		prev, next := links[left].prev, links[right].next
		word[left] = rules[left].result
		links[left].next = next
		rules[left].rank, rules[right].rank = noRank, noRank
		if prev >= 0 {
			rules[prev] = table.rule(word[prev], word[left])
			m.queue.push(rules[prev].rank, prev)
		}
		if next < end {
			links[next].prev = left
			rules[left] = table.rule(word[left], word[next])
			m.queue.push(rules[left].rank, left)
		}
	}
	length := 0
	for i := int32(0); i < end; i = links[i].next {
		word[length] = word[i]
		length++
	}
	return length
}
