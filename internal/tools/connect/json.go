package connect

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

var jsonFormat = format{decode: decodeJSON, set: setJSON, unset: unsetJSON}

// setJSON changes one setting in JSON that may have comments and trailing commas.
func setJSON(text []byte, s setting) ([]byte, error) {
	root, err := parseJSON(text)
	if err != nil {
		return nil, err
	}
	at := &root
	step := "  " // one level of indentation
	for depth, key := range s.path {
		if literal, ok := at.Value.(hujson.Literal); ok && literal.Kind() == 'n' && depth > 0 {
			at.Value = new(hujson.Object)
		}
		object, ok := at.Value.(*hujson.Object)
		if !ok {
			return nil, fmt.Errorf("%s is not a JSON object", cmp.Or(strings.Join(s.path[:depth], "."), "its content"))
		}
		if depth == 0 && len(object.Members) > 0 {
			if i := bytes.LastIndexByte(object.Members[0].Name.BeforeExtra, '\n'); i >= 0 {
				step = indentation(object.Members[0].Name.BeforeExtra[i+1:])
			}
		}
		at = member(object, key)
		if at == nil {
			if s.listed {
				return text, nil
			}
			at = addMember(object, key, strings.Repeat(step, depth), step)
		}
	}
	value, err := spell(s.value)
	isValue := func(v hujson.Value) bool { return spells(v, s.value) }
	if !s.listed {
		at.Value = hujson.Literal(value)
	} else if list, ok := at.Value.(*hujson.Array); ok && !slices.ContainsFunc(list.Elements, isValue) {
		list.Elements = slices.Insert(list.Elements, 0, hujson.Value{Value: hujson.Literal(value)})
	}
	return root.Pack(), err
}

// parseJSON takes a file that is empty, or has only comments, for an object with no settings yet.
func parseJSON(text []byte) (hujson.Value, error) {
	root, err := hujson.Parse(text)
	if err == nil {
		return root, nil
	}
	comments := bytes.TrimLeft(append(bytes.Clone(bytes.TrimSpace(text)), '\n'), "\n")
	if root, err := hujson.Parse(append(comments, "{}\n"...)); err == nil {
		return root, nil
	}
	return hujson.Value{}, fmt.Errorf("it is not JSON: %s", strings.TrimPrefix(err.Error(), "hujson: "))
}

func indentation(line []byte) string {
	return string(line[:len(line)-len(bytes.TrimLeft(line, " \t"))])
}

func spells(v hujson.Value, text any) bool {
	literal, ok := v.Value.(hujson.Literal)
	return ok && literal.Kind() == '"' && literal.String() == text
}

// member returns the last value of a key, which is the one that clients read.
func member(object *hujson.Object, key string) *hujson.Value {
	for i, m := range slices.Backward(object.Members) {
		if spells(m.Name, key) {
			return &object.Members[i].Value
		}
	}
	return nil
}

// addMember adds a null on a line of its own, after any comments at the end of the object.
func addMember(object *hujson.Object, key, indent, step string) *hujson.Value {
	comments := string(bytes.TrimRight(object.AfterExtra, " \t\r\n"))
	object.Members = append(object.Members, hujson.ObjectMember{
		Name:  hujson.Value{BeforeExtra: hujson.Extra(comments + "\n" + indent + step), Value: hujson.String(key)},
		Value: hujson.Value{BeforeExtra: hujson.Extra(" "), Value: hujson.Literal("null")},
	})
	object.AfterExtra = hujson.Extra("\n" + indent)
	return &object.Members[len(object.Members)-1].Value
}

// unsetJSON keeps the comments around what it removes.
func unsetJSON(text []byte, s setting) ([]byte, error) {
	root, err := parseJSON(text)
	if err != nil {
		return nil, err
	}
	at := &root
	var object *hujson.Object
	for _, key := range s.path {
		object = at.Value.(*hujson.Object)
		at = member(object, key)
	}
	var items []item
	if list, ok := at.Value.(*hujson.Array); ok && s.listed {
		for i := range list.Elements {
			items = append(items, item{&list.Elements[i], &list.Elements[i]})
		}
		i := slices.IndexFunc(list.Elements, func(v hujson.Value) bool { return spells(v, s.value) })
		closeGap(items, i, &list.AfterExtra)
		list.Elements = slices.Delete(list.Elements, i, i+1)
		return root.Pack(), nil
	}
	for i := range object.Members {
		items = append(items, item{&object.Members[i].Name, &object.Members[i].Value})
	}
	i := slices.IndexFunc(items, func(it item) bool { return it.last == at })
	closeGap(items, i, &object.AfterExtra)
	object.Members = slices.Delete(object.Members, i, i+1)
	return root.Pack(), nil
}

// item is the beginning and the end of an object's member, or of a list's element.
type item struct{ first, last *hujson.Value }

// closeGap prepares for the removal of items[i]. Its comments go to the next item, or to the end of the container.
func closeGap(items []item, i int, end *hujson.Extra) {
	gone := items[i]
	comments := slices.Concat(gone.first.BeforeExtra, gone.last.AfterExtra)
	next := end
	if i+1 < len(items) {
		next = &items[i+1].first.BeforeExtra
	} else if i > 0 && gone.last.AfterExtra == nil { // to hujson, anything after the last value means a trailing comma
		comments = slices.Concat(items[i-1].last.AfterExtra, comments)
		items[i-1].last.AfterExtra = nil
	}
	comments = bytes.TrimRight(comments, " \t\r\n")
	if len(comments) > 0 && !bytes.HasPrefix(*next, []byte("\n")) {
		comments = append(comments, '\n')
	}
	*next = append(comments, *next...)
}

func decodeJSON(text []byte) (d document, err error) {
	root, err := parseJSON(bytes.Clone(text))
	if err != nil {
		return nil, err
	}
	root.Standardize()
	if json.Unmarshal(root.Pack(), &d) != nil {
		return nil, errors.New("its content is not a JSON object")
	}
	return d, nil
}

// spell writes a value as JSON, which for our settings is TOML too.
func spell(value any) (string, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return strings.TrimSpace(text.String()), err
}
