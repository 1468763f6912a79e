package sample

import (
	"math"
	"slices"
)

// Sampler draws the tokens of one sequence. It is not safe for concurrent use.
//
// The steps are: logit bias, penalties, temperature, top-k, top-p, min-p, draw. Wherever tokens are ranked, the lower
// id wins a tie. A token's draw depends only on the logits, the tokens before it, the seed and its position.
type Sampler struct {
	params    Params
	generated map[int32]int32 // how often each token was drawn; kept only for penalties
	seen      map[int32]int   // the last position of each token; kept only for the repetition penalty
	length    int             // of the prompt and the output

	candidates []candidate // scratch
	nucleus    *nucleus    // scratch
}

// New returns a sampler for the continuation of prompt.
func New(p Params, prompt []int32) *Sampler {
	s := &Sampler{params: p, length: len(prompt)}
	if p.PresencePenalty != 0 || p.FrequencyPenalty != 0 {
		s.generated = map[int32]int32{}
	}
	if p.RepetitionPenalty > 0 && p.RepetitionPenalty != 1 {
		s.seen = map[int32]int{}
		for position, id := range prompt {
			s.seen[id] = position
		}
	}
	return s
}

// Next draws the token at a position of the sequence, and records it for the penalties. It overwrites logits.
// A logit of -Inf rules its token out.
func (s *Sampler) Next(logits []float32, position int) int32 {
	s.adjust(logits)
	id := s.choose(logits, position)
	s.Record(id)
	return id
}

// Record counts a token of the output that Next did not draw, as when a sequence is resumed.
func (s *Sampler) Record(id int32) {
	if s.generated != nil {
		s.generated[id]++
	}
	if s.seen != nil {
		s.seen[id] = s.length
	}
	s.length++
}

// adjust applies the bias and the penalties. It passes over ids that are outside the vocabulary or ruled out.
func (s *Sampler) adjust(logits []float32) {
	p := &s.params
	allowed := func(id int32) bool { return id >= 0 && int(id) < len(logits) && !math.IsInf(float64(logits[id]), -1) }
	for id, bias := range p.LogitBias {
		if allowed(id) {
			logits[id] = saturate(logits[id] + bias)
		}
	}
	for id, position := range s.seen {
		switch {
		case !allowed(id) || p.RepetitionWindow > 0 && position < s.length-p.RepetitionWindow:
		case logits[id] > 0:
			logits[id] = saturate(logits[id] / p.RepetitionPenalty)
		default:
			logits[id] = saturate(logits[id] * p.RepetitionPenalty)
		}
	}
	for id, count := range s.generated {
		if allowed(id) {
			// The conversion keeps the compiler from fusing the product, which would round differently on arm64.
			logits[id] -= p.PresencePenalty + float32(float32(count)*p.FrequencyPenalty)
		}
	}
}

// saturate keeps a logit finite. One that overflowed to -Inf would tie with the tokens that a mask has ruled out.
func saturate(logit float32) float32 { return min(max(logit, -math.MaxFloat32), math.MaxFloat32) }

func (s *Sampler) choose(logits []float32, position int) int32 {
	p := &s.params
	if p.Temperature <= 0 || p.TopK == 1 {
		return argmax(logits)
	}

	var best candidate
	if p.TopK > 0 && p.TopK < len(logits) {
		s.candidates = likeliest(s.candidates, logits, p.TopK)
		best = s.candidates[0]
		slices.SortFunc(s.candidates, func(a, b candidate) int { return int(a.id - b.id) })
	} else {
		best.id = argmax(logits)
		best.logit = logits[best.id]
		s.candidates = above(s.candidates, logits, best.logit-negligible*p.Temperature)
	}
	if math.IsInf(float64(best.logit), 0) { // every token is ruled out
		return best.id
	}

	kept := s.candidates
	total := weigh(kept, best.logit, p.Temperature)
	if p.TopP > 0 && p.TopP < 1 {
		if s.nucleus == nil {
			s.nucleus = new(nucleus)
		}
		last := s.nucleus.last(kept, uint64(math.Ceil(float64(p.TopP)*float64(total))))
		kept, total = keep(kept, func(c candidate) bool { return !last.outranks(c) })
	}
	if p.MinP > 0 {
		least := uint64(float64(min(p.MinP, 1)) * fullWeight)
		kept, total = keep(kept, func(c candidate) bool { return c.weight >= least })
	}
	return pick(kept, total, random(p.Seed, position), best.id)
}
