// Package template renders chat templates as transformers does.
//
// The Jinja engine is a library's. Where it prints values or trims white space differently from Python, the source is
// rewritten to use the filters of this package: a model is sensitive to every byte of its prompt.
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
	for name, filter := range filters {
		scope[filterPrefix+name] = jinja.NewCallable(name, filter)
	}
	return t.compiled.RenderValues(scope)
}

// recoverInto turns a panic into an error, since the engine panics on some misuses of its built-in functions.
func recoverInto(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%v", cause)
	}
}

// filterPrefix sets our filters apart from the engine's, which cannot be replaced under their own names.
const filterPrefix = "python_"

var filters = map[string]func(args []jinja.Value, kwargs Vars) (jinja.Value, error){
	"tojson": toJSON,
	"string": toString,
	"trim":   trim,
}

func toString(args []jinja.Value, _ Vars) (jinja.Value, error) {
	return jinja.NewString(str(args[0])), nil
}

func trim(args []jinja.Value, _ Vars) (jinja.Value, error) {
	if len(args) > 1 && args[1].IsString() {
		return jinja.NewString(strings.Trim(str(args[0]), args[1].AsString())), nil
	}
	return jinja.NewString(strings.TrimFunc(str(args[0]), isSpace)), nil
}
