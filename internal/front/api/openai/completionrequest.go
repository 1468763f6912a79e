package openai

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strings"

	"strata/internal/front/api"
	"strata/internal/front/generate"
	"strata/internal/text/tokenizer"
)

// defaultMaxTokens is OpenAI's for plain completions, where a base model might never stop.
const defaultMaxTokens = 16

type completionRequest struct {
	Options
	Prompt   json.RawMessage `json:"prompt"`
	Logprobs *int            `json:"logprobs"`
	Echo     bool            `json:"echo"`

	// Read only to be refused.
	Suffix string `json:"suffix"`
	BestOf int    `json:"best_of"`
}

// prompt is one of a request's prompts, in both forms.
type prompt struct {
	text     string
	tokens   []int32
	addedBOS bool // the first token stands for nothing in text
}

// jobs checks the request and translates it. Each prompt has n jobs in a row.
func (r *completionRequest) jobs(m *generate.Model) ([]prompt, []*generate.Job, error) {
	settings, err := r.settings()
	if err := cmp.Or(err, r.check()); err != nil {
		return nil, nil, err
	}
	settings.MaxTokens = cmp.Or(r.MaxTokens, new(defaultMaxTokens))
	if r.Logprobs != nil {
		settings.Logprobs = true
		settings.TopLogprobs = *r.Logprobs
		settings.PromptLogprobs = r.Echo
	}

	items, err := splitPrompts(r.Prompt)
	if err != nil {
		return nil, nil, err
	}
	if answers := len(items) * r.answers(); answers > maxAnswers {
		return nil, nil, api.Invalid("prompt", "asks for %d answers, but a request may have at most %d",
			answers, maxAnswers)
	}
	prompts := make([]prompt, len(items))
	var jobs []*generate.Job
	for i, item := range items {
		prompts[i], err = readPrompt(item, m.Text.Tokenizer)
		if err != nil {
			return nil, nil, err
		}
		job, err := m.Complete(prompts[i].tokens, settings)
		if err != nil {
			return nil, nil, err
		}
		jobs = append(jobs, job.Variants(r.answers())...)
	}
	return prompts, jobs, nil
}

func (r *completionRequest) check() error {
	switch {
	case r.Suffix != "":
		return api.Unsupported("suffix", "put the model's own fill-in-the-middle tokens in the prompt")
	case r.BestOf > r.answers():
		return api.Unsupported("best_of", "ask for n answers with logprobs, and choose among them")
	case r.Logprobs != nil:
		if err := checkTopLogprobs("logprobs", *r.Logprobs); err != nil {
			return err
		}
	}
	return api.CheckAtLeast("max_tokens", r.MaxTokens, 0)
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

func readPrompt(raw json.RawMessage, t *tokenizer.Tokenizer) (p prompt, err error) {
	switch api.Kind(raw) {
	case api.JSONString:
		err = api.Unmarshal("prompt", raw, &p.text)
		p.tokens = t.EncodePrompt(p.text)
		if bos, ok := t.BOS(); ok && len(p.tokens) > 0 && p.tokens[0] == bos {
			p.addedBOS = !strings.HasPrefix(p.text, t.Piece(bos))
		}
	case api.JSONArray:
		if bytes.Contains(raw, []byte("null")) { // it would be decoded as token 0
			return p, api.Invalid("prompt", "holds null where a token id is expected")
		}
		err = api.Unmarshal("prompt", raw, &p.tokens)
		p.text = strings.ToValidUTF8(t.Decode(p.tokens), "\uFFFD")
	default:
		err = api.Invalid("prompt", "must be a string, an array of token ids, or an array of either")
	}
	return p, err
}
