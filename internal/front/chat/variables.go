package chat

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"

	"strata/internal/front/chat/template"
)

// The template variables that steer reasoning.
const (
	varThinking = "enable_thinking"
	varEffort   = "reasoning_effort"
)

// effortLevels are the clients' names for how long to think, shortest first.
var effortLevels = []string{"minimal", "low", "medium", "high", "xhigh", "max"}

// variables returns what transformers would pass to the template for a conversation, apart from its messages.
func (d *dialect) variables(c Conversation) (template.Vars, error) {
	vars := template.Vars{
		"bos_token": jinja.NewString(d.bos),
		"eos_token": jinja.NewString(d.eos),
		"documents": jinja.None(),
	}
	if err := d.setOptions(vars, c.Options); err != nil {
		return nil, err
	}
	vars["add_generation_prompt"] = jinja.NewBool(true)
	vars["tools"] = jinja.None()
	listed, _ := sortTools(c)
	var values []jinja.Value
	for i, tool := range listed {
		if tool.Name == "" {
			return nil, requestErrorf("tool %d has no name", i)
		}
		value, err := toolValue(tool)
		if err != nil {
			return nil, err
		}
		values = append(values, d.quoteAll(value))
	}
	if values != nil {
		vars["tools"] = jinja.NewList(values)
	}
	return vars, nil
}

func (d *dialect) setOptions(vars template.Vars, o Options) error {
	if o.Effort != "" {
		vars[varEffort] = jinja.NewString(o.Effort)
	}
	if o.Thinking != nil {
		vars[varThinking] = jinja.NewBool(*o.Thinking)
	}
	if len(o.TemplateArgs) > 0 {
		args, err := template.ParseJSON(string(o.TemplateArgs))
		switch {
		case err != nil || !args.IsDict() && !args.IsNone():
			return requestErrorf("chat_template_kwargs must be a JSON object")
		case args.IsDict():
			maps.Copy(vars, d.quoteAll(args).AsDict().Data)
		}
	}

	// Templates test this with "is true" and "is false", so any other value would turn thinking half on.
	if thinking := vars[varThinking]; thinking.IsNone() {
		delete(vars, varThinking)
	} else if !thinking.IsUndefined() && !thinking.IsBool() {
		return requestErrorf("%s must be true or false", varThinking)
	}
	effort := vars[varEffort]
	delete(vars, varEffort)
	if !effort.IsString() {
		return nil
	}
	name := strings.ToLower(effort.AsString())
	if level, ok := d.nearestEffort(name); ok {
		vars[varEffort] = jinja.NewString(level)
	} else if name == "none" && vars[varThinking].IsUndefined() {
		vars[varThinking] = jinja.NewBool(false)
	}
	return nil
}

// nearestEffort prefers the longer of two levels that are equally near. An unknown name has no level.
func (d *dialect) nearestEffort(name string) (string, bool) {
	asked := slices.Index(effortLevels, name)
	for distance := 0; asked >= 0 && distance < len(effortLevels); distance++ {
		for _, i := range []int{asked + distance, asked - distance} {
			if i >= 0 && i < len(effortLevels) && slices.Contains(d.efforts, effortLevels[i]) {
				return effortLevels[i], true
			}
		}
	}
	return "", false
}

// object makes a mapping of the pairs whose value is defined, in their order.
func object(pairs ...member) jinja.Value {
	v := jinja.NewDict()
	for _, pair := range pairs {
		if !pair.value.IsUndefined() {
			v.AsDict().Set(pair.key, pair.value)
		}
	}
	return v
}

type member struct {
	key   string
	value jinja.Value
}

// optional is undefined if text is empty: templates ask whether a field is there, not whether it says anything.
func optional(key, text string) member {
	if text == "" {
		return member{key, jinja.Undefined()}
	}
	return member{key, jinja.NewString(text)}
}

func messageValue(m Message) jinja.Value {
	v := object(
		optional("role", string(m.Role)), member{"content", jinja.NewString(m.Content)},
		optional("reasoning_content", m.Reasoning), optional("tool_call_id", m.ToolCallID), optional("name", m.Name),
	)
	var calls []jinja.Value
	for _, call := range m.ToolCalls {
		name := cmp.Or(call.Name, "unnamed")
		function := object(optional("name", name), member{"arguments", argumentsValue(call.Arguments)})
		value := object(optional("id", call.ID), optional("type", "function"), member{"function", function})
		calls = append(calls, value)
	}
	if calls != nil {
		v.AsDict().Set("tool_calls", jinja.NewList(calls))
	}
	return v
}

// argumentsValue returns the mapping that templates need. Text that is not one, such as a call that was cut off, is
// shown as a single argument, so that the model can see what went wrong.
func argumentsValue(text string) jinja.Value {
	v, err := template.ParseJSON(text)
	switch {
	case err == nil && v.IsDict():
		return v
	case strings.TrimSpace(text) == "" || v.IsNone() || text == "[]": // which is how PHP and Lua write an empty map
		return object()
	}
	return object(optional("arguments", text))
}

func toolValue(tool Tool) (jinja.Value, error) {
	var schema jinja.Value
	if len(tool.Parameters) > 0 && string(tool.Parameters) != "null" {
		var err error
		schema, err = template.ParseJSON(string(tool.Parameters))
		if err != nil || !schema.IsDict() {
			return jinja.None(), requestErrorf("the parameters of tool %.80q are not a JSON object", tool.Name)
		}
	}
	function := object(
		optional("name", tool.Name), optional("description", tool.Description), member{"parameters", schema},
	)
	return object(optional("type", "function"), member{"function", function}), nil
}
