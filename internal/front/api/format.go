package api

import (
	"encoding/json"

	"strata/internal/text/grammar"
)

// Format is the form that an answer's text must have. The three APIs spell it nearly alike.
type Format struct {
	Type   string          `json:"type"`
	Schema json.RawMessage `json:"schema"`
	Nested struct {
		Schema json.RawMessage `json:"schema"`
	} `json:"json_schema"` // where Chat Completions has it
}

// Output returns the format as generate.Options.Output.
func (f Format) Output(field string) (json.RawMessage, error) {
	schema := f.Schema
	if Kind(schema) == JSONNull {
		schema = f.Nested.Schema
	}
	switch {
	case f.Type == "" || f.Type == "text":
		return nil, nil
	case f.Type != "json_object" && f.Type != "json_schema":
		return nil, Unsupported(field, "its type must be text, json_object or json_schema")
	case f.Type == "json_object" && Kind(schema) == JSONNull:
		return json.RawMessage(grammar.AnyObject), nil
	case Kind(schema) != JSONObject:
		return nil, Invalid(field, "must have a schema, which is an object")
	}
	if err := (&grammar.Spec{Output: schema}).Check(); err != nil {
		return nil, refusal(field, err)
	}
	return schema, nil
}
