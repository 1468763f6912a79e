package grammar

import (
	"slices"
	"strings"
	"sync"
)

// Qwen's XML form has no quoting. A string is written as it is, any other value as JSON, and the answer's parser tells
// them apart by the types that the schema states. So the text of a string must not read as another of those types.

// maxKeyLength keeps an undeclared key, in characters, within the 256 bytes that the parser looks ahead.
const maxKeyLength = 63

var (
	functionOpen   = builtIn(`\n?<function=`)
	parameterOpen  = builtIn(`<parameter`)
	parameterClose = builtIn(`\n?</parameter>`)
	functionClose  = builtIn(`</function>`)
	xmlCallTail    = builtIn(`\n?</tool_call>`)
	lineFeed       = builtIn(`\n`)
	maybeLineFeed  = builtIn(`\n?`)

	// xmlKey has the keys that the parser reads back as they are.
	xmlKey = builtIn(`[^<>\\\s\v\pZ\x85]([^<>\\\n]*[^<>\\\s\v\pZ\x85])?`)

	// valueGuard has the markup at which the parser ends a value. The last case is stricter than the parser: without
	// it, a model that left out a required parameter could write its closing tags into the value before it is stopped.
	valueGuard = guardAgainst(
		`</parameter>\s*(<parameter=|</function>|</tool_call>)|</function>\s*</tool_call>|\n</parameter>\n<`)

	// pythonLiterals are how the templates of some models show them these values.
	pythonLiterals = sync.OnceValue(func() map[*automaton]*automaton {
		return map[*automaton]*automaton{
			nullLiteral(): builtIn("None")(), trueLiteral(): builtIn("True")(), falseLiteral(): builtIn("False")(),
		}
	})
)

// xmlRule is an object that is written as parameters.
type xmlRule struct {
	object *objectRule
	values []*xmlValue
	other  *xmlValue
}

// xmlValue is the ways in which a parameter's value may be written.
type xmlValue struct {
	raw  []*stringRule
	json *node // has no strings
}

// xmlRules returns the alternatives of a tool's arguments.
func (c *schemaCompiler) xmlRules(objects []*objectRule) (rules []*xmlRule) {
	stated := map[string]types{} // the parser cannot know which alternative is meant
	var statedOther types
	for _, r := range objects {
		for i, name := range r.names {
			stated[name] |= r.values[i].stated
		}
		if r.other != anything() {
			statedOther |= r.other.stated
		}
	}
	for _, r := range objects {
		object := *r
		rule := &xmlRule{object: &object, other: c.xmlValue(r.other, statedOther|r.other.stated)}
		object.required = ""
		for i, name := range r.names {
			rule.values = append(rule.values, c.xmlValue(r.values[i], stated[name]))
			if len(name) > 4*maxKeyLength || !xmlKey().matches(name) {
				// The parser could not read this key back, so it is neither offered nor required.
				object.banned = object.banned.with(i)
				object.min = 0
			} else if r.required.has(i) {
				object.required = object.required.with(i)
			}
		}
		if r.otherKeys != nil {
			keys := intersect(&c.budget, r.otherKeys.text, xmlKey())
			object.otherKeys = newStringRule(&c.budget, keys, 0, maxKeyLength)
			if object.otherKeys == nil {
				object.otherKeys = newStringRule(ample(), xmlKey(), 0, maxKeyLength)
			}
		}
		rules = append(rules, rule)
	}
	return rules
}

func (c *schemaCompiler) xmlValue(n *node, stated types) *xmlValue {
	v := &xmlValue{json: &node{numbers: n.numbers, arrays: n.arrays, objects: n.objects}}
	if stated&typeString == 0 {
		for _, literal := range n.literals {
			v.json.literals = append(v.json.literals, literal, pythonLiterals()[literal])
		}
	} else {
		v.json = n.only(stated)
		v.raw = c.rawStrings(n, stated)
	}
	if len(v.raw) == 0 && !v.json.hasValue() {
		v.raw = anything().strings
	}
	return v
}

// only returns the node's values that have one of the types and are not strings.
func (n *node) only(t types) *node {
	kept := &node{}
	for _, literal := range n.literals {
		if isNull := literal == nullLiteral(); isNull && t&typeNull != 0 || !isNull && t&typeBoolean != 0 {
			kept.literals = append(kept.literals, literal)
		}
	}
	if t&typeNumber != 0 {
		kept.numbers = n.numbers
	}
	if t&typeArray != 0 {
		kept.arrays = n.arrays
	}
	if t&typeObject != 0 {
		kept.objects = n.objects
	}
	return kept
}

// rawStrings returns the node's strings, without those that would be read as a value that it may not have.
func (c *schemaCompiler) rawStrings(n *node, stated types) (rules []*stringRule) {
	var misread []string
	for _, other := range []struct {
		types    types
		harmless bool
		pattern  string
	}{
		{typeNull, slices.Contains(n.literals, nullLiteral()), `null`},
		{typeBoolean, slices.Contains(n.literals, trueLiteral()), `true`},
		{typeBoolean, slices.Contains(n.literals, falseLiteral()), `false`},
		{typeNumber, slices.Contains(n.numbers, anyNumber()), `-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?`},
		{typeArray, slices.Contains(n.arrays, anyArray()), `\[\s*([-\d"\[{tfn].*)?\]`},
		{typeObject, slices.Contains(n.objects, anyObject()), `\{\s*(".*)?\}`},
	} {
		if stated&other.types != 0 && !other.harmless {
			misread = append(misread, other.pattern)
		}
	}
	if len(misread) == 0 {
		return n.strings
	}
	safe := complement(&c.budget, c.pattern(`(?s)^\s*(`+strings.Join(misread, "|")+`)\s*$`))
	for _, rule := range n.strings {
		narrowed := newStringRule(&c.budget, intersect(&c.budget, rule.text, safe), int(rule.min), int(rule.max))
		if narrowed == nil {
			rules = append(rules, rule)
		} else if narrowed.possible() {
			rules = append(rules, narrowed)
		}
	}
	return rules
}

// parameters is the frame between the parameters of a call.
type parameters struct {
	tally
	xml *xmlRule
}

func (f parameters) read(m *machine, c byte, below *stack) {
	if c != '<' {
		return
	}
	if f.complete() {
		expect(functionClose).read(m, c, below)
	}
	// parameterOpen leaves out the tag's equals sign, so that parameterKey has a byte on which to branch to the keys.
	if f.offersOther() || f.offersDeclared() {
		expect(parameterOpen).readBefore(m, c, below, parameterKey{f})
	}
}

// parameterKey is the frame at the equals sign of a parameter's tag, and then the chooser below its key.
type parameterKey struct{ parameters }

func (f parameterKey) read(m *machine, c byte, below *stack) {
	if c == '=' {
		f.keepKeys(m, text{quoting: quotingTag}, m.push(below, f))
	}
}

func (f parameterKey) chosen(m *machine, index int, below *stack) {
	v := f.xml.other
	if index != otherName {
		v = f.xml.values[index]
	}
	below = m.push(below, expect(maybeLineFeed), parameters{f.with(index), f.xml})
	for _, rule := range v.raw {
		m.keep(below, expect(lineFeed), text{cursor: rule.start(), guard: valueGuard(), quoting: quotingRaw})
	}
	if v.json.hasValue() {
		m.keep(below, expect(lineFeed), value{v.json, valueGuard()}, expect(parameterClose))
	}
}
