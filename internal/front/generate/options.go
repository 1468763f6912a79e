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
	maxStopTokens  = 256
	maxBiasBytes   = 1 << 16 // of all the texts that have a bias
)

// Sampling overrides the model's recommended settings wherever it is not nil.
type Sampling struct {
	Temperature       *float32
	TopK              *int // 0 or -1 keeps every token
	TopP              *float32
	MinP              *float32
	PresencePenalty   *float32
	FrequencyPenalty  *float32
	RepetitionPenalty *float32
	Seed              *int64 // -1 is random, as is nil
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
	RepetitionWindow int // how many of the latest tokens the repetition penalty looks at; 0 is all
	LogitBias        []Bias
	BanEOS           bool // bias the model's stop tokens by Banned

	MaxTokens  *int // nil lets the answer fill the context
	Stop       []string
	StopTokens []int32 // besides the model's own
	IgnoreEOS  bool    // go on past the model's stop tokens
	Lines      LineLimits

	KeepStop      bool // the answer's text ends with the stop string or token that ended it
	ShowControl   bool // control tokens are part of the text
	HideReasoning bool

	// NoBOS is for whoever tokenises a plain prompt: it is to get no BOS token that it does not spell.
	NoBOS bool
	// TruncatePrompt, if above 0, is the tokens that the client wants a prompt cut to. A longer one is refused.
	TruncatePrompt int

	// Output is the JSON schema of the answer's text. If nil, the text is free.
	Output json.RawMessage
	// ThinkingBudget is the tokens after which the reasoning is closed. 0 is no limit.
	ThinkingBudget int

	Logprobs       bool
	TopLogprobs    int
	PromptLogprobs bool

	// Aside runs the decoding of the request's pictures.
	Aside Aside
}

func (o Options) check(vocab int) error {
	tooLong := func(stop string) bool { return len(stop) > maxStopBytes }
	if len(o.Stop) > maxStopStrings || slices.ContainsFunc(o.Stop, tooLong) {
		return invalid("stop", "may hold at most %d strings of at most %d bytes", maxStopStrings, maxStopBytes)
	}
	if len(o.StopTokens) > maxStopTokens {
		return invalid("stop_token_ids", "may hold at most %d tokens", maxStopTokens)
	}
	return cmp.Or(o.Check(), checkTokens("stop_token_ids", slices.Values(o.StopTokens), vocab))
}

// Bias is added to the logit of a token or, if there is a Text, of each token that spells it.
type Bias struct {
	Token  int32
	Text   string
	Amount float32
}

// Banned is the bias that rules a token out. It is finite, so that a mask can still leave only that token.
const Banned = -1e9

// sumBiases returns each token's bias, or nil if there is none.
func (m *Model) sumBiases(o Options) (map[int32]float32, error) {
	biases := slices.Clip(o.LogitBias)
	if o.BanEOS {
		for _, id := range m.Text.Tokenizer.StopTokens() {
			biases = append(biases, Bias{Token: id, Amount: Banned})
		}
	}
	if len(biases) == 0 {
		return nil, nil
	}
	sums := map[int32]float32{}
	textBytes := 0
	for _, b := range biases {
		textBytes += len(b.Text)
		if textBytes > maxBiasBytes {
			return nil, invalid("logit_bias", "may hold at most %d bytes of text", maxBiasBytes)
		}
		ids := []int32{b.Token}
		if b.Text != "" {
			ids = m.Text.Tokenizer.Encode(b.Text)
		}
		for _, id := range ids {
			sums[id] = min(max(sums[id]+b.Amount, -math.MaxFloat32), math.MaxFloat32)
		}
	}
	return sums, checkTokens("logit_bias", maps.Keys(sums), m.Engine.Vocab())
}

func checkTokens(field string, ids iter.Seq[int32], vocab int) error {
	for id := range ids {
		if id < 0 || int(id) >= vocab {
			return invalid(field, "holds the token id %d, but the model's ids run from 0 to %d", id, vocab-1)
		}
	}
	return nil
}
