// Package jsonsize measures JSON text without decoding it. A decoded value may take a hundred times the bytes that
// spell it, so limits on counts must be checked first.
package jsonsize

import (
	"bytes"
	"iter"
)

// Member is an item of the outermost array, or a key of the outermost object with its value.
type Member struct {
	// Key is the member's first string as it is spelled, without its quotes.
	Key []byte
	// Text is the whole member, with the white space around it.
	Text []byte
	// Values counts its value and all that lie within that. Keys are not counted.
	Values int
}

// Members yields the members of an array or an object. It takes any text, but only valid JSON is measured rightly.
func Members(text []byte) iter.Seq[Member] {
	return func(yield func(Member) bool) {
		var m Member
		depth, start := 0, 0
		opened := false // the latest byte other than white space was an opening bracket
		for i := 0; i < len(text); i++ {
			c := text[i]
			if c <= ' ' {
				continue
			}
			closes := c == ']' || c == '}'
			if opened && !closes {
				m.Values++
			}
			opened = c == '[' || c == '{'
			switch {
			case depth == 1 && (closes || c == ','):
				m.Text = text[start:i]
				if m.Values > 0 && !yield(m) || closes {
					return
				}
				m = Member{Values: 1}
				start = i + 1
			case c == ',':
				m.Values++
			case c == '"':
				end := stringEnd(text, i+1)
				if m.Key == nil {
					m.Key = text[i+1 : end]
				}
				i = end
			case closes:
				depth--
			case opened:
				depth++
				if depth == 1 {
					start = i + 1
				}
			}
		}
	}
}

// Values counts the values within an array or an object, at any depth.
func Values(text []byte) (n int) {
	for m := range Members(text) {
		n += m.Values
	}
	return n
}

// Strings yields each key whose value is a string, with that string, at any depth. Both are as they are spelled.
func Strings(text []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		var previous []byte
		for {
			between, rest, found := bytes.Cut(text, []byte(`"`))
			end := stringEnd(rest, 0)
			if !found || end == len(rest) {
				return
			}
			if string(bytes.TrimSpace(between)) == ":" && !yield(previous, rest[:end]) {
				return
			}
			previous = rest[:end]
			text = rest[end+1:]
		}
	}
}

// stringEnd returns the offset of the quote that ends the string which begins at start, or else the text's length.
func stringEnd(text []byte, start int) int {
	for end := start; ; end++ {
		length := bytes.IndexByte(text[end:], '"')
		if length < 0 {
			return len(text)
		}
		end += length
		backslashes := end - start - len(bytes.TrimRight(text[start:end], `\`))
		if backslashes%2 == 0 {
			return end
		}
	}
}
