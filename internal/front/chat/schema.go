package chat

import (
	"encoding/json"
	"errors"
	"io"
	"strings"

	"strata/internal/text/markup"
)

// jsonTypes is a set of JSON's types.
// It settles what the text of an XML parameter means: 42 may be a number or a string.
type jsonTypes uint8

const (
	typeString jsonTypes = 1 << iota
	typeNumber
	typeBoolean
	typeNull
	typeArray
	typeObject

	typeAny = typeObject<<1 - 1
)

var typeNames = map[string]jsonTypes{
	"string": typeString, "number": typeNumber, "integer": typeNumber, "boolean": typeBoolean,
	"null": typeNull, "array": typeArray, "object": typeObject,
}

// pythonLiterals are what the templates of Qwen3.5 and Qwen3-Coder show their models.
var pythonLiterals = map[string]string{"True": "true", "False": "false", "None": "null"}

// typeOf returns the type of valid JSON text that has no space before it.
func typeOf(text string) jsonTypes {
	switch text[0] {
	case '"':
		return typeString
	case 't', 'f':
		return typeBoolean
	case 'n':
		return typeNull
	case '[':
		return typeArray
	case '{':
		return typeObject
	}
	return typeNumber
}

// encode returns the JSON for the whole text of a parameter. Text that fits none of the types stays a string.
func (t jsonTypes) encode(text string) string {
	value := strings.Trim(text, markup.Whitespace)
	takesString := t&typeString != 0
	if literal, ok := pythonLiterals[value]; ok && !takesString {
		value = literal
	}
	if json.Valid([]byte(value)) && (!takesString || typeOf(value)&t&^typeString != 0) {
		return value
	}
	return quoteJSON(text)
}

// admitsStart reports whether text may be the beginning of an array or an object that is among the types.
func (t jsonTypes) admitsStart(text string) bool {
	text = strings.TrimLeft(text, markup.Whitespace)
	if text == "" || typeOf(text)&t&(typeArray|typeObject) == 0 {
		return false
	}
	err := json.NewDecoder(strings.NewReader(text)).Decode(new(json.RawMessage))
	return errors.Is(err, io.ErrUnexpectedEOF) || json.Valid([]byte(text))
}

// schema is a tool's JSON schema. The zero value allows anything.
type schema struct {
	root  any
	steps int // left for the current look-up
}

// maxSchemaSteps ends a look-up in a schema whose references go round in circles.
const maxSchemaSteps = 1000

func parseSchema(text []byte) schema {
	var s schema
	if json.Unmarshal(text, &s.root) != nil {
		return schema{}
	}
	return s
}

// typesOf returns the types that a parameter may have.
func (s *schema) typesOf(key string) jsonTypes {
	s.steps = maxSchemaSteps
	types := s.combine(s.root, func(node map[string]any) jsonTypes {
		properties, _ := node["properties"].(map[string]any)
		if property, ok := properties[key]; ok {
			return s.combine(property, statedTypes)
		}
		return s.combine(node["additionalProperties"], statedTypes)
	})
	if types == 0 {
		return typeAny
	}
	return types
}

// combine returns the types that own finds in a node or, failing that, in the nodes that it refers to or is made of.
// 0 means that none says anything.
func (s *schema) combine(value any, own func(node map[string]any) jsonTypes) jsonTypes {
	s.steps--
	node, ok := value.(map[string]any)
	if !ok || s.steps < 0 {
		return 0
	}
	if types := own(node); types != 0 {
		if node["nullable"] == true {
			types |= typeNull
		}
		return types
	}
	var types jsonTypes
	if ref, ok := node["$ref"].(string); ok {
		types = s.combine(s.resolve(ref), own)
	}
	for _, keyword := range []string{"anyOf", "oneOf", "allOf"} {
		branches, _ := node[keyword].([]any)
		for _, branch := range branches {
			types |= s.combine(branch, own)
		}
	}
	return types
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// resolve follows a reference within the schema.
func (s *schema) resolve(ref string) any {
	steps := strings.Split(ref, "/")
	if steps[0] != "#" {
		return nil
	}
	value := s.root
	for _, step := range steps[1:] {
		node, _ := value.(map[string]any)
		value = node[pointerEscapes.Replace(step)]
	}
	return value
}

// statedTypes returns the types that a node's own keywords name or imply.
func statedTypes(node map[string]any) (types jsonTypes) {
	names, ok := node["type"].([]any)
	if !ok {
		names = []any{node["type"]}
	}
	for _, name := range names {
		text, _ := name.(string)
		types |= typeNames[text]
	}
	if types != 0 {
		return types
	}
	values, _ := node["enum"].([]any)
	if constant, ok := node["const"]; ok {
		values = []any{constant}
	}
	for _, value := range values {
		if text, err := json.Marshal(value); err == nil {
			types |= typeOf(string(text))
		}
	}
	if node["properties"] != nil {
		types |= typeObject
	}
	if node["items"] != nil {
		types |= typeArray
	}
	return types
}
