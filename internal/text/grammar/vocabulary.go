package grammar

import (
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"strata/internal/text/markup"
	"strata/internal/text/tokenizer"
)

// isPlain reports whether a character is sure to mean nothing but itself in free text and in strings of either form.
func isPlain(r rune) bool {
	return r >= ' ' && r != '"' && r != '\\' && r != '<' && r != '>' && r != '{'
}

// holdsPlain reports whether any character from lo to hi is plain.
func holdsPlain(lo, hi rune) bool {
	lo = max(lo, ' ')
	return lo < hi || lo == hi && isPlain(lo) // from the space on, no two neighbours are both special
}

// maxCounted is the greatest length for which the tokens up to it are listed. Few are longer.
const maxCounted = 32

// vocabulary is a tokenizer's tokens, indexed for masking.
//
// Nearly all tokens are whole plain characters. Inside a string they are admitted together, by their length alone, and
// only the few others are tried byte by byte.
type vocabulary struct {
	*tokenizer.Tokenizer
	plain, others trie
	upTo          [maxCounted + 1]bitset // by length in characters
	allPlain      bitset
	silent        bitset // tokens that add no text: control tokens and padding
	closeToken    int32  // the one that ends the reasoning, or -1
	leadingSpace  bool   // a text's first token begins with a space that is not part of it
}

func newVocabulary(t *tokenizer.Tokenizer) *vocabulary {
	v := &vocabulary{Tokenizer: t, silent: newBitset(t.Size()), allPlain: newBitset(t.Size())}
	v.leadingSpace = t.Decode(t.Encode("a")) == " a"
	v.closeToken = -1
	if id, ok := t.Added(markup.ThinkClose); ok {
		v.closeToken = id
	}
	for length := range v.upTo {
		v.upTo[length] = newBitset(t.Size())
	}
	plain := make([]entry, 0, t.Size())
	var others []entry
	for id := range int32(t.Size()) {
		switch piece := t.Piece(id); {
		case piece == "" || t.IsControl(id) && !markup.IsTag(piece):
			v.silent.set(id)
		case utf8.ValidString(piece) && !strings.ContainsFunc(piece, func(r rune) bool { return !isPlain(r) }):
			plain = append(plain, entry{piece, id})
			v.allPlain.set(id)
		default:
			others = append(others, entry{piece, id})
		}
	}
	for _, entries := range [][]entry{plain, others} {
		for _, e := range entries {
			if length := characters(e.piece); length <= maxCounted {
				v.upTo[length].set(e.id)
			}
		}
	}
	for length := range maxCounted {
		v.upTo[length+1].add(v.upTo[length])
	}
	v.plain, v.others = newTrie(plain), newTrie(others)
	v.plain.isPlain = true
	return v
}

func (v *vocabulary) longest() int32 { return max(v.plain.longest, v.others.longest) }

// characters returns how many characters a piece holds, wholly or in part.
func characters(piece string) (count int) {
	for i := range len(piece) {
		if beginsCharacter(piece, i) {
			count++
		}
	}
	return count
}

func beginsCharacter(piece string, i int) bool { return i == 0 || utf8.RuneStart(piece[i]) }

// isSilent also covers the logits that a model has beyond its vocabulary.
func (v *vocabulary) isSilent(id int32) bool { return int(id) >= v.Size() || v.silent.has(id) }

type entry struct {
	piece string
	id    int32
}

// trie holds pieces by their bytes. Its nodes are in depth-first order, so a walk reads them in sequence, and both the
// nodes and the tokens below any node are a range.
type trie struct {
	nodes   []trieNode // and one more, which closes the last range of tokens
	tokens  []int32
	depth   int
	longest int32 // in characters
	isPlain bool
}

type trieNode struct {
	end     int32  // the first node that is not below this one
	token   int32  // the first token at or below it
	depth   uint16 // bytes before it
	longest uint16 // characters in the longest piece at or below it
	begun   uint16 // characters that begin at or before it
	label   byte
	marked  bool // some piece at or below it is not markup.Inert
}

func newTrie(entries []entry) trie {
	entries = slices.DeleteFunc(entries, func(e entry) bool { return len(e.piece) > math.MaxUint16 })
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.piece, b.piece) })
	t := trie{tokens: make([]int32, len(entries))}
	var path []int
	closeFrom := func(depth int) {
		for _, n := range path[depth:] {
			t.nodes[n].end = int32(len(t.nodes))
		}
		path = path[:depth]
	}
	for i, e := range entries {
		shared := 0
		for shared < min(len(path), len(e.piece)) && t.nodes[path[shared]].label == e.piece[shared] {
			shared++
		}
		closeFrom(shared)
		var length uint16
		for depth := range len(e.piece) {
			if beginsCharacter(e.piece, depth) {
				length++
			}
			if depth >= shared {
				path = append(path, len(t.nodes))
				added := trieNode{token: int32(i), depth: uint16(depth), begun: length, label: e.piece[depth]}
				t.nodes = append(t.nodes, added)
			}
		}
		marked := !markup.Inert(e.piece)
		for _, n := range path {
			t.nodes[n].marked = t.nodes[n].marked || marked
			t.nodes[n].longest = max(t.nodes[n].longest, length)
		}
		t.tokens[i] = e.id
		t.depth = max(t.depth, len(e.piece))
		t.longest = max(t.longest, int32(length))
	}
	closeFrom(0)
	t.nodes = slices.Clone(append(t.nodes, trieNode{token: int32(len(entries))})) // without the spare capacity
	return t
}
