package responses

import (
	"encoding/json"
	"strings"

	"strata/internal/front/api"
	"strata/internal/front/chat"
	"strata/internal/text/grammar"
)

// customSchema lets the model call a custom tool, whose input is free text, as it calls any other.
const customSchema = `{"type":"object","properties":{"input":{"type":"string"}},` +
	`"required":["input"],"additionalProperties":false}`

type tool struct {
	Type        string            `json:"type"`
	Name        string            `json:"name"`
	Description string            `json:"description"`
	Parameters  json.RawMessage   `json:"parameters"`
	Tools       []json.RawMessage `json:"tools"` // of a namespace
	Format      struct {
		Definition string `json:"definition"`
	} `json:"format"` // of a custom tool

	namespace string
}

// fullName is what the model calls a tool.
func fullName(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return namespace + "." + name
}

// toolbox is a request's tools, with their namespaces flattened.
type toolbox struct {
	list   []chat.Tool
	byName map[string]tool // by full name
}

// read leaves out the tools that OpenAI's own servers run, such as web search.
func (b *toolbox) read(field string, tools []json.RawMessage, within *tool) error {
	return api.ReadEach(field, tools, func(field string, in tool) error {
		switch {
		case in.Type == "namespace" && len(in.Name) > grammar.MaxNameBytes: // each of its tools would have a copy
			return api.Invalid(field+".name", "is longer than the limit of %d bytes", grammar.MaxNameBytes)
		case in.Type == "namespace" && within == nil:
			return b.read(field+".tools", in.Tools, &in)
		case in.Type == "custom":
			in.Parameters = json.RawMessage(customSchema)
			in.Description = strings.TrimSpace(in.Description + "\n\n" + in.Format.Definition)
		case in.Type != "function" && in.Type != "":
			return nil
		}
		if in.Name == "" {
			return api.Invalid(field+".name", "is required")
		}
		if within != nil { // the namespace's description goes in front of its first tool's
			in.namespace = within.Name
			in.Description = strings.TrimSpace(within.Description + "\n\n" + in.Description)
			within.Description = ""
		}
		schema, err := api.ReadObject(field+".parameters", in.Parameters)
		name := fullName(in.namespace, in.Name)
		b.list = append(b.list, chat.Tool{Name: name, Description: in.Description, Parameters: schema})
		b.byName[name] = in
		return err
	})
}

// chosen returns the full name of the tool that tool_choice names, with or without its namespace.
func (b *toolbox) chosen(name string, choice json.RawMessage) string {
	var given struct{ Namespace string }
	_ = json.Unmarshal(choice, &given) // a string has none
	if _, ok := b.byName[name]; ok || given.Namespace != "" {
		return fullName(given.Namespace, name)
	}
	for _, t := range b.list {
		if b.byName[t.Name].Name == name {
			return t.Name
		}
	}
	return name
}
