package openai

import (
	"cmp"
	"encoding/json"

	"strata/internal/front/api"
	"strata/internal/front/generate"
)

// Options are the fields that chat and plain completions share. The type is exported only because api.Unmarshal tells
// an embedded struct from a field by its capital letter.
type Options struct {
	TopLogprobs    api.Int         `json:"top_logprobs"`
	BestOf         api.Int         `json:"best_of"` // read only to be refused
	ReturnTokenIDs bool            `json:"return_token_ids"`
	Stream         bool            `json:"stream"`
	StreamOptions  json.RawMessage `json:"stream_options"`

	// Set by read.
	answers      int
	logprobs     bool
	includeUsage bool
}

// read checks and translates the options, with the fields that every route shares.
func (o *Options) read(f *api.Fields, route api.Route) (generate.Options, error) {
	var stream struct {
		IncludeUsage bool `json:"include_usage"`
	}
	streamErr := api.ReadOptional("stream_options", o.StreamOptions, &stream)
	o.includeUsage = stream.IncludeUsage

	settings, settingsErr := f.Settings(route)
	top, logprobsErr := f.Logprobs(route, o.TopLogprobs)
	if top != nil {
		o.logprobs = true
		settings.Logprobs = true
		settings.TopLogprobs = *top
	}
	var answersErr error
	o.answers, answersErr = f.Answers()
	if answersErr == nil && int(o.BestOf) > o.answers {
		answersErr = api.Unsupported("best_of", "ask for n answers with logprobs, and choose among them")
	}
	return settings, cmp.Or(streamErr, settingsErr, logprobsErr, answersErr)
}
