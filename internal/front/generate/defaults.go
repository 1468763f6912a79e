package generate

import (
	"cmp"

	"strata/internal/front/chat"
)

// Defaults are a server's choices for whatever a request leaves open. They outrank the model's own.
type Defaults struct {
	Sampling Sampling
	// Effort is as in chat.Options.
	Effort string
}

// fill returns a request's sampling with the defaults in its gaps.
func (d Defaults) fill(s Sampling) Sampling {
	return Sampling{
		Temperature:       cmp.Or(s.Temperature, d.Sampling.Temperature),
		TopK:              cmp.Or(s.TopK, d.Sampling.TopK),
		TopP:              cmp.Or(s.TopP, d.Sampling.TopP),
		MinP:              cmp.Or(s.MinP, d.Sampling.MinP),
		PresencePenalty:   cmp.Or(s.PresencePenalty, d.Sampling.PresencePenalty),
		FrequencyPenalty:  cmp.Or(s.FrequencyPenalty, d.Sampling.FrequencyPenalty),
		RepetitionPenalty: cmp.Or(s.RepetitionPenalty, d.Sampling.RepetitionPenalty),
		Seed:              cmp.Or(s.Seed, d.Sampling.Seed),
	}
}

// effort returns how long to think. A request that gives thinking a budget is not contradicted. Nor is one that turns
// it on or off, since that outranks any effort.
func (d Defaults) effort(c chat.Options, o Options) string {
	if c.Effort != "" || d.Effort == "none" && o.ThinkingBudget > 0 {
		return c.Effort
	}
	return d.Effort
}
