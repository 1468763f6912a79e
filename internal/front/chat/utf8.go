package chat

import (
	"strings"
	"unicode/utf8"
)

// utf8Assembler turns a stream of bytes into whole characters. As Unicode recommends, a character that breaks off
// becomes one U+FFFD, and so does each stray byte.
type utf8Assembler struct{ partial string }

func (m *utf8Assembler) add(bytes string) string {
	bytes = m.partial + bytes
	m.partial = ""
	if utf8.ValidString(bytes) {
		return bytes
	}
	var out strings.Builder
	for bytes != "" {
		if !utf8.FullRuneInString(bytes) {
			m.partial = bytes
			break
		}
		r, size := utf8.DecodeRuneInString(bytes)
		for size < len(bytes) && !utf8.FullRuneInString(bytes[:size+1]) {
			size++
		}
		out.WriteRune(r)
		bytes = bytes[size:]
	}
	return out.String()
}

func (m *utf8Assembler) flush() string {
	if m.partial == "" {
		return ""
	}
	m.partial = ""
	return string(utf8.RuneError)
}
