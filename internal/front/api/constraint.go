package api

import (
	"cmp"
	"encoding/json"

	"strata/internal/front/generate"
	"strata/internal/text/grammar"
)

// ReadToolUse reads tool_choice and parallel_tool_calls, in the form of either of OpenAI's APIs.
func ReadToolUse(choice json.RawMessage, parallel *bool) (generate.ToolUse, error) {
	const field = "tool_choice"
	use := generate.ToolUse{OneCall: parallel != nil && !*parallel, IDPrefix: "call_"}
	mode := "auto"
	if Kind(choice) == JSONObject {
		var named struct {
			Name     string `json:"name"`
			Function struct {
				Name string `json:"name"`
			} `json:"function"`
		}
		err := Unmarshal(field, choice, &named)
		if use.Choice, use.Name = grammar.ChoiceNamed, cmp.Or(named.Function.Name, named.Name); err == nil && use.Name == "" {
			err = Unsupported(field, "as an object it must name one function")
		}
		return use, err
	}
	if Kind(choice) != JSONNull {
		if err := Unmarshal(field, choice, &mode); err != nil {
			return use, err
		}
	}
	var known bool
	use.Choice, known = map[string]grammar.Choice{"auto": grammar.ChoiceAuto, "none": grammar.ChoiceNone, "required": grammar.ChoiceRequired}[mode]
	if !known {
		return use, Invalid(field, "must be auto, none, required or a function, not %.40q", mode)
	}
	return use, nil
}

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
