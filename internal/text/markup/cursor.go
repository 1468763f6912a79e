package markup

import (
	"slices"
	"strings"
)

// Whitespace is what may stand between the parts of markup.
const Whitespace = " \t\r\n"

// Markup is short. Past these lengths it is taken for text, so that nothing looks far ahead.
const (
	MaxGap  = 64
	maxName = 256
)

// IsSpace reports whether a byte is among Whitespace.
func IsSpace(c byte) bool { return strings.IndexByte(Whitespace, c) >= 0 }

// Cursor matches markup against the start of text that may still grow. After its first failure, steps do nothing.
type Cursor struct {
	Text   string
	Closed bool // the text will not grow
	At     int

	failed bool
	ranOut bool
}

// Matched reports whether every step so far has succeeded.
func (c *Cursor) Matched() bool { return !c.failed }

// RanOut reports whether a step failed only because the text ended.
func (c *Cursor) RanOut() bool { return c.ranOut }

// Waiting reports whether more text could still make a match.
func (c *Cursor) Waiting() bool { return c.ranOut && !c.Closed }

func (c *Cursor) fail(ranOut bool) {
	c.failed = true
	c.ranOut = ranOut
}

// Next steps over each of the literals in turn, and over white space before them.
func (c *Cursor) Next(literals ...string) {
	for _, literal := range literals {
		c.OneOf(literal)
	}
}

// OneOf steps over white space and one of the literals, which it returns. None may begin with another.
func (c *Cursor) OneOf(literals ...string) string {
	limit := min(c.At+MaxGap, len(c.Text))
	for !c.failed && c.At < limit && IsSpace(c.Text[c.At]) {
		c.At++
	}
	return c.exactly(literals...)
}

// exactly is OneOf with no white space.
func (c *Cursor) exactly(literals ...string) string {
	if c.failed {
		return ""
	}
	rest := c.Text[c.At:]
	ranOut := false
	for _, literal := range literals {
		if strings.HasPrefix(rest, literal) {
			c.At += len(literal)
			return literal
		}
		ranOut = ranOut || strings.HasPrefix(literal, rest)
	}
	c.fail(ranOut)
	return ""
}

// Name steps over a name and the character that ends it.
func (c *Cursor) Name(end byte) string {
	if c.failed {
		return ""
	}
	rest := c.Text[c.At:min(c.At+maxName, len(c.Text))]
	i := strings.IndexAny(rest, string(end)+"<\\\n")
	if i < 0 || rest[i] != end || strings.TrimSpace(rest[:i]) == "" {
		c.fail(i < 0 && len(rest) < maxName)
		return ""
	}
	c.At += i + 1
	return strings.TrimSpace(rest[:i])
}

// declared steps over one of the sorted names and the character that ends it, and returns the name's index.
func (c *Cursor) declared(names []string, end string) int {
	if c.failed {
		return 0
	}
	name, _, ended := strings.Cut(c.Text[c.At:], end)
	index, found := slices.BinarySearch(names, name)
	if !ended || !found {
		c.fail(!ended && index < len(names) && strings.HasPrefix(names[index], name))
		return 0
	}
	c.At += len(name) + len(end)
	return index
}

// JSONHead steps over a call in JSON up to and including the brace that opens its arguments, and returns its name.
func (c *Cursor) JSONHead() string {
	c.beforeJSONName()
	name := c.Name('"')
	c.afterJSONName()
	return name
}

func (c *Cursor) beforeJSONName() {
	c.Next("{")
	if c.OneOf(`"name"`, `"type"`) == `"type"` {
		c.Next(":", `"function"`, ",", `"name"`)
	}
	c.Next(":", `"`)
}

func (c *Cursor) afterJSONName() {
	c.Next(",")
	c.OneOf(`"arguments"`, `"parameters"`)
	c.Next(":", "{")
}
