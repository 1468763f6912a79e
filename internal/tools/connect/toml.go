package connect

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// setTOML changes one setting by editing the text in place. Its keys are bare, and its value is spelled as in JSON.
func setTOML(text []byte, s setting) ([]byte, error) {
	if fault, ok := errors.AsType[*toml.DecodeError](toml.Unmarshal(text, new(map[string]any))); ok {
		line, _ := fault.Position()
		return nil, fmt.Errorf("it is not TOML: line %d: %s", line, strings.TrimPrefix(fault.Error(), "toml: "))
	}
	value, err := json.Marshal(s.value)
	if err != nil {
		return nil, err
	}
	e := tomlEdit{text: text, path: s.path, value: string(value)}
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
