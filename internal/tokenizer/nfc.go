package tokenizer

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// toNFC returns text in Unicode's composed form. It differs from norm.NFC.String in that it does not break up a run
// of more than 30 marks by inserting U+034F, which the models' own tokenizers do not do either.
func toNFC(text string) string {
	if norm.NFC.QuickSpanString(text) == len(text) {
		return text
	}
	var out strings.Builder
	out.Grow(len(text))
	for text != "" {
		// A segment is a character and all that may combine with it.
		end, count := 0, 0
		for end < len(text) {
			r, size := utf8.DecodeRuneInString(text[end:])
			invalid := r == utf8.RuneError && size == 1
			if end > 0 && (invalid || norm.NFC.PropertiesString(text[end:]).BoundaryBefore()) {
				break
			}
			end, count = end+size, count+1
			if invalid {
				break
			}
		}
		if segment := text[:end]; count == 1 {
			out.WriteString(norm.NFC.String(segment))
		} else {
			out.WriteString(composeSegment(segment))
		}
		text = text[end:]
	}
	return out.String()
}

// combining is a character and its canonical combining class, which is 0 for a starter.
type combining struct {
	r     rune
	class uint8
}

// composeSegment decomposes, orders the marks, and composes, as Unicode Standard Annex #15 defines.
func composeSegment(segment string) string {
	var chars []combining
	for _, r := range segment {
		for _, part := range norm.NFD.String(string(r)) {
			chars = append(chars, combining{part, norm.NFD.PropertiesString(string(part)).CCC()})
		}
	}
	for start := 0; start < len(chars); start++ {
		end := start
		for end < len(chars) && chars[end].class != 0 {
			end++
		}
		slices.SortStableFunc(chars[start:end], func(a, b combining) int { return cmp.Compare(a.class, b.class) })
		start = end
	}

	var out []rune
	starter, lastClass := -1, uint8(0)
	for _, c := range chars {
		if starter >= 0 && (starter == len(out)-1 || lastClass < c.class) {
			if composite, ok := composePair(out[starter], c.r); ok {
				out[starter] = composite
				continue
			}
		}
		if c.class == 0 {
			starter = len(out)
		}
		out, lastClass = append(out, c.r), c.class
	}
	return string(out)
}

func composePair(starter, next rune) (rune, bool) {
	composed := norm.NFC.String(string([]rune{starter, next}))
	r, size := utf8.DecodeRuneInString(composed)
	return r, size == len(composed)
}
