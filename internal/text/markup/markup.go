// Package markup decides where, in a model's free text, the reasoning ends and a call begins.
//
// The answer's parser and the mask both run its Scanner, so they cannot disagree. The scanner follows the text's
// Markdown (markdown.go), since markup inside code is only quoted. It does not read a call's arguments: the parser does
// that leniently, and the mask by the tool's schema.
package markup

import "strings"

// The tags of reasoning and of calls.
const (
	ThinkOpen     = "<think>"
	ThinkClose    = "</think>"
	CallOpen      = "<tool_call>"
	CallClose     = "</tool_call>"
	FunctionOpen  = "<function="
	FunctionClose = "</function>"
)

// IsTag reports whether a token's text is one of the tags that are read even where they are control tokens.
func IsTag(piece string) bool {
	return piece == ThinkOpen || piece == ThinkClose || piece == CallOpen || piece == CallClose
}

// Begins reports whether a text is the beginning of a tag, or the whole of it.
func Begins(text, tag string) bool { return text != "" && strings.HasPrefix(tag, text) }

// Form is the way in which a model writes a call.
type Form uint8

// The forms of a call.
const (
	XML  Form = iota // <tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>
	JSON             // <tool_call>{"name": NAME, "arguments": {...}}</tool_call>
	Bare             // {"name": NAME, "parameters": {...}} as the whole answer
)

// Syntax is what a request and its model decide about an answer's markup.
type Syntax struct {
	Form     Form
	Names    []string // of the tools that may be called, sorted
	MustCall bool     // the answer has no text, so nothing in it is quoted
	// HasCloseToken says that the vocabulary has a token for ThinkClose. That token always ends the reasoning, and
	// is not shown to a Scanner.
	HasCloseToken bool
}

// Reasoning returns a scanner at the start of the reasoning, or past the text with which the prompt has begun it.
func (s *Syntax) Reasoning(begun string) Scanner {
	scanner := s.Answer(begun)
	scanner.reasoning = true
	return scanner
}

// Answer is the same for the answer proper.
func (s *Syntax) Answer(begun string) Scanner {
	scanner := Scanner{syntax: s}
	for i := range len(begun) {
		scanner.markdown.read(begun[i])
	}
	return scanner
}

// AfterCall returns a scanner in the answer, at the end of a call.
func (s *Syntax) AfterCall() Scanner { return Scanner{syntax: s, markdown: afterCall(), spoken: true} }

// Inert reports whether a text is sure to neither end the reasoning nor begin a call, if an idle Scanner reads it.
func Inert(text string) bool {
	for _, mark := range []string{ThinkClose, CallOpen, FunctionOpen, `"name"`} {
		if strings.Contains(text, mark) {
			return false
		}
	}
	return true
}
