package tokenizer

import (
	"strings"
	"unicode/utf8"
)

// Quoting keeps a user's text from being read as markup tokens, such as <|im_end|>. A chat template handles nothing but
// strings, so the marks are in the text itself. They are noncharacters, which Unicode sets aside for a program's own
// use; one that is in the text already is escaped.
const (
	quoteLead = "\uFDD0"
	// quoteBar follows the first character of what must not be a token. In that place it also keeps the template's own
	// string searches from finding the tag.
	quoteBar     = quoteLead + "\uFDD1"
	quoteEscaped = quoteLead + "\uFDD2"
)

// Quote marks the markup tokens that text spells, so that EncodeQuoted takes them for plain text. It also marks the
// beginning of one at the end of the text, since whatever follows might complete it.
func (t *Tokenizer) Quote(text string) string {
	text = strings.ReplaceAll(text, quoteLead, quoteEscaped)
	var out strings.Builder
	copied := 0
	for i := range len(text) {
		if t.markup.opens[text[i]] && utf8.RuneStart(text[i]) && t.markup.mayBegin(text[i:]) {
			_, size := utf8.DecodeRuneInString(text[i:])
			out.WriteString(text[copied : i+size])
			out.WriteString(quoteBar)
			copied = i + size
		}
	}
	if copied == 0 {
		return text
	}
	return out.String() + text[copied:]
}

// EncodeQuoted is EncodePrompt for text of which some parts went through Quote. It also returns the unmarked text.
func (t *Tokenizer) EncodeQuoted(quoted string) (ids []int32, text string) {
	var plain strings.Builder
	barred := make([]bool, len(quoted))
	for {
		before, after, found := strings.Cut(quoted, quoteBar)
		plain.WriteString(strings.ReplaceAll(before, quoteEscaped, quoteLead))
		if !found {
			return t.withBOS(t.encode(plain.String(), barred)), plain.String()
		}
		_, size := utf8.DecodeLastRuneInString(plain.String())
		barred[plain.Len()-size] = true
		quoted = after
	}
}

// isMarkup tells the added tokens that structure a conversation from those that are just words or runs of spaces.
func isMarkup(k kind, spelling string) bool {
	return k != kindUserDefined || len(spelling) > 2 && strings.ContainsAny(spelling[:1], "<[")
}
