package tokenizer

import (
	"unicode"
	"unicode/utf8"
)

// class is a set of the kinds of character that patterns tell apart. A character is of exactly one.
type class uint16

const (
	upper    class = 1 << iota // Lu and Lt
	lower                      // Ll
	caseless                   // Lm and Lo
	mark
	number
	newline // CR and LF
	blank   // other white space
	punctuation
	other // including bytes that are not UTF-8

	letter = upper | lower | caseless
	space  = newline | blank
)

// commonClasses spares the scripts up to Devanagari and Thai a search of Unicode's tables.
var commonClasses = func() (classes [0x1000]class) {
	for r := range classes {
		classes[r] = classify(rune(r))
	}
	return classes
}()

func classify(r rune) class {
	switch {
	case unicode.IsLetter(r):
		if unicode.IsLower(r) {
			return lower
		}
		if unicode.IsUpper(r) || unicode.IsTitle(r) {
			return upper
		}
		return caseless
	case unicode.IsMark(r):
		return mark
	case unicode.IsNumber(r):
		return number
	case r == '\r' || r == '\n':
		return newline
	case unicode.IsSpace(r):
		return blank
	case unicode.IsPunct(r):
		return punctuation
	}
	return newerClass(r)
}

// classAt returns the class and the size of the character at text[i:]. At the end of the text it has neither.
func classAt(text string, i int) (class, int) {
	if i >= len(text) {
		return 0, 0
	}
	r, size := utf8.DecodeRuneInString(text[i:])
	if int(r) < len(commonClasses) {
		return commonClasses[r], size
	}
	return classify(r), size
}

// skip returns the end of the run of characters from set that starts at i.
func skip(text string, i int, set class) int {
	return skipAtMost(text, i, set, len(text))
}

func skipAtMost(text string, i int, set class, limit int) int {
	for range limit {
		c, size := classAt(text, i)
		if c&set == 0 {
			break
		}
		i += size
	}
	return i
}
