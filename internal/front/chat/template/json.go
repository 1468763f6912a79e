package template

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/ardanlabs/jinja"
)

// ParseJSON is Python's json.loads: objects keep the order of their keys, and 1.0 stays apart from 1.
func ParseJSON(text string) (jinja.Value, error) {
	// Unmarshal bounds the nesting and refuses trailing text, which a Decoder's tokens do not.
	if err := json.Unmarshal([]byte(text), new(json.RawMessage)); err != nil {
		return jinja.Undefined(), err
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	return decodeValue(decoder)
}

func decodeValue(decoder *json.Decoder) (jinja.Value, error) {
	token, err := decoder.Token()
	if number, ok := token.(json.Number); ok {
		v := jinja.FromGoValue(number)
		if v.IsInt() || v.IsFloat() && strings.ContainsAny(string(number), ".eE") {
			return v, nil
		}
		return bigNumber(string(number)), nil
	}
	if _, opens := token.(json.Delim); !opens {
		return jinja.FromGoValue(token), err
	}

	var items []jinja.Value // of an object, its keys and values by turns
	for decoder.More() {
		item, err := decodeValue(decoder)
		if err != nil {
			return item, err
		}
		items = append(items, item)
	}
	_, err = decoder.Token()
	if token == json.Delim('[') {
		return jinja.NewList(items), err
	}
	object := jinja.NewDict()
	for member := range slices.Chunk(items, 2) {
		object.AsDict().Set(member[0].AsString(), member[1])
	}
	return object, err
}

// toJSON is transformers' tojson filter, which is Python's json.dumps with ensure_ascii off by default.
func toJSON(a arguments) jinja.Value {
	e := encoder{comma: ", ", colon: ": "}
	e.ascii = a.get(1, "ensure_ascii").IsTruthy()
	e.sorted = a.get(4, "sort_keys").IsTruthy()
	indent := a.get(2, "indent")
	if indent.IsInt() {
		indent = jinja.NewString(strings.Repeat(" ", int(max(indent.AsInt(), 0))))
	}
	if indent.IsString() {
		e.comma = ","
		e.newline = "\n"
		e.indent = indent.AsString()
	}
	if separators := a.get(3, "separators"); separators.IsList() && separators.AsList().Len() == 2 {
		e.comma, e.colon = str(separators.AsList().Get(0)), str(separators.AsList().Get(1))
	}
	e.value(a.list[0], 0)
	if e.tooDeep {
		panic("a JSON value is nested too deeply")
	}
	return jinja.NewString(e.out.String())
}

// JSON is what the tojson filter makes of a value by default, without any levels past maxDepth.
func JSON(v jinja.Value) string {
	e := encoder{comma: ", ", colon: ": "}
	e.value(v, 0)
	return e.out.String()
}

// maxDepth is about where Python gives up. It keeps indentation, which grows with the square of the depth, in bounds.
const maxDepth = 1000

type encoder struct {
	comma, colon, newline, indent string
	ascii, sorted                 bool

	out     strings.Builder
	tooDeep bool
}

func (e *encoder) value(v jinja.Value, depth int) {
	switch {
	case depth > maxDepth:
		e.tooDeep = true
	case v.IsString():
		e.out.WriteString(`"` + escapeJSON(v.AsString(), e.ascii) + `"`)
	case v.IsList():
		items := v.AsList().Items
		e.container("[", "]", len(items), depth, func(i int) { e.value(items[i], depth+1) })
	case v.IsDict():
		keys := v.AsDict().Keys
		if e.sorted {
			keys = slices.Sorted(slices.Values(keys))
		}
		e.container("{", "}", len(keys), depth, func(i int) {
			e.out.WriteString(`"` + escapeJSON(keys[i], e.ascii) + `"` + e.colon)
			e.value(v.AsDict().Data[keys[i]], depth+1)
		})
	case v.IsBool():
		e.out.WriteString(strings.ToLower(repr(v)))
	case v.IsNone() || v.IsUndefined():
		e.out.WriteString("null")
	default:
		e.out.WriteString(repr(v))
	}
}

func (e *encoder) container(opener, closer string, length, depth int, writeItem func(i int)) {
	e.out.WriteString(opener)
	for i := range length {
		if i > 0 {
			e.out.WriteString(e.comma)
		}
		e.out.WriteString(e.newline + strings.Repeat(e.indent, depth+1))
		writeItem(i)
	}
	if length > 0 {
		e.out.WriteString(e.newline + strings.Repeat(e.indent, depth))
	}
	e.out.WriteString(closer)
}

// EscapeJSON returns what stands between the quotes of text's JSON string, escaping no more than JSON demands.
func EscapeJSON(text string) string { return escapeJSON(text, false) }

func escapeJSON(text string, ascii bool) string {
	const special, letters = "\"\\\n\r\t\b\f", `"\nrtbf`
	var out strings.Builder
	out.Grow(len(text))
	for _, r := range text {
		if i := strings.IndexRune(special, r); i >= 0 {
			out.WriteByte('\\')
			out.WriteByte(letters[i])
		} else if r < ' ' || ascii && r > '~' {
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(&out, `\u%04x`, unit)
			}
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}
