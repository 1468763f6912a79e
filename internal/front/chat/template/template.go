// Package template renders chat templates as transformers does.
//
// Jinja itself comes from a library. Where that prints values or trims white space differently from Python, the source
// is rewritten to use the filters of this package: a model is sensitive to every byte of its prompt.
package template

import (
	"fmt"
	"maps"
	"strings"

	"github.com/ardanlabs/jinja"
)

// Template is a compiled template. It is safe for concurrent use.
type Template struct{ compiled *jinja.Template }

// Vars are the variables that a template sees.
type Vars = map[string]jinja.Value

// Compile parses a template's source.
func Compile(source string) (t *Template, err error) {
	defer recoverInto(&err)
	compiled, err := jinja.Compile(rewrite(source))
	if err != nil {
		return nil, err
	}
	return &Template{compiled: compiled}, nil
}

// Render runs the template. The message of its raise_exception comes back as the error.
func (t *Template) Render(vars Vars) (text string, err error) {
	defer recoverInto(&err)
	scope := make(Vars, len(vars)+len(filters))
	maps.Copy(scope, vars)
	for name, apply := range filters {
		scope[filterPrefix+name] = jinja.NewCallable(name, apply)
	}
	return t.compiled.RenderValues(scope)
}

// recoverInto turns a panic into an error, since the library panics on some misuses of its built-in functions.
func recoverInto(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%v", cause)
	}
}

// filterPrefix sets our filters apart from the library's, which cannot be replaced under their own names.
const filterPrefix = "python_"

type filter = func(args []jinja.Value, kwargs Vars) (jinja.Value, error)

var filters = map[string]filter{
	"tojson": toJSON,
	"string": textFilter(func(text string, _ []jinja.Value) string { return text }),
	"trim":   textFilter(trim),
}

// textFilter makes a filter of a function of the value's text and the filter's other arguments.
func textFilter(apply func(text string, args []jinja.Value) string) filter {
	return func(args []jinja.Value, _ Vars) (jinja.Value, error) {
		return jinja.NewString(apply(str(args[0]), args[1:])), nil
	}
}

func trim(text string, args []jinja.Value) string {
	if len(args) > 0 && args[0].IsString() {
		return strings.Trim(text, args[0].AsString())
	}
	return strings.TrimFunc(text, isSpace)
}
