package anthropic

import (
	"cmp"
	"encoding/json"
	"strings"

	"strata/internal/front/api"
	"strata/internal/front/chat"
	"strata/internal/front/generate"
	"strata/internal/text/grammar"
)

type request struct {
	System       json.RawMessage   `json:"system"`
	Messages     []json.RawMessage `json:"messages"`
	Tools        []json.RawMessage `json:"tools"`
	Stream       bool              `json:"stream"`
	ToolChoice   json.RawMessage   `json:"tool_choice"`
	OutputConfig json.RawMessage   `json:"output_config"`
	OutputFormat json.RawMessage   `json:"output_format"` // the older place of output_config.format
}

type tool struct {
	Type        string          `json:"type"`
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Schema      json.RawMessage `json:"input_schema"`
	Deferred    bool            `json:"defer_loading"`
}

// query is a request in the server's terms.
type query struct {
	chat.Conversation
	use      generate.ToolUse
	settings generate.Options
	streamed bool
}

var choices = map[string]grammar.Choice{
	"":     grammar.ChoiceAuto,
	"auto": grammar.ChoiceAuto,
	"any":  grammar.ChoiceRequired,
	"tool": grammar.ChoiceNamed,
	"none": grammar.ChoiceNone,
}

func read(x *api.Exchange) (*query, error) {
	var r request
	if err := x.Decode(&r); err != nil {
		return nil, err
	}
	q := &query{streamed: r.Stream}
	err := cmp.Or(q.readToolChoice(r.ToolChoice), q.readOptions(&r, x.Fields), q.readTools(r.Tools), q.readHistory(&r))
	if err != nil {
		return nil, err
	}
	q.settings.Aside = x.Aside
	return q, nil
}

func (q *query) readToolChoice(raw json.RawMessage) error {
	var in struct {
		Type    string `json:"type"`
		Name    string `json:"name"`
		OneCall bool   `json:"disable_parallel_tool_use"`
	}
	if err := api.ReadOptional("tool_choice", raw, &in); err != nil {
		return err
	}
	choice, known := choices[in.Type]
	if !known {
		return api.Invalid("tool_choice.type", "must be auto, any, tool or none, not %.40q", in.Type)
	}
	q.use = generate.ToolUse{Choice: choice, Name: in.Name, OneCall: in.OneCall, IDPrefix: "toolu_"}
	return nil
}

func (q *query) readOptions(r *request, f *api.Fields) (err error) {
	var config struct {
		Effort string          `json:"effort"`
		Format json.RawMessage `json:"format"`
	}
	q.Continue = chat.ContinueIfAble
	q.settings, err = f.Settings(api.Route{Limit: "max_tokens"})
	err = cmp.Or(err, f.Steer(&q.Options, &q.settings), api.ReadOptional("output_config", r.OutputConfig, &config))
	if err != nil {
		return err
	}
	// In this API, thinking has to be asked for.
	if q.Thinking == nil && q.Effort == "" && q.settings.ThinkingBudget == 0 {
		q.Thinking = new(false)
	}
	q.Effort = cmp.Or(config.Effort, q.Effort)
	return cmp.Or(
		api.ReadFormat("output_config.format", config.Format, &q.settings),
		api.ReadFormat("output_format", r.OutputFormat, &q.settings),
	)
}

func (q *query) readTools(tools []json.RawMessage) error {
	serverSearches := false
	err := api.ReadEach("tools", tools, func(field string, in tool) error {
		serverSearches = serverSearches || strings.HasPrefix(in.Type, "tool_search_tool")
		return q.addTool(field, in)
	})
	// A client that counts on the server's tool search never loads a deferred tool. We do not search, so all are shown.
	for i := range q.Tools {
		q.Tools[i].Deferred = q.Tools[i].Deferred && !serverSearches
	}
	return err
}

// addTool leaves out the tools that Anthropic's own servers run or define, such as web search.
func (q *query) addTool(field string, in tool) error {
	schema, err := api.ReadObject(field+".input_schema", in.Schema)
	switch {
	case err != nil || schema == nil && in.Type != "" && in.Type != "custom":
		return err
	case in.Name == "":
		return api.Invalid(field+".name", "is required")
	case len(q.Tools) == grammar.MaxTools: // a history's blocks search the list
		return api.Invalid("tools", "are too many; the limit is %d", grammar.MaxTools)
	}
	q.Tools = append(q.Tools, chat.Tool{
		Name: in.Name, Description: in.Description, Parameters: schema, Deferred: in.Deferred,
	})
	return nil
}
