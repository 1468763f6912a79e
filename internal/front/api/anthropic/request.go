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
	generate.Sampling
	api.Thinking
	System        json.RawMessage   `json:"system"`
	Messages      []json.RawMessage `json:"messages"`
	Tools         []json.RawMessage `json:"tools"`
	MaxTokens     *int              `json:"max_tokens"`
	StopSequences []string          `json:"stop_sequences"`
	Stream        bool              `json:"stream"`
	ToolChoice    struct {
		Type    string `json:"type"`
		Name    string `json:"name"`
		OneCall bool   `json:"disable_parallel_tool_use"`
	} `json:"tool_choice"`
	OutputConfig struct {
		Effort string     `json:"effort"`
		Format api.Format `json:"format"`
	} `json:"output_config"`
	OutputFormat api.Format `json:"output_format"` // the older place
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

func read(x *api.Exchange) (*query, *generate.Model, error) {
	var r request
	if err := x.Decode(&r); err != nil {
		return nil, nil, err
	}
	choice, known := choices[r.ToolChoice.Type]
	if !known {
		return nil, nil, api.Invalid("tool_choice.type", "must be auto, any, tool or none, not %.40q",
			r.ToolChoice.Type)
	}
	q := &query{
		use: generate.ToolUse{
			Choice: choice, Name: r.ToolChoice.Name, OneCall: r.ToolChoice.OneCall, IDPrefix: "toolu_",
		},
		settings: generate.Options{Sampling: r.Sampling, MaxTokens: r.MaxTokens, Stop: r.StopSequences},
		streamed: r.Stream,
	}
	if err := api.CheckAtLeast("max_tokens", r.MaxTokens, 0); err != nil {
		return nil, nil, err
	}
	if err := cmp.Or(q.readOptions(&r), q.readTools(r.Tools), q.readHistory(&r)); err != nil {
		return nil, nil, err
	}
	m, err := x.Model()
	return q, m, err
}

func (q *query) readOptions(r *request) (err error) {
	if err := r.Apply(&q.Options, &q.settings); err != nil {
		return err
	}
	// In this API, thinking has to be asked for.
	if q.Thinking == nil && q.Effort == "" && q.settings.ThinkingBudget == 0 {
		q.Thinking = new(false)
	}
	q.Effort = cmp.Or(r.OutputConfig.Effort, q.Effort)
	q.Continue = true
	if r.OutputFormat.Type != "" {
		q.settings.Output, err = r.OutputFormat.Output("output_format")
	} else {
		q.settings.Output, err = r.OutputConfig.Format.Output("output_config.format")
	}
	return err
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
	}
	q.Tools = append(q.Tools, chat.Tool{
		Name: in.Name, Description: in.Description, Parameters: schema, Deferred: in.Deferred,
	})
	return nil
}
