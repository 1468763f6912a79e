package tokenizer

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"
)

// normalizable holds the characters that Hugging Face's normalizer has tables for. It leaves newer ones where they are.
var normalizable = rangetable.Assigned("9.0.0")

// toNFC returns text in Unicode's composed form, as the models' own tokenizers make it. norm.NFC.String would also
// reorder newer marks, and break up a run of more than 30 marks by inserting U+034F.
func toNFC(text string) string {
	if norm.NFC.QuickSpanString(text) == len(text) {
		return text
	}
	var out strings.Builder
	out.Grow(len(text))
	for text != "" {
		// A segment is a character and all that may combine with it.
		first, size := utf8.DecodeRuneInString(text)
		end := size
		for end < len(text) && !isInert(first) && !norm.NFC.PropertiesString(text[end:]).BoundaryBefore() {
			r, size := utf8.DecodeRuneInString(text[end:])
			if isInert(r) {
				break
			}
			end += size
		}
		switch segment := text[:end]; {
		case end > size:
			out.WriteString(composeSegment(segment))
		case size == 1 || isInert(first):
			out.WriteString(segment)
		default:
			out.WriteString(norm.NFC.String(segment))
		}
		text = text[end:]
	}
	return out.String()
}

// isInert reports whether a character, or a byte that is not UTF-8, takes no part in normalization.
func isInert(r rune) bool {
	return r >= utf8.RuneSelf && (r == utf8.RuneError || !unicode.Is(normalizable, r))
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
	starter := -1 // the index in out of the last starter
	var lastClass uint8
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
		out = append(out, c.r)
		lastClass = c.class
	}
	return string(out)
}

func composePair(starter, next rune) (rune, bool) {
	composed := norm.NFC.String(string([]rune{starter, next}))
	r, size := utf8.DecodeRuneInString(composed)
	return r, size == len(composed)
}
