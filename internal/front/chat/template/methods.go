package template

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

// namespaceMark is a key that is in a namespace's data, but not among its keys. The library's namespaces are plain
// mappings, and Jinja's have none of a mapping's methods.
const namespaceMark = prefix + "namespace"

func newDict(a arguments) jinja.Value {
	v := jinja.NewDict()
	update(arguments{append([]jinja.Value{v}, a.list...), a.named})
	return v
}

func namespace(a arguments) jinja.Value {
	v := newDict(a)
	v.AsDict().Data[namespaceMark] = function(newDict).value("") // no request can spell such a value
	return v
}

func methodsOf(v jinja.Value) map[string]function {
	switch {
	case v.IsString():
		return stringMethods
	case v.IsList():
		return listMethods
	case v.IsDict() && !v.AsDict().Data[namespaceMark].IsCallable():
		return dictMethods
	}
	return nil
}

// Transformers forbids the methods that change a value, but templates written for other servers use them.
var (
	dictMethods = map[string]function{
		"items": func(a arguments) jinja.Value { return jinja.NewList(pairs(a.list[0])) },
		"keys":  func(a arguments) jinja.Value { return jinja.NewList(elements(a.list[0])) },
		"values": func(a arguments) jinja.Value {
			var values []jinja.Value
			for _, key := range a.list[0].AsDict().Keys {
				values = append(values, a.list[0].AsDict().Data[key])
			}
			return jinja.NewList(values)
		},
		"get":    get,
		"copy":   newDict,
		"update": update,
		"pop": func(a arguments) jinja.Value {
			v, d := get(a), a.list[0].AsDict()
			d.Keys = slices.DeleteFunc(d.Keys, func(key string) bool { return key == a.text(1) })
			delete(d.Data, a.text(1))
			return v
		},
	}

	listMethods = map[string]function{
		"index": func(a arguments) jinja.Value {
			index := slices.IndexFunc(elements(a.list[0]), func(v jinja.Value) bool { return equal(v, a.list[1]) })
			return jinja.NewInt(int64(index))
		},
		"append": changeList(func(list []jinja.Value, a arguments) []jinja.Value { return append(list, a.list[1]) }),
		"extend": changeList(func(list []jinja.Value, a arguments) []jinja.Value {
			return append(list, elements(a.list[1])...)
		}),
		"insert": changeList(func(list []jinja.Value, a arguments) []jinja.Value {
			return slices.Insert(list, min(a.number(1, "", 0), len(list)), a.list[2])
		}),
		"pop": func(a arguments) jinja.Value {
			list := a.list[0].AsList()
			index := (a.number(1, "", -1) + list.Len()) % list.Len()
			v := list.Items[index]
			list.Items = slices.Delete(list.Items, index, index+1)
			return v
		},
	}

	stringMethods = map[string]function{
		"strip":        strip(strings.TrimFunc),
		"lstrip":       strip(strings.TrimLeftFunc),
		"rstrip":       strip(strings.TrimRightFunc),
		"lower":        ofText(strings.ToLower),
		"upper":        ofText(strings.ToUpper),
		"capitalize":   ofText(capitalize),
		"title":        ofText(func(text string) string { return word.ReplaceAllStringFunc(text, capitalize) }),
		"replace":      replace,
		"format":       format,
		"startswith":   hasAffix(strings.HasPrefix),
		"endswith":     hasAffix(strings.HasSuffix),
		"removeprefix": without(strings.TrimPrefix),
		"removesuffix": without(strings.TrimSuffix),
		"count":        count,
		"find":         find(strings.Index),
		"index":        find(strings.Index),
		"rfind":        find(strings.LastIndex),
		"split":        func(a arguments) jinja.Value { return jinja.NewList(texts(split(a, false))) },
		"rsplit":       func(a arguments) jinja.Value { return jinja.NewList(texts(split(a, true))) },
		"splitlines":   func(a arguments) jinja.Value { return jinja.NewList(texts(splitLines(a.text(0)))) },
		"join":         func(a arguments) jinja.Value { return joinWith(a.text(0), elements(a.list[1])) },
		"isdigit":      consistsOf(unicode.IsDigit),
		"isalpha":      consistsOf(unicode.IsLetter),
		"isspace":      consistsOf(isSpace),
	}
)

func joinWith(separator string, values []jinja.Value) jinja.Value {
	parts := make([]string, len(values))
	for i, v := range values {
		parts[i] = str(v)
	}
	return jinja.NewString(strings.Join(parts, separator))
}

func pairs(dict jinja.Value) (list []jinja.Value) {
	for _, key := range elements(dict) {
		list = append(list, jinja.NewList([]jinja.Value{key, dict.AsDict().Data[key.AsString()]}))
	}
	return list
}

func get(a arguments) jinja.Value {
	if v, ok := a.list[0].AsDict().Get(a.text(1)); ok {
		return v
	}
	if len(a.list) > 2 {
		return a.list[2]
	}
	return jinja.None()
}

