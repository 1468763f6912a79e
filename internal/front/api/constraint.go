package api

import (
	"cmp"
	"encoding/json"
	"slices"

	"strata/internal/front/chat"
	"strata/internal/text/grammar"
)

// ToolUse steers an answer's calls. The zero value leaves them to the model.
type ToolUse struct {
	Choice   grammar.Choice
	Name     string // the tool of grammar.ChoiceNamed
	OneCall  bool   // end the answer after its first call
	IDPrefix string // begins the id of each call
}

// ReadToolUse reads tool_choice and parallel_tool_calls, in the form of either of OpenAI's APIs.
func ReadToolUse(choice json.RawMessage, parallel *bool) (ToolUse, error) {
	const field = "tool_choice"
	use := ToolUse{OneCall: parallel != nil && !*parallel, IDPrefix: "call_"}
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

func (u ToolUse) steer(c *chat.Conversation) {
	c.NoToolCalls = u.Choice == grammar.ChoiceNone
	c.MustCall = u.Choice == grammar.ChoiceRequired || u.Choice == grammar.ChoiceNamed
	c.OneCall = u.OneCall || u.Choice == grammar.ChoiceNamed
	if i := slices.IndexFunc(c.Tools, func(t chat.Tool) bool { return t.Name == u.Name }); i >= 0 {
		c.Tools = slices.Clone(c.Tools)
		c.Tools[i].Deferred = false
	}
}

// Format is the form that an answer's text must have. The three APIs spell it nearly alike.
type Format struct {
	Type   string          `json:"type"`
	Schema json.RawMessage `json:"schema"`
	Nested struct {
		Schema json.RawMessage `json:"schema"`
	} `json:"json_schema"` // where Chat Completions has it
}

// Output returns the format as Settings.Output.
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

var formats = map[chat.CallForm]grammar.Format{chat.CallXML: grammar.FormatXML, chat.CallJSON: grammar.FormatJSON, chat.CallBare: grammar.FormatBare}

// constrain returns what the answer to a prompt must look like, or nil if it is free.
func constrain(p *chat.Prompt, use ToolUse, s Settings, maxTokens int) (*grammar.Spec, error) {
	spec := &grammar.Spec{
		Tools: grammarTools(p.Tools), Format: formats[p.CallForm], Choice: use.Choice, Name: use.Name, SingleCall: use.OneCall,
		Output: s.Output,
	}
	if p.InReasoning || p.MayReason {
		spec.Reasoning = grammar.Reasoning{Start: grammar.ReasoningOptional, Budget: fitBudget(s.ThinkingBudget, maxTokens)}
	}
	if p.InReasoning {
		spec.Reasoning.Start = grammar.ReasoningOpen
	}
	if err := spec.Check(); err != nil { // the tools and the output have been checked, each by itself
		return nil, refusal("tool_choice", err)
	}
	if len(spec.Tools) == 0 && spec.Output == nil && spec.Reasoning.Budget == 0 {
		return nil, nil
	}
	return spec, nil
}

// fitBudget lowers a thinking budget that would leave the answer no room to three quarters of the token limit.
func fitBudget(budget, maxTokens int) int {
	const closing = 8 // tokens that closing the reasoning may take
	if budget == 0 || budget < maxTokens-closing {
		return budget
	}
	return max(min(maxTokens*3/4, maxTokens-closing), 1)
}

func grammarTools(tools []chat.Tool) (out []grammar.Tool) {
	for _, tool := range tools {
		out = append(out, grammar.Tool{Name: tool.Name, Schema: tool.Parameters})
	}
	return out
}
