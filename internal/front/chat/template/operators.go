package template

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

// operators are what the translation writes for look-ups, tests and the percent sign.
var operators = map[string]function{
	"attribute": func(a arguments) jinja.Value { return attribute(a.list[0], a.text(1)) },
	"item":      func(a arguments) jinja.Value { return item(a.list[0], a.list[1]) },
	"test":      applyTest,
	"modulo":    modulo,
}

// attribute is v.name, where a method wins over a key of the same name.
func attribute(v jinja.Value, name string) jinja.Value {
	if method := methodsOf(v)[name]; method != nil {
		return method.value(name, v)
	}
	if v.IsDict() {
		return v.AsDict().Data[name]
	}
	return jinja.Undefined()
}

// item is v[key], where a key wins over a method.
func item(v, key jinja.Value) jinja.Value {
	switch {
	case v.IsDict() && v.AsDict().Has(str(key)):
		return v.AsDict().Data[str(key)]
	case key.IsString():
		return attribute(v, key.AsString())
	case (key.IsInt() || key.IsBool()) && !v.IsDict():
		index, _ := asFloat(key)
		return element(v, int(index))
	}
	return jinja.Undefined()
}

// elements returns what a loop over a value yields.
func elements(v jinja.Value) []jinja.Value {
	switch {
	case v.IsList():
		return v.AsList().Items
	case v.IsDict():
		return texts(v.AsDict().Keys)
	case v.IsString():
		return texts(strings.Split(v.AsString(), ""))
	}
	return nil
}

func texts(list []string) []jinja.Value {
	values := make([]jinja.Value, len(list))
	for i, text := range list {
		values[i] = jinja.NewString(text)
	}
	return values
}

// element returns one of a value's elements, counted from the end if the index is negative.
func element(v jinja.Value, index int) jinja.Value {
	if index < 0 {
		index += size(v)
	}
	if index < 0 || index >= size(v) {
		return jinja.Undefined()
	}
	if v.IsString() { // which may be megabytes, too long to split into values
		return jinja.NewString(string([]rune(v.AsString())[index]))
	}
	return elements(v)[index]
}

func size(v jinja.Value) int {
	if v.IsString() {
		return utf8.RuneCountInString(v.AsString())
	}
	return len(elements(v))
}

// asFloat returns the value of a number, which in Python a boolean also is.
func asFloat(v jinja.Value) (value float64, isNumber bool) {
	switch {
	case v.IsInt():
		return float64(v.AsInt()), true
	case v.IsFloat():
		return v.AsFloat(), true
	case v.IsBool() && v.AsBool():
		return 1, true
	}
	return 0, v.IsBool()
}

func compare(x, y jinja.Value) int {
	switch {
	case x.IsString() && y.IsString():
		return strings.Compare(x.AsString(), y.AsString())
	case x.IsList() && y.IsList():
		return slices.CompareFunc(x.AsList().Items, y.AsList().Items, compare)
	}
	a, _ := asFloat(x)
	b, _ := asFloat(y)
	return cmp.Compare(a, b)
}

func equal(x, y jinja.Value) bool {
	a, xIsNumber := asFloat(x)
	if b, yIsNumber := asFloat(y); xIsNumber && yIsNumber {
		return a == b
	}
	return x.Equals(y)
}

func contains(container, v jinja.Value) bool {
	switch {
	case container.IsString():
		return v.IsString() && strings.Contains(container.AsString(), v.AsString())
	case container.IsDict():
		return container.AsDict().Has(str(v))
	}
	return slices.ContainsFunc(elements(container), func(e jinja.Value) bool { return equal(e, v) })
}

// applyTest takes a value, a test's name and the test's argument.
func applyTest(a arguments) jinja.Value {
	return jinja.NewBool(passes(a.list[0], a.text(1), a.get(2, "")))
}

func passes(v jinja.Value, test string, other jinja.Value) bool {
	_, isBig := bigDigits(v)
	_, isNumber := asFloat(v)
	switch test {
	case "defined":
		return !v.IsUndefined()
	case "undefined":
		return v.IsUndefined()
	case "none":
		return v.IsNone()
	case "boolean":
		return v.IsBool()
	case "true", "false":
		return v.IsBool() && v.AsBool() == (test == "true")
	case "integer":
		return v.IsInt() || isBig
	case "float":
		return v.IsFloat()
	case "number":
		return isNumber || isBig
	case "string":
		return v.IsString()
	case "mapping":
		return v.IsDict()
	case "sequence", "iterable":
		return v.IsList() || v.IsDict() || v.IsString() || v.IsUndefined()
	case "callable":
		return v.IsCallable() && !isBig || v.IsUndefined()
	case "lower":
		return str(v) == strings.ToLower(str(v)) && str(v) != strings.ToUpper(str(v))
	case "upper":
		return str(v) == strings.ToUpper(str(v)) && str(v) != strings.ToLower(str(v))
	case "odd", "even":
		return (v.AsInt()%2 == 0) == (test == "even")
	}
	return relates(v, test, other)
}

func relates(v jinja.Value, test string, other jinja.Value) bool {
	switch test {
	case "==", "eq", "equalto":
		return equal(v, other)
	case "!=", "ne":
		return !equal(v, other)
	case "<", "lt", "lessthan":
		return compare(v, other) < 0
	case "<=", "le":
		return compare(v, other) <= 0
	case ">", "gt", "greaterthan":
		return compare(v, other) > 0
	case ">=", "ge":
		return compare(v, other) >= 0
	case "sameas":
		return v.Equals(other)
	case "in":
		return contains(other, v)
	case "divisibleby":
		return v.AsInt()%other.AsInt() == 0
	}
	panic(fmt.Sprintf("unknown test %.40q", test))
}

func modulo(a arguments) jinja.Value {
	x, y := a.list[0], a.list[1]
	switch {
	case x.IsString() && y.IsList():
		return jinja.NewString(percent(x.AsString(), y.AsList().Items))
	case x.IsString():
		return jinja.NewString(percent(x.AsString(), a.list[1:]))
	case x.IsInt() && y.IsInt():
		return jinja.NewInt((x.AsInt()%y.AsInt() + y.AsInt()) % y.AsInt())
	}
	dividend, _ := asFloat(x)
	divisor, _ := asFloat(y)
	return jinja.NewFloat(dividend - divisor*math.Floor(dividend/divisor))
}

var percentField = regexp.MustCompile(`%[-+ 0#]*\d{0,3}(?:\.\d{1,3})?.`)

// percent is Python's formatting with the percent sign.
func percent(format string, values []jinja.Value) string {
	return percentField.ReplaceAllStringFunc(format, func(field string) string {
		if field == "%%" {
			return "%"
		}
		if len(values) == 0 {
			panic("a format has more fields than values")
		}
		v := values[0]
		values = values[1:]
		number, _ := asFloat(v)
		switch field[len(field)-1] {
		case 's':
			return fmt.Sprintf(field, str(v))
		case 'd', 'x', 'X':
			return fmt.Sprintf(field, int64(number))
		case 'f', 'e':
			return fmt.Sprintf(field, number)
		}
		panic(fmt.Sprintf("the format %q is not supported", field))
	})
}
