package openai

import (
	"encoding/json"
	"strconv"

	"strata/internal/front/api"
	"strata/internal/front/generate"
)

// maxAnswers bounds n, and n times the number of prompts.
const maxAnswers = 512

// Options are the fields that chat and plain completions share. The type is exported only because api.Unmarshal tells
// an embedded struct from a field by its capital letter.
type Options struct {
	generate.Sampling
	MaxTokens      *int               `json:"max_tokens"`
	N              *int               `json:"n"`
	Stop           json.RawMessage    `json:"stop"`
	LogitBias      map[string]float32 `json:"logit_bias"`
	IgnoreEOS      bool               `json:"ignore_eos"`
	ReturnTokenIDs bool               `json:"return_token_ids"`
	ResponseFormat api.Format         `json:"response_format"`
	Stream         bool               `json:"stream"`
	StreamOptions  struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
}

func (o *Options) answers() int {
	if o.N == nil {
		return 1
	}
	return *o.N
}

func (o *Options) settings() (generate.Options, error) {
	s := generate.Options{Sampling: o.Sampling, MaxTokens: o.MaxTokens, IgnoreEOS: o.IgnoreEOS}
	if n := o.answers(); n < 1 || n > maxAnswers {
		return s, api.Invalid("n", "must be from 1 to %d, not %d", maxAnswers, n)
	}
	var err error
	s.Output, err = o.ResponseFormat.Output("response_format")
	if err != nil {
		return s, err
	}
	if len(o.LogitBias) > 0 {
		s.LogitBias = make(map[int32]float32, len(o.LogitBias))
	}
	for key, bias := range o.LogitBias {
		id, err := strconv.ParseInt(key, 10, 32)
		if err != nil {
			return s, api.Invalid("logit_bias", "has the key %.40q, which is not a token id", key)
		}
		s.LogitBias[int32(id)] = bias
	}
	switch api.Kind(o.Stop) {
	case api.JSONNull:
	case api.JSONString:
		s.Stop = []string{""}
		err = api.Unmarshal("stop", o.Stop, &s.Stop[0])
	default:
		err = api.Unmarshal("stop", o.Stop, &s.Stop)
	}
	return s, err
}

func checkTopLogprobs(field string, n int) error {
	if n < 0 || n > generate.MaxTopLogprobs {
		return api.Invalid(field, "must be from 0 to %d, not %d", generate.MaxTopLogprobs, n)
	}
	return nil
}
