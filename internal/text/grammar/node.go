package grammar

import (
	"slices"
	"sync"
)

// types is a set of JSON's types.
type types uint8

const (
	typeNull types = 1 << iota
	typeBoolean
	typeInteger
	typeFraction // a number that is not an integer
	typeString
	typeArray
	typeObject

	typeNumber = typeInteger | typeFraction
	typeAny    = typeObject<<1 - 1
)

// node is the values that may stand in one place: those that meet any of its rules. Once compiled it never changes.
type node struct {
	literals []*automaton // null, true and false
	numbers  []*automaton
	strings  []*stringRule
	arrays   []*arrayRule
	objects  []*objectRule

	stated   types // the types that its schemas name or imply, by which the parser reads an XML parameter
	possible bool  // some value fits
}

type arrayRule struct {
	prefix   []*node
	rest     *node
	min, max int
}

type objectRule struct {
	names    []string // of the declared properties, sorted
	values   []*node
	keys     *stringRule // matches the names
	required nameSet
	banned   nameSet // the properties that no value fits

	other     *node       // the value of any other property
	otherKeys *stringRule // nil if there can be none
	// invitesOthers is set if the schema describes other properties. If it merely does not forbid them, they may only
	// follow the required ones: before those, an undeclared key is most likely a misspelling.
	invitesOthers bool

	min, max int
}

// nameSet is a set of indexes into a rule's names. It is a string so that frames can be compared.
type nameSet string

func (s nameSet) has(i int) bool { return i/8 < len(s) && s[i/8]>>(i%8)&1 != 0 }

func (s nameSet) with(i int) nameSet {
	bits := make([]byte, max(len(s), i/8+1))
	copy(bits, s)
	bits[i/8] |= 1 << (i % 8)
	return nameSet(bits)
}

var (
	nullLiteral  = builtIn("null")
	trueLiteral  = builtIn("true")
	falseLiteral = builtIn("false")
)

// nothing and anything, with their rules, are shared by all schemas.
var (
	nothing  = &node{}
	anything = sync.OnceValue(func() *node {
		n := &node{
			literals: []*automaton{nullLiteral(), trueLiteral(), falseLiteral()},
			numbers:  []*automaton{anyNumber()},
			strings:  []*stringRule{anyString()},
			stated:   typeAny,
			possible: true,
		}
		n.arrays = []*arrayRule{{rest: n, max: unlimited}}
		n.objects = []*objectRule{{other: n, otherKeys: anyString(), max: unlimited}}
		return n
	})
)

func anyArray() *arrayRule   { return anything().arrays[0] }
func anyObject() *objectRule { return anything().objects[0] }

// size is what a call of hasValue takes from a budget.
func (n *node) size() int {
	size := 1
	for _, r := range n.arrays {
		size += 1 + len(r.prefix)
	}
	for _, r := range n.objects {
		size += 1 + len(r.names)
	}
	return size
}

// hasValue reports whether a value fits, given the nodes that are known to be possible.
func (n *node) hasValue() bool {
	return len(n.literals)+len(n.numbers)+len(n.strings) > 0 ||
		slices.ContainsFunc(n.arrays, (*arrayRule).possible) || slices.ContainsFunc(n.objects, (*objectRule).possible)
}

// prune drops the rules that cannot be met, and the parts of the others that cannot be filled.
func (n *node) prune() {
	var arrays []*arrayRule
	for _, r := range n.arrays {
		if r.possible() {
			arrays = append(arrays, r)
			if r != anyArray() { // which all schemas share, and must not be written to
				r.max = r.longest()
			}
		}
	}
	var objects []*objectRule
	for _, r := range n.objects {
		if r.possible() {
			objects = append(objects, r)
			r.prune()
		}
	}
	n.arrays, n.objects = arrays, objects
}

func (r *arrayRule) element(i int) *node {
	if i < len(r.prefix) {
		return r.prefix[i]
	}
	return r.rest
}

func (r *arrayRule) longest() int {
	for i := range len(r.prefix) + 1 {
		if !r.element(i).possible {
			return min(i, r.max)
		}
	}
	return r.max
}

func (r *arrayRule) possible() bool { return r.min <= r.longest() }

func (r *objectRule) possible() bool {
	required, available := 0, 0
	for i, value := range r.values {
		if r.required.has(i) {
			required++
			if !value.possible {
				return false
			}
		}
		if value.possible {
			available++
		}
	}
	return max(required, r.min) <= r.max && (r.min <= available || r.other.possible)
}

func (r *objectRule) prune() {
	for i, value := range r.values {
		if !value.possible {
			r.banned = r.banned.with(i)
		}
	}
	if !r.other.possible {
		r.otherKeys = nil
	}
}
