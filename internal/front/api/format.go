package api

import (
	"bytes"
	"encoding/json"

	"strata/internal/front/generate"
	"strata/internal/text/grammar"
)

// format is the form that an answer's text must have. The three APIs spell it nearly alike.
type format struct {
	Type   string          `json:"type"`
	Schema json.RawMessage `json:"schema"`
	Nested struct {
		Schema json.RawMessage `json:"schema"`
	} `json:"json_schema"` // where Chat Completions has it
}

// ReadFormat sets o.Output from a field that is a format, unless that leaves the text free.
func ReadFormat(field string, raw json.RawMessage, o *generate.Options) error {
	var f format
	if err := ReadOptional(field, raw, &f); err != nil {
		return err
	}
	schema := f.Schema
	if isAbsent(schema) {
		schema = f.Nested.Schema
	}
	switch {
	case f.Type == "" || f.Type == "text":
		return nil
	case f.Type != "json_object" && f.Type != "json_schema":
		return Unsupported(field, "its type must be text, json_object or json_schema")
	case f.Type == "json_object" && isAbsent(schema):
		schema = json.RawMessage(grammar.AnyObject)
	}
	o.Output = schema
	return checkSchema(field, schema)
}

func checkSchema(field string, schema json.RawMessage) error {
	if Kind(schema) != JSONObject {
		return Invalid(field, "must have a schema, which is an object")
	}
	if err := (&grammar.Spec{Output: schema}).Check(); err != nil {
		return refusal(field, err)
	}
	return nil
}

// readOutput takes the schema of the answer's text from response_format, or else from another server's field.
func (f *Fields) readOutput(o *generate.Options) {
	f.fail(ReadFormat("response_format", f.first("response_format").raw, o))
	for _, v := range []value{f.jsonSchema(), f.structuredOutput(), f.ollamaFormat()} {
		if Kind(v.raw) == JSONString { // vLLM also takes a schema's text
			v.raw = bytes.TrimSpace([]byte(*decode[string](f, v)))
		}
		if len(v.raw) > 0 && (o.Output == nil || string(o.Output) == grammar.AnyObject) {
			f.fail(checkSchema(v.name, v.raw))
			o.Output = v.raw
		}
	}
}

// jsonSchema reads llama.cpp's field. An empty schema allows any JSON, but front ends send it beside an empty grammar
// to say that there is none.
func (f *Fields) jsonSchema() value {
	v := f.first("json_schema")
	if _, beside := f.values["grammar"]; beside && isEmpty(v.raw) {
		return value{}
	}
	return v
}

// structuredOutput reads vLLM's field, of which one member says what form the answer has.
func (f *Fields) structuredOutput() value {
	v := f.first("structured_outputs")
	if v.raw == nil {
		return v
	}
	members := *decode[map[string]json.RawMessage](f, v)
	for _, name := range []string{"grammar", "regex", "choice", "structural_tag"} {
		if isFilled(members[name]) {
			f.fail(Unsupported(v.name+"."+name, useSchema))
		}
	}
	switch {
	case !isAbsent(members["json"]):
		return value{v.name + ".json", members["json"]}
	case isFilled(members["json_object"]):
		return value{v.name, json.RawMessage(grammar.AnyObject)}
	}
	return value{}
}

// ollamaFormat reads a field that is "json" or a schema. Other programs use its name for other things.
func (f *Fields) ollamaFormat() value {
	switch v := f.first("format"); {
	case string(v.raw) == `"json"`:
		return value{v.name, json.RawMessage(grammar.AnyObject)}
	case Kind(v.raw) == JSONObject && !isEmpty(v.raw):
		return v
	}
	return value{}
}
