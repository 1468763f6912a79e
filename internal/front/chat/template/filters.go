package template

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"
)

// arguments are those of a filter or a method. The first is the value that it applies to.
type arguments struct {
	list  []jinja.Value
	named Vars
}

// get returns an argument that may be given by position or by name.
func (a arguments) get(position int, name string) jinja.Value {
	if position < len(a.list) {
		return a.list[position]
	}
	return a.named[name]
}

func (a arguments) text(position int) string { return str(a.get(position, "")) }

// number returns an integer argument, or a default.
func (a arguments) number(position int, name string, absent int) int {
	if v := a.get(position, name); v.IsInt() {
		return int(v.AsInt())
	}
	return absent
}

// function is a filter, a method or an operator. It panics on a value that it cannot take, which Render recovers.
type function func(a arguments) jinja.Value

func (f function) value(name string, first ...jinja.Value) jinja.Value {
	return jinja.NewCallable(name, func(args []jinja.Value, kwargs Vars) (jinja.Value, error) {
		if first != nil {
			args = slices.Concat(first, args)
		}
		return f(arguments{args, kwargs}), nil
	})
}

// filters are those that the library lacks, or has with other results than Jinja's.
var filters = map[string]function{
	"tojson":     toJSON,
	"string":     ofText(func(text string) string { return text }),
	"safe":       ofText(func(text string) string { return text }),
	"lower":      ofText(strings.ToLower),
	"upper":      ofText(strings.ToUpper),
	"capitalize": ofText(capitalize),
	"trim":       strip(strings.TrimFunc),
	"replace":    replace,
	"indent":     indent,
	"format":     func(a arguments) jinja.Value { return jinja.NewString(percent(a.text(0), a.list[1:])) },
	"int":        toInt,
	"default":    orDefault,
	"d":          orDefault,
	"list":       func(a arguments) jinja.Value { return jinja.NewList(slices.Clone(elements(a.list[0]))) },
	"length":     func(a arguments) jinja.Value { return jinja.NewInt(int64(size(a.list[0]))) },
	"first":      func(a arguments) jinja.Value { return element(a.list[0], 0) },
	"last":       func(a arguments) jinja.Value { return element(a.list[0], -1) },
	"join":       join,
	"select":     keep(true, false),
	"reject":     keep(false, false),
	"selectattr": keep(true, true),
	"rejectattr": keep(false, true),
	"sort":       sortFilter,
	"dictsort":   dictSort,
	"unique":     unique,
	"min":        extreme(slices.MinFunc),
	"max":        extreme(slices.MaxFunc),
	"sum":        sum,
}

func init() { filters["map"] = mapFilter } // it looks up the others

func ofText(apply func(string) string) function {
	return func(a arguments) jinja.Value { return jinja.NewString(apply(a.text(0))) }
}

func indent(a arguments) jinja.Value {
	pad := strings.Repeat(" ", a.number(1, "width", 4))
	if width := a.get(1, "width"); width.IsString() {
		pad = width.AsString()
	}
	lines := splitLines(a.text(0) + "\n")
	for i, line := range lines {
		if i == 0 && a.get(2, "first").IsTruthy() || i > 0 && (line != "" || a.get(3, "blank").IsTruthy()) {
			lines[i] = pad + line
		}
	}
	return jinja.NewString(strings.Join(lines, "\n"))
}

func toInt(a arguments) jinja.Value {
	if a.list[0].IsInt() {
		return a.list[0]
	}
	if f, ok := asFloat(a.list[0]); ok {
		return jinja.NewInt(int64(f))
	}
	if f, err := strconv.ParseFloat(strings.TrimSpace(a.text(0)), 64); err == nil {
		return jinja.NewInt(int64(f))
	}
	return jinja.NewInt(int64(a.number(1, "default", 0)))
}

func orDefault(a arguments) jinja.Value {
	switch v := a.list[0]; {
	case !v.IsUndefined() && (v.IsTruthy() || !a.get(2, "boolean").IsTruthy()):
		return v
	case len(a.list) == 1 && a.named["default_value"].IsUndefined():
		return jinja.NewString("")
	}
	return a.get(1, "default_value")
}

// at follows a path of keys with dots between them. An undefined path leads to the value itself.
func at(v, path jinja.Value) jinja.Value {
	if path.IsUndefined() || path.IsNone() {
		return v
	}
	for key := range strings.SplitSeq(str(path), ".") {
		if index, err := strconv.Atoi(key); err == nil {
			v = item(v, jinja.NewInt(int64(index)))
		} else {
			v = item(v, jinja.NewString(key))
		}
	}
	return v
}

