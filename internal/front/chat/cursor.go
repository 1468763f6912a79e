package chat

import "strings"

const whitespace = " \t\r\n"

// Markup is short. Past these lengths it is taken for text, so that the parser never looks far ahead.
const (
	maxGap  = 64
	maxName = 256
)

// cursor matches markup against the start of text that may still grow. After its first failure, steps do nothing.
type cursor struct {
	text   string
	closed bool // the text will not grow
	at     int

	failed bool
	ranOut bool // it failed only because the text ended
}

func (p *Parser) cursor() cursor { return cursor{text: p.pending, closed: p.closed} }

func (c *cursor) matched() bool { return !c.failed }

// waiting reports whether more text could still make a match.
func (c *cursor) waiting() bool { return c.ranOut && !c.closed }

// next steps over each of the literals in turn, and over white space before them.
func (c *cursor) next(literals ...string) {
	for _, literal := range literals {
		c.oneOf(literal)
	}
}

// oneOf steps over white space and one of the literals, which it returns. None may begin with another.
func (c *cursor) oneOf(literals ...string) string {
	if c.failed {
		return ""
	}
	limit := min(c.at+maxGap, len(c.text))
	for c.at < limit && strings.IndexByte(whitespace, c.text[c.at]) >= 0 {
		c.at++
	}
	rest := c.text[c.at:]
	ranOut := false
	for _, literal := range literals {
		if strings.HasPrefix(rest, literal) {
			c.at += len(literal)
			return literal
		}
		ranOut = ranOut || strings.HasPrefix(literal, rest)
	}
	c.failed = true
	c.ranOut = ranOut
	return ""
}

// name steps over a name and the character that ends it.
func (c *cursor) name(end byte) string {
	if c.failed {
		return ""
	}
	rest := c.text[c.at:min(c.at+maxName, len(c.text))]
	i := strings.IndexAny(rest, string(end)+"<\\\n")
	if i < 0 || rest[i] != end || strings.TrimSpace(rest[:i]) == "" {
		c.failed = true
		c.ranOut = i < 0 && len(rest) < maxName
		return ""
	}
	c.at += i + 1
	return strings.TrimSpace(rest[:i])
}
