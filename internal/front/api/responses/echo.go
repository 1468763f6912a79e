package responses

import (
	"cmp"
	"encoding/json"
	"slices"

	"strata/internal/front/api"
	"strata/internal/text/grammar"
	"strata/internal/text/sample"
)

// efforts are the levels that a response may name.
var efforts = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}

// echo returns the fields of a response that say how it was made. The Open Responses schema requires them all. Where we
// ignore what the request asks for, they say what was done instead.
func (q *query) echo(sampling sample.Params) api.Object {
	if q.settings.TopP == nil && sampling.TopP == 0 { // the sampler's way to say that there is no limit
		sampling.TopP = 1
	}
	reasoning := api.Object{"effort": nil, "summary": nil}
	if slices.Contains(efforts, q.conversation.Effort) {
		reasoning["effort"] = q.conversation.Effort
	}
	tools := make([]members, len(q.Tools))
	for i, tool := range q.Tools {
		tools[i] = echoTool(tool)
	}
	return api.Object{
		"instructions":      q.Instructions,
		"metadata":          orDefault(q.Metadata, `{}`),
		"prompt_cache_key":  q.PromptCacheKey,
		"safety_identifier": ifKind(q.SafetyIdentifier, api.JSONString),

		"max_output_tokens": q.settings.MaxTokens,
		"temperature":       sampling.Temperature,
		"top_p":             sampling.TopP,
		"presence_penalty":  sampling.PresencePenalty,
		"frequency_penalty": sampling.FrequencyPenalty,
		"reasoning":         reasoning,
		"text":              api.Object{"format": q.echoFormat()},

		"tools":               tools,
		"tool_choice":         q.echoToolChoice(),
		"parallel_tool_calls": *cmp.Or(q.ParallelToolCalls, new(true)),

		"store": false, "background": false, "previous_response_id": nil, "truncation": "disabled",
		"top_logprobs": 0, "max_tool_calls": nil, "service_tier": "default",
	}
}

// members is an object whose values stay as the client wrote them.
type members map[string]json.RawMessage

// membersOf returns an empty object for any other value.
func membersOf(raw json.RawMessage) members {
	m := members{}
	if api.Kind(raw) == api.JSONObject {
		_ = json.Unmarshal(raw, &m) // the body that it is part of was valid
	}
	return m
}

// orDefault replaces a value that is absent or, as an empty map may be, a list.
func orDefault(raw json.RawMessage, fallback string) json.RawMessage {
	if kind := api.Kind(raw); kind == api.JSONNull || kind == api.JSONArray {
		return json.RawMessage(fallback)
	}
	return raw
}

// ifKind replaces a value of any other kind by null.
func ifKind(raw json.RawMessage, kind byte) json.RawMessage {
	if api.Kind(raw) != kind {
		return nil
	}
	return raw
}

func echoTool(raw json.RawMessage) members {
	tool := membersOf(raw)
	tool["type"] = orDefault(tool["type"], `"function"`)
	if string(tool["type"]) == `"function"` {
		tool["description"] = ifKind(tool["description"], api.JSONString)
		tool["parameters"] = ifKind(tool["parameters"], api.JSONObject)
		tool["strict"] = orDefault(tool["strict"], `false`)
	}
	return tool
}

// echoToolChoice adds this API's members to a choice in the form of Chat Completions.
func (q *query) echoToolChoice() any {
	if api.Kind(q.ToolChoice) != api.JSONObject {
		return orDefault(q.ToolChoice, `"auto"`)
	}
	choice := membersOf(q.ToolChoice)
	choice["type"] = orDefault(choice["type"], `"function"`)
	choice["name"] = orDefault(membersOf(choice["function"])["name"], string(choice["name"]))
	return choice
}

func (q *query) echoFormat() api.Object {
	switch output := string(q.settings.Output); {
	case output == "":
		return api.Object{"type": "text"}
	case output == grammar.AnyObject && string(membersOf(q.format)["type"]) != `"json_schema"`:
		return api.Object{"type": "json_object"}
	}
	given := membersOf(q.format)
	return api.Object{
		"type": "json_schema", "schema": q.settings.Output, "name": orDefault(given["name"], `"response"`),
		"description": ifKind(given["description"], api.JSONString), "strict": orDefault(given["strict"], `false`),
	}
}
