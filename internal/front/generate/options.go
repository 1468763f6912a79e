package generate

import (
	"cmp"
	"encoding/json"
	"iter"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"strata/internal/text/sample"
)

// Limits on a request, far above what clients send.
const (
	MaxTopLogprobs = 20
	maxStopStrings = 64
	maxStopBytes   = 1024
)

// Sampling overrides the model's recommended settings wherever it is not nil. Every protocol spells
// these fields alike.
type Sampling struct {
	Temperature       *float32 `json:"temperature"`
	TopK              *int     `json:"top_k"` // 0 or -1 keeps every token
	TopP              *float32 `json:"top_p"`
	MinP              *float32 `json:"min_p"`
	PresencePenalty   *float32 `json:"presence_penalty"`
	FrequencyPenalty  *float32 `json:"frequency_penalty"`
	RepetitionPenalty *float32 `json:"repetition_penalty"`
	Seed              *int64   `json:"seed"` // -1 is random, as is nil
}

// Check reports a value that is out of range.
func (s Sampling) Check() error {
	var err error
	check := func(field string, v *float32, low, high float32, want string) {
		if err == nil && v != nil && !(low <= *v && *v <= high) { // so that NaN fails too
			err = invalid(field, "must be %s, not %v", want, *v)
		}
	}
	check("temperature", s.Temperature, 0, math.MaxFloat32, "0 or more")
	check("top_p", s.TopP, 0, 1, "from 0 to 1")
	check("min_p", s.MinP, 0, 1, "from 0 to 1")
	check("presence_penalty", s.PresencePenalty, -2, 2, "from -2 to 2")
	check("frequency_penalty", s.FrequencyPenalty, -2, 2, "from -2 to 2")
	check("repetition_penalty", s.RepetitionPenalty, math.SmallestNonzeroFloat32, math.MaxFloat32, "more than 0")
	if s.TopK != nil && *s.TopK < -1 {
		return invalid("top_k", "must be -1 or more, not %d", *s.TopK)
	}
	return err
}

// over returns p with the settings that s gives in place of its own.
func (s Sampling) over(p sample.Params) sample.Params {
	override(&p.Temperature, s.Temperature)
	override(&p.TopK, s.TopK)
	override(&p.TopP, s.TopP)
	override(&p.MinP, s.MinP)
	override(&p.PresencePenalty, s.PresencePenalty)
	override(&p.FrequencyPenalty, s.FrequencyPenalty)
	override(&p.RepetitionPenalty, s.RepetitionPenalty)
	p.TopK = max(p.TopK, 0)
	if s.TopP != nil && *s.TopP == 0 {
		p.TopK = 1 // the client means the smallest nucleus, but to the sampler a TopP of 0 means no limit
	}
	p.Seed = rand.Uint64()
	if s.Seed != nil && *s.Seed != -1 {
		p.Seed = uint64(*s.Seed)
	}
	return p
}

func override[T any](value, with *T) {
	if with != nil {
		*value = *with
	}
}

// Options are what a request says about its answer. The zero value leaves everything to the model.
type Options struct {
	Sampling
	LogitBias map[int32]float32
	MaxTokens *int // nil lets the answer fill the context
	Stop      []string
	IgnoreEOS bool // go on past the tokens that would end the answer

	// Output is the JSON schema of the answer's text. If nil, the text is free.
	Output json.RawMessage
	// ThinkingBudget is the tokens after which the reasoning is closed. 0 is no limit.
	ThinkingBudget int

	Logprobs       bool
	TopLogprobs    int
	PromptLogprobs bool
}

func (o Options) check(vocab int) error {
	tooLong := func(stop string) bool { return len(stop) > maxStopBytes }
	if len(o.Stop) > maxStopStrings || slices.ContainsFunc(o.Stop, tooLong) {
		return invalid("stop", "may hold at most %d strings of at most %d bytes", maxStopStrings, maxStopBytes)
	}
	return cmp.Or(o.Check(), checkTokens("logit_bias", maps.Keys(o.LogitBias), vocab))
}

func checkTokens(field string, ids iter.Seq[int32], vocab int) error {
	for id := range ids {
		if id < 0 || int(id) >= vocab {
			return invalid(field, "holds the token id %d, but the model's ids run from 0 to %d", id, vocab-1)
		}
	}
	return nil
}
