package grammar

import "math/bits"

// gapPattern is the white space between two JSON tokens: enough for any pretty printer, and no more.
const gapPattern = ` ?(\n[ \t]{0,60})?`

var (
	gap   = builtIn(gapPattern)
	colon = builtIn(gapPattern + `:` + gapPattern)
)

// value is the frame before a JSON value.
type value struct {
	node  *node
	guard *guard
}

func (f value) read(m *machine, c byte, below *stack) {
	switch c {
	case '"':
		for _, rule := range f.node.strings {
			m.keep(below, text{cursor: rule.start(), guard: f.guard})
		}
	case '[':
		for _, rule := range f.node.arrays {
			m.keep(below, expect(gap), elements{rule: rule, guard: f.guard})
		}
	case '{':
		for _, rule := range f.node.objects {
			m.keep(below, expect(gap), members{tally: newTally(rule), guard: f.guard})
		}
	default:
		for _, scalars := range [][]*automaton{f.node.literals, f.node.numbers} {
			for _, a := range scalars {
				lexeme{text: a}.read(m, c, below)
			}
		}
	}
}

// elements is the frame inside an array: after its bracket, or after an element.
type elements struct {
	rule  *arrayRule
	guard *guard
	count int // stops growing once no bound depends on it, so that states recur
}

func (f elements) read(m *machine, c byte, below *stack) {
	r := f.rule
	if c == ']' && f.count >= r.min {
		m.keep(below)
	}
	if f.count >= r.max || f.count > 0 && c != ',' {
		return
	}
	element := value{r.element(f.count), f.guard}
	next := f
	if r.max != unlimited || f.count < max(r.min, len(r.prefix), 1) {
		next.count++
	}
	if f.count > 0 {
		m.keep(below, expect(gap), element, expect(gap), next)
	} else if beginsValue(c) {
		element.read(m, c, m.push(below, expect(gap), next))
	}
}

func beginsValue(c byte) bool {
	return c == '"' || c == '[' || c == '{' || c == '-' || '0' <= c && c <= '9' || c == 't' || c == 'f' || c == 'n'
}

// tally records the properties that an object has so far, whether it is written as JSON or as XML parameters.
type tally struct {
	rule    *objectRule
	used    nameSet
	count   int // stops growing once no bound depends on it, so that states recur
	missing int // of the required ones
}

func newTally(rule *objectRule) tally {
	t := tally{rule: rule, used: rule.banned}
	for i := range len(rule.required) {
		t.missing += bits.OnesCount8(rule.required[i])
	}
	return t
}

func (t tally) complete() bool { return t.missing == 0 && t.count >= t.rule.min }

// spare reports whether there is room for a property that is not required.
func (t tally) spare() bool { return t.count+t.missing < t.rule.max }

func (t tally) offers(names span) bool {
	for i := names.first; i < names.end; i++ {
		if !t.used.has(i) && (t.spare() || t.rule.required.has(i)) {
			return true
		}
	}
	return false
}

func (t tally) offersDeclared() bool { return t.offers(span{0, len(t.rule.names)}) }

func (t tally) offersOther() bool {
	return t.rule.otherKeys != nil && t.spare() && (t.missing == 0 || t.rule.invitesOthers)
}

func (t tally) with(index int) tally {
	if t.rule.max != unlimited || t.count < max(t.rule.min, 1) {
		t.count++
	}
	if index != otherName {
		t.used = t.used.with(index)
		if t.rule.required.has(index) {
			t.missing--
		}
	}
	return t
}

// keepKeys goes on to the text of a key, if there can be another. below must have the object's chooser on top.
func (t tally) keepKeys(m *machine, key text, below *stack) {
	key.isName = true
	if t.offersDeclared() {
		key.cursor = t.rule.keys.start()
		m.keep(below, key)
	}
	if t.offersOther() {
		key.cursor = t.rule.otherKeys.start()
		m.keep(below, key)
	}
}

// members is the frame inside a JSON object: after its brace, a value or a comma.
type members struct {
	tally
	guard      *guard
	afterComma bool
}

func (f members) read(m *machine, c byte, below *stack) {
	switch {
	case c == '"' && (f.count == 0 || f.afterComma):
		f.afterComma = false
		f.keepKeys(m, text{guard: f.guard}, m.push(below, f))
	case f.afterComma:
	case c == '}' && f.complete():
		m.keep(below)
	case c == ',' && f.count > 0 && (f.offersOther() || f.offersDeclared()):
		f.afterComma = true
		m.keep(below, expect(gap), f)
	}
}

func (f members) chosen(m *machine, index int, below *stack) {
	n := f.rule.other
	if index != otherName {
		n = f.rule.values[index]
	}
	f.tally = f.with(index)
	m.keep(below, expect(colon), value{n, f.guard}, expect(gap), f)
}
