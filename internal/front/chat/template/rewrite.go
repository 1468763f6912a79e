package template

import (
	"regexp"
	"strconv"
	"strings"
)

const stringLiteral = `'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"`

var (
	openerPattern = regexp.MustCompile(`\{[{%#]`)
	// codePattern matches what has to change inside a tag: a string literal, the use of a filter, or a closing brace.
	codePattern   = regexp.MustCompile(`(?s)` + stringLiteral + `|\|\s*\w+|\}`)
	escapePattern = regexp.MustCompile(`(?s)\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)`)

	lineEnds     = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	literalQuote = strings.NewReplacer(`\`, `\\`, `'`, `\'`, `"`, `\"`)
)

// rewrite returns a template that has no text outside its tags, so that the library has no white space to trim: that is
// done here, by the rules of Jinja with trim_blocks and lstrip_blocks. All that it prints passes through Python's str.
func rewrite(source string) string {
	source = strings.TrimSuffix(lineEnds.Replace(source), "\n")
	var out strings.Builder
	writeText := func(text string) {
		if text != "" {
			out.WriteString("{{ '" + literalQuote.Replace(text) + "' }}")
		}
	}
	var previous tag
	done := 0
	for {
		start, end := nextTag(source, done)
		text := previous.trimAfter(source[done:start])
		if start == end {
			writeText(text)
			out.WriteString(source[start:]) // nothing, or an unclosed tag for the library to report
			return out.String()
		}
		current := parseTag(source[start:end])
		textStart := start - len(text)
		writeText(current.trimBefore(text, textStart == 0 || source[textStart-1] == '\n'))
		switch current.kind {
		case '{':
			out.WriteString("{{ (" + rewriteCode(current.code) + ") | " + filterPrefix + "string }}")
		case '%':
			out.WriteString("{% " + rewriteCode(current.code) + " %}")
		}
		previous = current
		done = end
	}
}

// nextTag returns the span of the first tag in source[from:]. It is empty if there is none, or if that is not closed.
func nextTag(source string, from int) (start, end int) {
	opener := openerPattern.FindStringIndex(source[from:])
	if opener == nil {
		return len(source), len(source)
	}
	start = from + opener[0]
	isComment := source[start+1] == '#'
	closer := source[start+1:start+2] + "}"
	if closer == "{}" {
		closer = "}}"
	}
	var quote byte
	depth := 0
	for i := start + 2; i < len(source); i++ {
		switch c := source[i]; {
		case quote != 0 && c == '\\':
			i++
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case depth == 0 && strings.HasPrefix(source[i:], closer):
			return start, i + len(closer)
		case isComment:
		case c == '\'' || c == '"':
			quote = c
		case c == '{':
			depth++
		case c == '}':
			depth--
		}
	}
	return start, start
}

// tag is a {{ }}, {% %} or {# #}.
type tag struct {
	kind        byte // its second character
	left, right byte // '-' or '+' just inside the braces, or 0
	code        string
}

func parseTag(text string) tag {
	t := tag{kind: text[1], code: text[2 : len(text)-2]}
	if strings.IndexAny(t.code, "+-") == 0 {
		t.left = t.code[0]
		t.code = t.code[1:]
	}
	if last := len(t.code) - 1; last >= 0 && strings.LastIndexAny(t.code, "+-") == last {
		t.right = t.code[last]
		t.code = t.code[:last]
	}
	return t
}

func (t tag) isBlock() bool { return t.kind == '%' || t.kind == '#' }

// trimBefore trims the text that precedes the tag.
func (t tag) trimBefore(text string, startsLine bool) string {
	if t.left == '-' {
		return strings.TrimRightFunc(text, isSpace)
	}
	line := strings.LastIndexByte(text, '\n') + 1
	if t.isBlock() && t.left != '+' && (line > 0 || startsLine) && strings.TrimFunc(text[line:], isSpace) == "" {
		return text[:line]
	}
	return text
}

// trimAfter trims the text that follows the tag.
func (t tag) trimAfter(text string) string {
	if t.right == '-' {
		return strings.TrimLeftFunc(text, isSpace)
	}
	if t.isBlock() && t.right != '+' {
		return strings.TrimPrefix(text, "\n")
	}
	return text
}

// rewriteCode renames the filters that this package has, and spells out the escapes that the library does not know.
func rewriteCode(code string) string {
	return codePattern.ReplaceAllStringFunc(code, func(match string) string {
		if match == "}" {
			return "} " // the library would take two in a row for the end of the tag
		}
		if match[0] != '|' {
			return escapePattern.ReplaceAllStringFunc(match, func(escape string) string {
				if r, _, _, err := strconv.UnquoteChar(escape, 0); err == nil {
					return literalQuote.Replace(string(r))
				}
				return escape
			})
		}
		if name := strings.TrimSpace(match[1:]); filters[name] != nil {
			return "| " + filterPrefix + name
		}
		return match
	})
}
