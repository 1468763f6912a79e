package template

import (
	"fmt"
	"slices"
	"strings"
)

// writer puts together the template that the library runs.
type writer struct {
	pieces []string
	loops  []loop   // that are open
	closes []string // for each block that is open and whose output is caught, what to do with that
}

type loop struct {
	piece    int      // its for tag
	assigned []string // the variables that its body sets
}

func (w *writer) block(format string, args ...any) {
	w.pieces = append(w.pieces, "{% "+fmt.Sprintf(format, args...)+" %}")
}

func (w *writer) print(value string) { w.pieces = append(w.pieces, "{{ "+value+" }}") }

func (w *writer) text(text string) {
	if text != "" {
		w.print(quote(text))
	}
}

func (w *writer) output(code string) {
	t := newTranslator(code)
	w.print(call("string", t.tuple(t.expression)))
	t.expect("")
}

func (w *writer) statement(code string) {
	t := newTranslator(code)
	switch keyword := t.name(); keyword {
	case "if", "elif":
		w.block("%s %s", keyword, t.tuple(t.or))
	case "for":
		w.beginLoop(t)
	case "endfor":
		w.endLoop()
	case "set":
		w.set(t)
	case "filter":
		w.catch("{{ " + call("string", t.filters(t.filter(caught))) + " }}")
	case "endset", "endfilter":
		w.block("endset")
		if last := len(w.closes) - 1; last >= 0 {
			w.pieces = append(w.pieces, w.closes[last])
			w.closes = w.closes[:last]
		}
	case "macro":
		w.beginMacro(t)
	case "endmacro":
		w.print(call("nest", "-1"))
		w.block("endmacro")
	default:
		w.block("%s", code)
		return
	}
	t.skip(":")
	t.expect("")
}

// The variables that the translation adds.
const (
	caught   = prefix + "caught"   // a block's output
	unpacked = prefix + "unpacked" // the value that is being assigned
)

func (w *writer) catch(then string) {
	w.block("set %s", caught)
	w.closes = append(w.closes, then)
}

// targets reads the variables that a value is assigned to, and returns the part of the value that each gets.
func (t *translator) targets() (names []string, parts map[string]string) {
	bracketed := t.skip("(")
	for more := true; more; more = t.skip(",") {
		names = append(names, t.name())
	}
	if bracketed {
		t.expect(")")
	}
	parts = map[string]string{names[0]: unpacked}
	for i := 0; i < len(names) && len(names) > 1; i++ {
		parts[names[i]] = fmt.Sprintf("%s[%d]", unpacked, i)
	}
	return names, parts
}

func (w *writer) set(t *translator) {
	names, parts := t.targets()
	target := names[0]
	if t.skip(".") {
		target += "." + t.name()
	} else if len(w.loops) > 0 {
		inner := &w.loops[len(w.loops)-1]
		inner.assigned = append(inner.assigned, names...)
	}
	switch {
	case !t.skip("="):
		w.catch("{% set " + target + " = " + t.filters(caught) + " %}")
	case len(names) == 1:
		w.block("set %s = %s", target, t.tuple(t.expression))
	default:
		w.block("set %s = %s", unpacked, t.tuple(t.expression))
		w.unpack(names, parts)
	}
}

func (w *writer) unpack(names []string, parts map[string]string) {
	for _, name := range names {
		w.block("set %s = %s", name, parts[name])
	}
}

func (w *writer) beginLoop(t *translator) {
	names, parts := t.targets()
	t.expect("in")
	items := "(" + t.tuple(t.or) + ")"
	if t.skip("if") {
		t.aliases = parts
		items += " if (" + t.expression() + ")"
	}
	w.loops = append(w.loops, loop{piece: len(w.pieces)})
	w.block("for %s in %s", unpacked, items)
	w.unpack(names, parts)
}

// endLoop makes each round of the loop begin with the variables as they were before it. The library would carry them
// from one round to the next.
func (w *writer) endLoop() {
	w.block("endfor")
	depth := len(w.loops) - 1
	if depth < 0 {
		return
	}
	ended := w.loops[depth]
	w.loops = w.loops[:depth]
	var save, restore strings.Builder
	for _, name := range slices.Compact(slices.Sorted(slices.Values(ended.assigned))) {
		outer := fmt.Sprint(prefix, "outer", depth, "_", name)
		save.WriteString("{% set " + outer + " = " + name + " %}")
		restore.WriteString("{% set " + name + " = " + outer + " %}")
	}
	w.pieces[ended.piece] = save.String() + w.pieces[ended.piece] + restore.String()
}

// beginMacro moves the parameters' defaults into the body, since the library cannot read one that has a comma.
func (w *writer) beginMacro(t *translator) {
	name := t.name()
	t.expect("(")
	var defaults []string
	parameters := t.list(")", func() string {
		parameter := t.name()
		if t.skip("=") {
			defaults = append(defaults, parameter+" = "+call("default", parameter, t.expression()))
		}
		return parameter
	})
	w.block("macro %s(%s)", name, commas(parameters))
	w.print(call("nest", "1"))
	for _, assignment := range defaults {
		w.block("set %s", assignment)
	}
}