func join(a arguments) jinja.Value {
	var parts []jinja.Value
	for _, v := range elements(a.list[0]) {
		parts = append(parts, at(v, a.get(2, "attribute")))
	}
	return joinWith(str(a.get(1, "d")), parts)
}

func mapFilter(a arguments) jinja.Value {
	var results []jinja.Value
	for _, v := range elements(a.list[0]) {
		if len(a.list) == 1 {
			v = at(v, a.named["attribute"])
		} else if apply := filters[a.text(1)]; apply != nil {
			v = apply(arguments{append([]jinja.Value{v}, a.list[2:]...), a.named})
		} else {
			panic(fmt.Sprintf("map cannot apply the filter %.40q", a.text(1)))
		}
		if v.IsUndefined() {
			v = a.named["default"]
		}
		results = append(results, v)
	}
	return jinja.NewList(results)
}

// keep makes a filter that keeps the elements for which a test gives a verdict.
func keep(verdict, byAttribute bool) function {
	return func(a arguments) jinja.Value {
		path, test := jinja.Undefined(), a.list[1:]
		if byAttribute {
			path, test = test[0], test[1:]
		}
		var kept []jinja.Value
		for _, v := range elements(a.list[0]) {
			tested := at(v, path)
			if len(test) > 0 {
				tested = applyTest(arguments{list: append([]jinja.Value{tested}, test...)})
			}
			if tested.IsTruthy() == verdict {
				kept = append(kept, v)
			}
		}
		return jinja.NewList(kept)
	}
}

// sortKey returns what a value is ordered by. The filters that order values ignore case unless they are told not to.
func sortKey(v, path, caseSensitive jinja.Value) jinja.Value {
	v = at(v, path)
	if v.IsString() && !caseSensitive.IsTruthy() {
		return jinja.NewString(strings.ToLower(v.AsString()))
	}
	return v
}

type order = func(x, y jinja.Value) int

func orderBy(path, caseSensitive jinja.Value) order {
	return func(x, y jinja.Value) int {
		return compare(sortKey(x, path, caseSensitive), sortKey(y, path, caseSensitive))
	}
}

func sorted(values []jinja.Value, by order, reverse jinja.Value) jinja.Value {
	return jinja.NewList(slices.SortedStableFunc(slices.Values(values), func(x, y jinja.Value) int {
		if reverse.IsTruthy() {
			return by(y, x)
		}
		return by(x, y)
	}))
}

func sortFilter(a arguments) jinja.Value {
	return sorted(elements(a.list[0]), orderBy(a.get(3, "attribute"), a.get(2, "case_sensitive")), a.get(1, "reverse"))
}

func dictSort(a arguments) jinja.Value {
	path := jinja.NewInt(0)
	if str(a.get(2, "by")) == "value" {
		path = jinja.NewInt(1)
	}
	return sorted(pairs(a.list[0]), orderBy(path, a.get(1, "case_sensitive")), a.get(3, "reverse"))
}

func unique(a arguments) jinja.Value {
	seen := map[string]bool{}
	var kept []jinja.Value
	for _, v := range elements(a.list[0]) {
		if key := repr(sortKey(v, a.get(2, "attribute"), a.get(1, "case_sensitive"))); !seen[key] {
			seen[key] = true
			kept = append(kept, v)
		}
	}
	return jinja.NewList(kept)
}

func extreme(find func([]jinja.Value, order) jinja.Value) function {
	return func(a arguments) jinja.Value {
		values := elements(a.list[0])
		if len(values) == 0 {
			return jinja.Undefined()
		}
		return find(values, orderBy(a.get(2, "attribute"), a.get(1, "case_sensitive")))
	}
}

func sum(a arguments) jinja.Value {
	total, _ := asFloat(a.get(2, "start"))
	whole := !a.get(2, "start").IsFloat()
	for _, v := range elements(a.list[0]) {
		v = at(v, a.get(1, "attribute"))
		f, ok := asFloat(v)
		if !ok {
			panic("sum takes only numbers")
		}
		total += f
		whole = whole && !v.IsFloat()
	}
	if whole {
		return jinja.NewInt(int64(total))
	}
	return jinja.NewFloat(total)
}
