package template

import (
	"regexp"
	"strings"
)

var (
	openerPattern = regexp.MustCompile(`\{[{%#]`)
	endRawPattern = regexp.MustCompile(`\{%[-+]?\s*endraw\s*[-+]?%\}`)
	lineEnds      = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

// rewrite returns a template that has no text outside its tags, so that the library has no white space to trim: that is
// done here, by the rules of Jinja with trim_blocks and lstrip_blocks. The code in the tags is translated.
func rewrite(source string) string {
	source = strings.TrimSuffix(lineEnds.Replace(source), "\n")
	var w writer
	var previous tag
	done := 0
	for {
		from := done
		if previous.is("raw") {
			previous.kind = 0 // it keeps the line feed after it
			if end := endRawPattern.FindStringIndex(source[done:]); end != nil {
				from += end[0]
			}
		}
		start, end := nextTag(source, from)
		text := previous.trimAfter(source[done:start])
		if start == end {
			w.text(text)
			return strings.Join(w.pieces, "") + source[start:] // nothing, or an unclosed tag for the library to report
		}
		current := parseTag(source[start:end])
		textStart := start - len(text)
		w.text(current.trimBefore(text, textStart == 0 || source[textStart-1] == '\n'))
		switch {
		case current.kind == '{':
			w.output(current.code)
		case current.kind == '%' && !current.is("raw") && !current.is("endraw"):
			w.statement(current.code)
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

func (t tag) is(keyword string) bool { return t.kind == '%' && strings.TrimSpace(t.code) == keyword }
func (t tag) isBlock() bool          { return t.kind == '%' || t.kind == '#' }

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
