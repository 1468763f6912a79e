package connect

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

var tomlFormat = format{decode: decodeTOML, set: setTOML, unset: unsetTOML}

func decodeTOML(text []byte) (document, error) {
	settings := map[string]any{}
	err := toml.Unmarshal(text, &settings)
	if fault, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := fault.Position()
		return nil, fmt.Errorf("it is not TOML: line %d: %s", line, strings.TrimPrefix(fault.Error(), "toml: "))
	}
	return settings, err
}

// setTOML changes one setting by editing the text in place. Its keys are bare.
func setTOML(text []byte, s setting) ([]byte, error) {
	if _, err := decodeTOML(text); err != nil {
		return nil, err
	}
	value, err := spell(s.value)
	if err != nil {
		return nil, err
	}
	e := tomlEdit{text: text, path: s.path, value: value}
	edited := e.apply()
	if err := toml.Unmarshal(edited, new(map[string]any)); err != nil {
		return nil, fmt.Errorf("it has no place for %s: %s",
			strings.Join(s.path, "."), strings.TrimPrefix(err.Error(), "toml: "))
	}
	return edited, nil
}

type tomlEdit struct {
	text  []byte
	path  []string
	value string
}

// apply replaces the value if it is there. Otherwise it adds it beside its siblings, in whichever way they are written.
func (e *tomlEdit) apply() []byte {
	parent := e.path[:len(e.path)-1]
	var table, anchorTable []string
	anchor := -1 // an offset within the last line that belongs to the parent table
	var parser unstable.Parser
	parser.Reset(e.text)
	for parser.NextExpression() {
		node := parser.Expression()
		path, end := keyOf(node)
		if node.Kind == unstable.KeyValue {
			path = slices.Concat(table, path)
			end = endOf(node)
			if hasPrefix(e.path, path) {
				return e.within(node, len(path))
			}
		} else {
			table = path
		}
		if hasPrefix(parent, table) && hasPrefix(path, parent) {
			anchor = end
			anchorTable = table
		}
	}
	switch {
	case anchor >= 0:
		anchor += len(firstLine(e.text[anchor:]))
		return e.splice(anchor, anchor, "\n"+e.entry(len(anchorTable)))
	case len(parent) == 0 && bytes.HasPrefix(e.text, []byte("#:")): // a schema's directive must come first
		return e.splice(len(firstLine(e.text)), len(firstLine(e.text)), "\n"+e.entry(0))
	case len(parent) == 0:
		return e.splice(0, 0, e.entry(0)+"\n")
	}
	newTable := "\n\n[" + strings.Join(parent, ".") + "]\n" + e.entry(len(parent)) + "\n"
	return e.splice(len(bytes.TrimRight(e.text, "\n")), len(e.text), newTable)
}

// within edits a pair whose key spells the path up to depth.
func (e *tomlEdit) within(pair *unstable.Node, depth int) []byte {
	_, keyEnd := keyOf(pair)
	start := len(e.text) - len(bytes.TrimLeft(e.text[keyEnd:], " \t="))
	if depth == len(e.path) {
		return e.splice(start, endOf(pair), e.value)
	}
	if pair.Value().Kind != unstable.InlineTable {
		// The parent is not a table. This makes invalid TOML, so that setTOML reports the parser's reason.
		return e.splice(0, 0, e.entry(0)+"\n")
	}
	separator := " "
	for children := pair.Value().Children(); children.Next(); {
		if key, _ := keyOf(children.Node()); hasPrefix(e.path[depth:], key) {
			return e.within(children.Node(), depth+len(key))
		}
		separator = ","
	}
	return e.splice(start+1, start+1, " "+e.entry(depth)+separator)
}

// unsetTOML removes a pair, or the header of an empty table.
func unsetTOML(text []byte, s setting) ([]byte, error) {
	e := tomlEdit{text: text, path: s.path}
	edited := e.remove()
	settings, err := decodeTOML(edited)
	if err != nil {
		return nil, err
	}
	// A header with nothing left under it is not needed if a subtable implies it.
	parent := tomlEdit{text: edited, path: s.path[:len(s.path)-1]}
	shorter := parent.remove()
	if after, err := decodeTOML(shorter); err == nil && same(after, settings) {
		return shorter, nil
	}
	return edited, nil
}

func (e *tomlEdit) remove() []byte {
	var table []string
	var parser unstable.Parser
	parser.Reset(e.text)
	for parser.NextExpression() {
		node := parser.Expression()
		path, end := keyOf(node)
		if node.Kind != unstable.KeyValue {
			table = path
			if slices.Equal(path, e.path) {
				start := bytes.LastIndexByte(e.text[:end], '[')
				return e.cutLine(start, end+bytes.IndexByte(e.text[end:], ']')+1)
			}
			continue
		}
		path = slices.Concat(table, path)
		if slices.Equal(path, e.path) {
			return e.cutLine(int(node.Raw.Offset), endOf(node))
		}
		if hasPrefix(e.path, path) {
			return e.removeWithin(node, len(path))
		}
	}
	return e.text
}

// removeWithin removes a pair, and the comma after it, from an inline table whose key spells the path up to depth.
func (e *tomlEdit) removeWithin(pair *unstable.Node, depth int) []byte {
	for children := pair.Value().Children(); children.Next(); {
		child := children.Node()
		key, _ := keyOf(child)
		if !hasPrefix(e.path[depth:], key) {
			continue
		}
		if depth+len(key) < len(e.path) {
			return e.removeWithin(child, depth+len(key))
		}
		before := bytes.TrimRight(e.text[:child.Raw.Offset], " \t")
		after, comma := bytes.CutPrefix(bytes.TrimLeft(e.text[endOf(child):], " \t"), []byte(","))
		if !comma {
			return slices.Concat(bytes.TrimSuffix(before, []byte(",")), e.text[endOf(child):])
		}
		return slices.Concat(before, after)
	}
	return e.text
}

// cutLine removes a stretch of text, and its line too unless a comment is left on it.
func (e *tomlEdit) cutLine(from, to int) []byte {
	rest, after, _ := bytes.Cut(e.text[to:], []byte("\n"))
	if len(bytes.TrimSpace(rest)) > 0 {
		return slices.Concat(e.text[:from], bytes.TrimLeft(e.text[to:], " \t"))
	}
	before := bytes.TrimRight(e.text[:from], " \t")
	blankAfter := len(after) == 0 || after[0] == '\n'
	if blankAfter && bytes.HasSuffix(before, []byte("\n\n")) {
		before = before[:len(before)-1]
	}
	return slices.Concat(before, after)
}

func (e *tomlEdit) entry(depth int) string {
	return strings.Join(e.path[depth:], ".") + " = " + e.value
}

func (e *tomlEdit) splice(from, to int, with string) []byte {
	return slices.Concat(e.text[:from], []byte(with), e.text[to:])
}

func keyOf(node *unstable.Node) (path []string, end int) {
	for keys := node.Key(); keys.Next(); {
		path = append(path, string(keys.Node().Data))
		end = endOf(keys.Node())
	}
	return path, end
}

func endOf(node *unstable.Node) int { return int(node.Raw.Offset + node.Raw.Length) }

func hasPrefix(path, prefix []string) bool {
	return len(prefix) <= len(path) && slices.Equal(path[:len(prefix)], prefix)
}

func firstLine(text []byte) []byte {
	line, _, _ := bytes.Cut(text, []byte("\n"))
	return bytes.TrimSuffix(line, []byte("\r"))
}
