package template

import (
	"math"
	"strconv"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

// isSpace is Python's str.isspace, which also counts the four ASCII separators.
func isSpace(r rune) bool { return unicode.IsSpace(r) || r >= 0x1c && r <= 0x1f }

// str is Python's str.
func str(v jinja.Value) string {
	switch {
	case v.IsString():
		return v.AsString()
	case v.IsUndefined():
		return ""
	}
	return repr(v)
}

// repr is Python's repr.
func repr(v jinja.Value) string {
	var items []string
	switch {
	case v.IsString():
		return reprString(v.AsString())
	case v.IsFloat():
		return reprFloat(v.AsFloat())
	case v.IsList():
		for _, item := range v.AsList().Items {
			items = append(items, repr(item))
		}
		return "[" + strings.Join(items, ", ") + "]"
	case v.IsDict():
		for _, key := range v.AsDict().Keys {
			items = append(items, reprString(key)+": "+repr(v.AsDict().Data[key]))
		}
		return "{" + strings.Join(items, ", ") + "}"
	}
	if digits, ok := bigDigits(v); ok {
		return digits
	}
	return v.String()
}

func reprString(s string) string {
	quote := '\''
	if strings.Contains(s, "'") && !strings.Contains(s, `"`) {
		quote = '"'
	}
	var out strings.Builder
	out.WriteRune(quote)
	for _, r := range s {
		switch {
		case r == quote || r == '\\':
			out.WriteString(`\` + string(r))
		case unicode.IsPrint(r):
			out.WriteRune(r)
		case r > 0xff || r == '\n' || r == '\r' || r == '\t':
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		default:
			out.WriteString(`\x` + strconv.FormatInt(0x100+int64(r), 16)[1:])
		}
	}
	out.WriteRune(quote)
	return out.String()
}

func reprFloat(f float64) string {
	if size := math.Abs(f); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(f, 'e', -1, 64)
	}
	text := strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}

// bigNumber carries a number that fits neither int64 nor float64 through a template, which can only print it. The
// Jinja library has no such value, so the digits travel in the name of a function that returns them.
func bigNumber(digits string) jinja.Value {
	return jinja.NewCallable(bigPrefix+digits, func([]jinja.Value, Vars) (jinja.Value, error) {
		return jinja.NewString(digits), nil
	})
}

const bigPrefix = "number "

func bigDigits(v jinja.Value) (string, bool) {
	if !v.IsCallable() {
		return "", false
	}
	return strings.CutPrefix(v.AsCallable().Name, bigPrefix)
}
