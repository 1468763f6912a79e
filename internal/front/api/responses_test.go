package api_test

import (
	"fmt"
	"strings"
	"testing"

	"strata/internal/contract"
	"strata/internal/front/api/apitest"
)

// requiredOfAResponse has the fields that version 2026-04-24 of the Open Responses specification requires, by type.
var requiredOfAResponse = map[string]string{
	`"string"`:            "id object status model truncation service_tier",
	`"integer"`:           "created_at top_logprobs",
	`"number"`:            "temperature top_p presence_penalty frequency_penalty",
	`"boolean"`:           "parallel_tool_calls store background",
	`"array"`:             "output tools",
	`"object"`:            "text metadata",
	`["string","object"]`: "tool_choice",
	`["string","null"]`:   "previous_response_id instructions safety_identifier prompt_cache_key",
	`["integer","null"]`:  "completed_at max_output_tokens max_tool_calls",
	`["object","null"]`:   "incomplete_details error reasoning usage",
}

func TestEveryResponseHasTheRequiredFields(t *testing.T) {
	var required, properties []string
	for kind, names := range requiredOfAResponse {
		for name := range strings.FieldsSeq(names) {
			required = append(required, name)
			properties = append(properties, fmt.Sprintf(`%q:{"type":%s}`, name, kind))
		}
	}
	schema := fmt.Sprintf(`{"required":%s,"properties":{%s}}`, encode(required), strings.Join(properties, ","))

	c := scripted(t, responsesWire, apitest.Script{Text: fullAnswer})
	conforms(t, schema, c.send(question{tools: editTools}, false).Body())
	events := c.send(question{limit: 1}, true).Events()
	c.engine.Follow(apitest.Script{Err: contract.ErrUnavailable})
	for _, e := range []apitest.Event{events[0], last(events), last(c.send(question{}, true).Events())} {
		conforms(t, schema, encode(apitest.Decode[object](t, e.Data)["response"]))
	}
}

func TestAResponseSaysHowItWasMade(t *testing.T) {
	c := scripted(t, responsesWire, apitest.Script{Unruly: true})
	// Qwen recommends this sampling for answers with reasoning.
	body := c.post(`"max_output_tokens":-1,"metadata":[],"tools":[{"name":"f"},{"type":"web_search"}]`).Body()
	apitest.MatchJSON(t, body, `{"temperature":1,"top_p":0.95,"presence_penalty":0,"max_output_tokens":null,
		"metadata":{},"text":{"format":{"type":"text"}},"reasoning":{"effort":null,"summary":null},"tools":[
		{"type":"function","name":"f","description":null,"parameters":null,"strict":false},{"type":"web_search"}]}`)
	if r := (node{apitest.Decode[any](t, body)}); r.number("completed_at") < r.number("created_at") {
		t.Errorf("got %s", body)
	}

	const given = `"temperature":0.5,"top_p":0.25,"presence_penalty":1,"frequency_penalty":-1,"max_output_tokens":9,
		"prompt_cache_key":"k","safety_identifier":"s","metadata":{"a":"b"},"reasoning":{"effort":"low"},
		"tools":[{"type":"function","name":"f","description":"d","parameters":{},"strict":true}],
		"tool_choice":{"type":"function","name":"f"},
		"text":{"format":{"type":"json_schema","name":"n","schema":{"type":"object"},"strict":true}}`
	apitest.MatchJSON(t, c.post(given).Body(), "{"+given+"}")
	const jsonMode = `"text":{"format":{"type":"json_object"}}`
	apitest.MatchJSON(t, c.post(jsonMode).Body(), "{"+jsonMode+"}")
}

func TestResponsesCountsInputTokens(t *testing.T) {
	c := scripted(t, responsesWire, apitest.Script{Unruly: true})
	const fields = `"instructions":"S","tools":[{"type":"function","name":"f"}]`
	tokens := len(c.asked(fields).Prompt)
	apitest.MatchJSON(t, c.Do("POST /v1/responses/input_tokens", `{"input":"Hi",`+fields+`}`).Body(),
		fmt.Sprintf(`{"object":"response.input_tokens","input_tokens":%d}`, tokens))
}
