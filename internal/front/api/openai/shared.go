package openai

import (
	"cmp"
	"encoding/json"
	"strings"

	"strata/internal/front/api"
	"strata/internal/front/chat"
	"strata/internal/front/generate"
	"strata/internal/text/grammar"
)

// This file reads the fields that Chat Completions and Responses spell nearly alike. Each reader takes both forms.

var toolChoices = map[string]grammar.Choice{
	"auto": grammar.ChoiceAuto, "none": grammar.ChoiceNone, "required": grammar.ChoiceRequired,
}

// ReadToolUse reads tool_choice and parallel_tool_calls.
func ReadToolUse(choice json.RawMessage, parallel *bool) (generate.ToolUse, error) {
	const field = "tool_choice"
	use := generate.ToolUse{OneCall: parallel != nil && !*parallel, IDPrefix: "call_"}
	if api.Kind(choice) == api.JSONObject {
		var named struct {
			Name     string `json:"name"`
			Function struct {
				Name string `json:"name"`
			} `json:"function"`
		}
		if err := api.Unmarshal(field, choice, &named); err != nil {
			return use, err
		}
		use.Choice = grammar.ChoiceNamed
		use.Name = cmp.Or(named.Function.Name, named.Name)
		if use.Name == "" {
			return use, api.Unsupported(field, "as an object it must name one function")
		}
		return use, nil
	}
	mode := "auto"
	if err := api.ReadOptional(field, choice, &mode); err != nil {
		return use, err
	}
	var known bool
	use.Choice, known = toolChoices[mode]
	if !known {
		return use, api.Invalid(field, "must be auto, none, required or a function, not %.40q", mode)
	}
	return use, nil
}

// part is a piece of a message's content.
type part struct {
	Type    string  `json:"type"`
	Text    *string `json:"text"`
	Refusal *string `json:"refusal"`
	api.PictureFields
}

// ReadParts reads a message's content. A part that is no picture is read for its text, whatever its type. For one that
// has none, such as a sound, the model gets a note that it was left out.
func ReadParts(field string, raw json.RawMessage) (parts []chat.Part, err error) {
	asPart := func(text string) part { return part{Text: &text} }
	err = api.ReadContent(field, raw, asPart, func(field string, in part) error {
		picture, isPicture := in.Picture(in.Type)
		switch text := cmp.Or(in.Text, in.Refusal); {
		case isPicture:
			parts = append(parts, picture)
		case text != nil:
			parts = append(parts, chat.Part{Text: *text})
		case in.Type == "":
			return api.Invalid(field+".type", "is required")
		case in.Type == "text":
			return api.Invalid(field+".text", "is required")
		default:
			media := strings.TrimSuffix(strings.TrimPrefix(in.Type, "input_"), "_url")
			parts = append(parts, chat.Part{Media: media})
		}
		return nil
	})
	return parts, err
}
