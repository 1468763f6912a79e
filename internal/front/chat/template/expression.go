package template

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	tokenPattern = regexp.MustCompile(`(?s)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|` +
		`\d[\d_]*(?:\.\d+)?(?:[eE][+-]?\d+)?|\w+|\*\*|//|[=!<>]=|\S`)
	namePattern   = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	escapePattern = regexp.MustCompile(`(?s)\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)`)
	literalQuote  = strings.NewReplacer(`\`, `\\`, `'`, `\'`, `"`, `\"`)
)

// translator reads the code in one tag by Jinja's grammar, and writes it for the library. Each result is one operand,
// so the library's own precedence never matters. A syntax error is a panic, which Compile recovers.
type translator struct {
	tokens  []string
	aliases map[string]string // what to write for some variables
}

func newTranslator(code string) *translator {
	return &translator{tokens: tokenPattern.FindAllString(code, -1)}
}

func (t *translator) peek(ahead int) string {
	if ahead < len(t.tokens) {
		return t.tokens[ahead]
	}
	return ""
}

func (t *translator) next() string {
	if len(t.tokens) == 0 {
		panic("a tag ends too soon")
	}
	token := t.tokens[0]
	t.tokens = t.tokens[1:]
	return token
}

// take steps over the next token and returns it, if it is one of these.
func (t *translator) take(tokens ...string) string {
	if !slices.Contains(tokens, t.peek(0)) {
		return ""
	}
	return t.next()
}

func (t *translator) skip(token string) bool { return t.take(token) != "" }

// expect steps over a token. The empty one is the tag's end.
func (t *translator) expect(token string) {
	if t.peek(0) != token {
		t.unexpected()
	}
	if token != "" {
		t.next()
	}
}

func (t *translator) unexpected() { panic(fmt.Sprintf("unexpected %.40q in a tag", t.next())) }

func (t *translator) name() string {
	if !namePattern.MatchString(t.peek(0)) {
		t.unexpected()
	}
	return t.next()
}

// list reads items with commas between them, and the token that closes them.
func (t *translator) list(closer string, item func() string) (items []string) {
	for !t.skip(closer) {
		items = append(items, item())
		if t.peek(0) != closer {
			t.expect(",")
		}
	}
	return items
}

// call writes a call to one of this package's functions.
func call(name string, args ...string) string { return prefix + name + "(" + commas(args) + ")" }

func commas(items []string) string { return strings.Join(items, ", ") }
func quote(text string) string     { return "'" + literalQuote.Replace(text) + "'" }

// tuple reads an item, or several with commas between them. The library has lists in place of tuples.
func (t *translator) tuple(item func() string) string {
	items := []string{item()}
	if t.peek(0) != "," {
		return items[0]
	}
	for t.skip(",") && t.peek(0) != "" && t.peek(0) != ")" {
		items = append(items, item())
	}
	return "[" + commas(items) + "]"
}

func (t *translator) expression() string {
	value := t.or()
	for t.skip("if") {
		value += " if " + t.or()
		if t.skip("else") {
			value += " else " + t.expression()
		}
		value = "(" + value + ")"
	}
	return value
}

func (t *translator) binary(operand func() string, operators ...string) string {
	left := operand()
	for operator := t.take(operators...); operator != ""; operator = t.take(operators...) {
		switch right := operand(); operator {
		case "~":
			left = "(" + call("string", left) + " ~ " + call("string", right) + ")"
		case "%":
			left = call("modulo", left, right)
		default:
			left = "(" + left + " " + operator + " " + right + ")"
		}
	}
	return left
}

func (t *translator) or() string      { return t.binary(t.and, "or") }
func (t *translator) and() string     { return t.binary(t.not, "and") }
func (t *translator) sum() string     { return t.binary(t.concat, "+", "-") }
func (t *translator) concat() string  { return t.binary(t.product, "~") }
func (t *translator) product() string { return t.binary(t.power, "*", "/", "//", "%") }
func (t *translator) power() string   { return t.binary(t.filtered, "**") }

func (t *translator) not() string {
	if t.skip("not") {
		return "(not " + t.not() + ")"
	}
	return t.comparison()
}

// comparison reads a chain such as a < b < c, which holds if each of its links does.
func (t *translator) comparison() string {
	left := t.sum()
	var links []string
	for {
		negation := ""
		if t.peek(0) == "not" && t.peek(1) == "in" {
			negation = t.next() + " "
		}
		operator := t.take("==", "!=", "<", "<=", ">", ">=", "in")
		if operator == "" {
			break
		}
		right := t.sum()
		links = append(links, negation+call("test", left, quote(operator), right))
		left = right
	}
	if links == nil {
		return left
	}
	return "(" + strings.Join(links, " and ") + ")"
}

