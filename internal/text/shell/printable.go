package shell

import (
	"fmt"
	"strings"
	"unicode"
)

// Printable spells out the characters that would drive a terminal or reorder its text. Line breaks and tabs stay. The
// spelling, such as \u001b, means the same character within a string of JSON or TOML.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// Name makes a name that came from a server or a file fit within a line of a message.
func Name(name string) string {
	return Printable(strings.ReplaceAll(fmt.Sprintf("%.200s", name), "\n", `\n`))
}
