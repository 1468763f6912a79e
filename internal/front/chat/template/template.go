// Package template renders chat templates as transformers does.
//
// A library supplies the values and the control flow. It differs from Jinja in many details, and a model is sensitive
// to every byte of its prompt. So the source is translated first (rewrite.go, statement.go, expression.go), to use this
// package's look-ups, tests, filters and methods (operators.go, filters.go, methods.go).
//
// Where Jinja would stop at an undefined value, such as a tool's missing description, the value is empty instead.
package template

import (
	"fmt"
	"maps"
	"sync"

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
	scope := maps.Clone(globals())
	maps.Copy(scope, vars)
	scope[prefix+"nest"] = nestingLimit().value("nest")
	return t.compiled.RenderValues(scope)
}

// nestingLimit returns a function that macros call with 1 as they begin and with -1 as they end. Some published
// templates recurse for ever on some schemas, and Go cannot recover from a stack overflow.
func nestingLimit() function {
	depth := 0
	return func(a arguments) jinja.Value {
		depth += a.number(0, "", 0)
		if depth > maxDepth {
			panic("macros are nested too deeply")
		}
		return jinja.NewString("")
	}
}

// recoverInto turns a panic into an error, which is how the translation and the built-in functions report a fault.
func recoverInto(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%v", cause)
	}
}

// prefix sets our functions and variables apart from a template's own, and from the library's.
const prefix = "python_"

var globals = sync.OnceValue(func() Vars {
	vars := Vars{"namespace": function(namespace).value("namespace"), "dict": function(newDict).value("dict")}
	for _, functions := range []map[string]function{filters, operators} {
		for name, apply := range functions {
			vars[prefix+name] = apply.value(name)
		}
	}
	return vars
})