func update(a arguments) jinja.Value {
	d := a.list[0].AsDict()
	for _, other := range a.list[1:] {
		for _, key := range other.AsDict().Keys {
			d.Set(key, other.AsDict().Data[key])
		}
	}
	for _, key := range slices.Sorted(maps.Keys(a.named)) { // the library does not keep their order
		d.Set(key, a.named[key])
	}
	return jinja.None()
}

func changeList(change func([]jinja.Value, arguments) []jinja.Value) function {
	return func(a arguments) jinja.Value {
		list := a.list[0].AsList()
		list.Items = change(list.Items, a)
		return jinja.None()
	}
}

func strip(trim func(string, func(rune) bool) string) function {
	return func(a arguments) jinja.Value {
		unwanted := isSpace
		if chars := a.get(1, "chars"); chars.IsString() {
			unwanted = func(r rune) bool { return strings.ContainsRune(chars.AsString(), r) }
		}
		return jinja.NewString(trim(a.text(0), unwanted))
	}
}

var word = regexp.MustCompile(`[\p{Lu}\p{Ll}]+`)

func capitalize(text string) string {
	_, size := utf8.DecodeRuneInString(text)
	return strings.ToUpper(text[:size]) + strings.ToLower(text[size:])
}

func replace(a arguments) jinja.Value {
	return jinja.NewString(strings.Replace(a.text(0), a.text(1), a.text(2), a.number(3, "count", -1)))
}

var formatField = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}`)

func format(a arguments) jinja.Value {
	position := 0
	return jinja.NewString(formatField.ReplaceAllStringFunc(a.text(0), func(field string) string {
		if field == "{{" || field == "}}" {
			return field[:1]
		}
		name := field[1 : len(field)-1]
		if name == "" {
			position++
			return a.text(position)
		}
		if index, err := strconv.Atoi(name); err == nil {
			return a.text(index + 1)
		}
		if !namePattern.MatchString(name) {
			panic(fmt.Sprintf("the format %.40q is not supported", field))
		}
		return str(a.named[name])
	}))
}

func count(a arguments) jinja.Value { return jinja.NewInt(int64(strings.Count(a.text(0), a.text(1)))) }

func without(trim func(text, affix string) string) function {
	return func(a arguments) jinja.Value { return jinja.NewString(trim(a.text(0), a.text(1))) }
}

func hasAffix(has func(text, affix string) bool) function {
	return func(a arguments) jinja.Value {
		affixes := a.list[1:2]
		if affixes[0].IsList() {
			affixes = affixes[0].AsList().Items
		}
		return jinja.NewBool(slices.ContainsFunc(affixes, func(v jinja.Value) bool { return has(a.text(0), str(v)) }))
	}
}

// find makes a search whose offsets count characters.
func find(index func(text, part string) int) function {
	return func(a arguments) jinja.Value {
		characters := []rune(a.text(0))
		start := a.number(2, "", 0)
		if start < 0 {
			start = max(start+len(characters), 0)
		}
		rest := string(characters[min(start, len(characters)):])
		offset := index(rest, a.text(1))
		if offset >= 0 {
			offset = start + utf8.RuneCountInString(rest[:offset])
		}
		return jinja.NewInt(int64(offset))
	}
}

func split(a arguments, fromRight bool) []string {
	text, separator, most := a.text(0), a.get(1, "sep"), a.number(2, "maxsplit", -1)
	if separator.IsString() {
		parts := strings.Split(text, separator.AsString())
		if extra := len(parts) - most; most >= 0 && extra > 1 && fromRight {
			return append([]string{strings.Join(parts[:extra], separator.AsString())}, parts[extra:]...)
		} else if most >= 0 && extra > 1 {
			return strings.SplitN(text, separator.AsString(), most+1)
		}
		return parts
	}
	words := strings.FieldsFunc(text, isSpace)
	if most < 0 || most >= len(words) {
		return words
	}
	if fromRight {
		words = words[len(words)-most:]
		for _, word := range slices.Backward(words) {
			text = strings.TrimSuffix(strings.TrimRightFunc(text, isSpace), word)
		}
		return append([]string{strings.TrimRightFunc(text, isSpace)}, words...)
	}
	for _, word := range words[:most] {
		text = strings.TrimPrefix(strings.TrimLeftFunc(text, isSpace), word)
	}
	return append(words[:most], strings.TrimLeftFunc(text, isSpace))
}

var lineEnd = regexp.MustCompile(`\r\n|[\n\r\v\f\x1c-\x1e\x85\x{2028}\x{2029}]`)

func splitLines(text string) []string {
	lines := lineEnd.Split(text, -1)
	if last := len(lines) - 1; lines[last] == "" {
		return lines[:last]
	}
	return lines
}

func consistsOf(is func(rune) bool) function {
	return func(a arguments) jinja.Value {
		return jinja.NewBool(a.text(0) != "" && strings.TrimFunc(a.text(0), is) == "")
	}
}