func (t *translator) filtered() string { return t.filters(t.signed()) }

// filters reads the filters and tests that are applied to a value.
func (t *translator) filters(value string) string {
	for {
		switch {
		case t.skip("|"):
			value = t.filter(value)
		case t.skip("is"):
			value = t.test(value)
		default:
			return value
		}
	}
}

func (t *translator) filter(value string) string {
	name := t.name()
	var args []string
	if t.skip("(") {
		args = t.list(")", t.argument)
	}
	if filters[name] == nil {
		return "(" + value + " | " + name + "(" + commas(args) + "))"
	}
	return call(name, append([]string{value}, args...)...)
}

func (t *translator) test(value string) string {
	negation := t.take("not")
	args := []string{value, quote(t.name())}
	switch next := t.peek(0); {
	case t.skip("("):
		args = append(args, t.list(")", t.argument)...)
	case slices.Contains([]string{"else", "or", "and", "if", "is"}, next):
	case next == "[" || namePattern.MatchString(next) || isString(next) || isNumber(next):
		args = append(args, t.postfix(t.primary()))
	}
	return "(" + negation + " " + call("test", args...) + ")"
}

func (t *translator) argument() string {
	if t.peek(1) == "=" {
		return t.name() + t.next() + t.expression()
	}
	return t.expression()
}

// dictArgument writes any argument of dict as a mapping, since the library does not keep the order of named ones.
func (t *translator) dictArgument() string {
	if t.peek(1) == "=" {
		key := quote(t.name())
		t.next()
		return "{ " + key + ": " + t.expression() + " } "
	}
	t.skip("**")
	return t.expression()
}

func (t *translator) signed() string {
	if sign := t.take("-", "+"); sign != "" {
		return "(" + sign + t.signed() + ")"
	}
	return t.postfix(t.primary())
}

func (t *translator) postfix(value string) string {
	for {
		switch {
		case t.peek(0) == "." && isNumber(t.peek(1)):
			t.next()
			value = call("item", value, t.next())
		case t.skip("."):
			value = call("attribute", value, quote(t.name()))
		case t.skip("["):
			value = t.subscript(value)
		case value == "dict" && t.skip("("):
			value += "(" + commas(t.list(")", t.dictArgument)) + ")"
		case t.skip("("):
			value += "(" + commas(t.list(")", t.argument)) + ")"
		default:
			return value
		}
	}
}

func (t *translator) subscript(value string) string {
	var bounds []string
	for more := true; more; more = t.skip(":") {
		bound := ""
		if t.peek(0) != ":" && t.peek(0) != "]" {
			bound = t.expression()
		}
		bounds = append(bounds, bound)
	}
	t.expect("]")
	if len(bounds) == 1 {
		return call("item", value, bounds[0])
	}
	return value + "[" + strings.Join(bounds, ":") + "]"
}

func (t *translator) primary() string {
	switch token := t.peek(0); {
	case isString(token):
		var text strings.Builder
		for isString(t.peek(0)) {
			text.WriteString(unquote(t.next()))
		}
		return quote(text.String())
	case isNumber(token):
		return t.number()
	case t.skip("("):
		if t.skip(")") {
			return "[]"
		}
		value := t.tuple(t.expression)
		t.expect(")")
		return value
	case t.skip("["):
		return "[" + commas(t.list("]", t.expression)) + "]"
	case t.skip("{"):
		// The space keeps the library from taking two braces for the end of the tag.
		return "{ " + commas(t.list("}", t.pair)) + " } "
	case t.skip("null"): // an ordinary name, which the library takes for none
		return prefix + "null"
	case t.aliases[token] != "":
		return t.aliases[t.next()]
	}
	return t.name()
}

func (t *translator) pair() string {
	key := t.expression()
	t.expect(":")
	return key + ": " + t.expression()
}

func (t *translator) number() string {
	digits := strings.ReplaceAll(t.next(), "_", "")
	if value, err := strconv.ParseFloat(digits, 64); err == nil && strings.ContainsAny(digits, "eE") {
		return strconv.FormatFloat(value, 'e', 16, 64) // the library reads an exponent only after a point
	}
	return digits
}

func isString(token string) bool { return len(token) > 1 && (token[0] == '\'' || token[0] == '"') }
func isNumber(token string) bool { return token != "" && '0' <= token[0] && token[0] <= '9' }

func unquote(literal string) string {
	return escapePattern.ReplaceAllStringFunc(literal[1:len(literal)-1], func(escape string) string {
		if escape[1] == '\'' || escape[1] == '"' {
			return escape[1:]
		}
		if escape[1] == '\n' {
			return ""
		}
		if r, _, _, err := strconv.UnquoteChar(escape, 0); err == nil {
			return string(r)
		}
		return escape
	})
}
