package openai

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"strings"

	"strata/internal/front/api"
	"strata/internal/front/chat"
	"strata/internal/front/generate"
)

// completionRoute has OpenAI's default limit for plain completions, where a base model might never stop.
var completionRoute = api.Route{Limit: "max_tokens", DefaultLimit: new(16), CountsLogprobs: true}

type completionRequest struct {
	Options
	Prompt json.RawMessage `json:"prompt"`
	Suffix string          `json:"suffix"`
	Echo   bool            `json:"echo"`
}

// prompt is one of a request's prompts, in both forms.
type prompt struct {
	text     string
	tokens   []int32
	addedBOS bool // the first token stands for nothing in text
}

// jobs checks the request and translates it. Each prompt has n jobs in a row.
func (r *completionRequest) jobs(
	ctx context.Context, m *generate.Model, f *api.Fields,
) ([]prompt, []*generate.Job, error) {
	settings, err := r.read(f, completionRoute)
	if err != nil {
		return nil, nil, err
	}
	settings.PromptLogprobs = r.logprobs && r.Echo

	items, err := splitPrompts(r.Prompt)
	if err != nil {
		return nil, nil, err
	}
	if answers := len(items) * r.answers; answers > api.MaxAnswers {
		return nil, nil, api.Invalid("prompt", "asks for %d answers, but a request may have at most %d",
			answers, api.MaxAnswers)
	}
	if len(items)*len(r.Suffix) > api.MaxBodyBytes {
		return nil, nil, api.Invalid("suffix", "adds more than %d MiB to the prompts together", api.MaxBodyBytes>>20)
	}
	prompts := make([]prompt, len(items))
	var jobs []*generate.Job
	for i, item := range items {
		var job *generate.Job
		prompts[i], job, err = r.job(m, item, settings)
		if err := cmp.Or(err, context.Cause(ctx)); err != nil {
			return nil, nil, err
		}
		jobs = append(jobs, job.Variants(r.answers)...)
	}
	return prompts, jobs, nil
}

// job returns the first job of one prompt.
func (r *completionRequest) job(
	m *generate.Model, raw json.RawMessage, settings generate.Options,
) (p prompt, job *generate.Job, err error) {
	if r.Suffix == "" {
		if p, err = readPrompt(raw, m, settings.NoBOS); err == nil {
			job, err = m.Complete(p.tokens, settings)
		}
		return p, job, err
	}
	if r.Echo || api.Kind(raw) != api.JSONString {
		return p, nil, api.Unsupported("suffix", "it needs a prompt that is a string, and no echo")
	}
	if err := api.Unmarshal("prompt", raw, &p.text); err != nil {
		return p, nil, err
	}
	if job, err = m.Infill("suffix", chat.Gap{Prefix: p.text, Suffix: r.Suffix}, settings); err == nil {
		p.tokens = job.Prompt()
	}
	return p, job, err
}

// splitPrompts tells one prompt from a list of them.
func splitPrompts(raw json.RawMessage) ([]json.RawMessage, error) {
	if api.Kind(raw) == api.JSONArray {
		first := api.Kind(bytes.TrimSpace(raw[1:]))
		if first == api.JSONString || first == api.JSONArray {
			var items []json.RawMessage
			err := api.Unmarshal("prompt", raw, &items)
			return items, err
		}
	}
	return []json.RawMessage{raw}, nil
}

func readPrompt(raw json.RawMessage, m *generate.Model, noBOS bool) (p prompt, err error) {
	t := m.Text.Tokenizer
	switch api.Kind(raw) {
	case api.JSONString:
		if err := api.Unmarshal("prompt", raw, &p.text); err != nil {
			return p, err
		}
		p.tokens, err = m.Encode("prompt", p.text)
		if bos, ok := t.BOS(); ok && len(p.tokens) > 0 && p.tokens[0] == bos {
			p.addedBOS = !strings.HasPrefix(p.text, t.Piece(bos))
		}
		if p.addedBOS && noBOS {
			p.tokens = p.tokens[1:]
			p.addedBOS = false
		}
	case api.JSONArray:
		p.tokens, err = api.ReadTokens("prompt", raw)
		if len(p.tokens) <= m.Engine.Context() { // otherwise it is about to be refused
			p.text = strings.ToValidUTF8(t.Decode(p.tokens), "\uFFFD")
		}
	default:
		err = api.Invalid("prompt", "must be a string, an array of token ids, or an array of either")
	}
	return p, err
}
