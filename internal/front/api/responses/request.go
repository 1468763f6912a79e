package responses

import (
	"cmp"
	"encoding/json"

	"strata/internal/front/api"
	"strata/internal/front/api/openai"
	"strata/internal/front/chat"
	"strata/internal/front/generate"
)

type request struct {
	Instructions      *string           `json:"instructions"`
	Input             json.RawMessage   `json:"input"`
	Tools             []json.RawMessage `json:"tools"`
	ToolChoice        json.RawMessage   `json:"tool_choice"`
	ParallelToolCalls *bool             `json:"parallel_tool_calls"`
	Text              json.RawMessage   `json:"text"`
	Stream            bool              `json:"stream"`
	Include           []string          `json:"include"`
	Metadata          json.RawMessage   `json:"metadata"`
	PromptCacheKey    *string           `json:"prompt_cache_key"`
	SafetyIdentifier  json.RawMessage   `json:"safety_identifier"`

	// Read only to be refused.
	PreviousResponseID string          `json:"previous_response_id"`
	Conversation       json.RawMessage `json:"conversation"`
	Prompt             json.RawMessage `json:"prompt"`
	Background         bool            `json:"background"`
}

const storesNothing = "the server stores no responses; send the whole history as input"

func (r *request) check() error {
	switch {
	case r.PreviousResponseID != "":
		return api.Unsupported("previous_response_id", storesNothing)
	case api.Kind(r.Conversation) != api.JSONNull:
		return api.Unsupported("conversation", storesNothing)
	case api.Kind(r.Prompt) == api.JSONObject:
		return api.Unsupported("prompt", "the server stores no prompts; use instructions")
	case r.Background:
		return api.Unsupported("background", "the server stores no responses; use stream")
	}
	return nil
}

// query is a request, and what it comes to in the server's terms.
type query struct {
	request
	conversation chat.Conversation
	toolbox      toolbox
	use          generate.ToolUse
	settings     generate.Options
	format       json.RawMessage // text.format
}

func read(x *api.Exchange) (*query, error) {
	q := &query{toolbox: toolbox{byName: map[string]tool{}}}
	if err := x.Decode(&q.request); err != nil {
		return nil, err
	}
	var historyErr, useErr error
	q.conversation.Messages, historyErr = readHistory(&q.request)
	q.use, useErr = openai.ReadToolUse(q.ToolChoice, q.ParallelToolCalls)
	toolsErr := q.toolbox.read("tools", q.Tools, nil)
	if err := cmp.Or(q.check(), historyErr, toolsErr, useErr, q.readOptions(x.Fields)); err != nil {
		return nil, err
	}
	q.conversation.Tools = q.toolbox.list
	q.use.Name = q.toolbox.chosen(q.use.Name, q.ToolChoice)
	q.settings.Aside = x.Aside
	return q, nil
}

func (q *query) readOptions(f *api.Fields) (err error) {
	var text struct {
		Format json.RawMessage `json:"format"`
	}
	q.settings, err = f.Settings(api.Route{Limit: "max_output_tokens", LeastLimit: 1})
	err = cmp.Or(err, f.Steer(&q.conversation.Options, &q.settings), api.ReadOptional("text", q.Text, &text))
	q.format = text.Format
	return cmp.Or(err, api.ReadFormat("text.format", q.format, &q.settings))
}
