package sample

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func normalLogits(seed uint64, size int, spread float64) []float32 {
	rng := rand.New(rand.NewPCG(seed, 0))
	logits := make([]float32, size)
	for i := range logits {
		logits[i] = float32(rng.NormFloat64() * spread)
	}
	return logits
}

func byRank(logits []float32) []int {
	ids := make([]int, len(logits))
	for i := range ids {
		ids[i] = i
	}
	slices.SortStableFunc(ids, func(a, b int) int { return cmp.Compare(logits[b], logits[a]) })
	return ids
}

// distribution is the textbook way: sort, take the softmax, cut, and scale to 1.
func distribution(logits []float32, p Params) []float64 {
	ids := byRank(logits)
	if p.TopK > 0 {
		ids = ids[:min(p.TopK, len(ids))]
	}
	weight := func(id int) float64 {
		return math.Exp((float64(logits[id]) - float64(logits[ids[0]])) / float64(p.Temperature))
	}
	var total, kept float64
	for _, id := range ids {
		total += weight(id)
	}
	probabilities := make([]float64, len(logits))
	for _, id := range ids {
		if p.TopP > 0 && kept >= float64(p.TopP)*total || weight(id) < float64(p.MinP) {
			break
		}
		probabilities[id] = weight(id)
		kept += weight(id)
	}
	for id := range probabilities {
		probabilities[id] /= kept
	}
	return probabilities
}

var settings = map[string]Params{
	"plain":       {Temperature: 1},
	"top-k":       {Temperature: 1.5, TopK: 20},
	"top-p":       {Temperature: 1, TopP: 0.9},
	"min-p":       {Temperature: 0.7, MinP: 0.05},
	"recommended": {Temperature: 1, TopK: 20, TopP: 0.95},
	"all":         {Temperature: 2, TopK: 30, TopP: 0.8, MinP: 0.2},
}

func TestDrawsFollowTheDistribution(t *testing.T) {
	const draws = 20000
	logits := normalLogits(1, 50, 1.2)
	for name, p := range settings {
		for _, vary := range []string{"position", "seed"} {
			counts := make([]float64, len(logits))
			s := New(p, nil)
			for i := range draws {
				position := i
				if vary == "seed" {
					s.params.Seed = uint64(i)
					position = 7
				}
				counts[s.Next(slices.Clone(logits), position)]++
			}
			for id, probability := range distribution(logits, p) {
				want := draws * probability
				if math.Abs(counts[id]-want) > 4.5*math.Sqrt(want*(1-probability)) {
					t.Errorf("%s by %s: token %d came %v times, want about %.0f", name, vary, id, counts[id], want)
				}
			}
		}
	}
}

// With thousands of tokens and many ties, each draw must be the one that the textbook's cumulative sum gives.
func TestEachDrawMatchesASortedReference(t *testing.T) {
	for seed := range uint64(12) {
		logits := normalLogits(seed, 3000, float64(seed%4)*2)
		if seed >= 6 {
			for i, logit := range logits {
				logits[i] = float32(math.Round(float64(logit)))
			}
		}
		for name, p := range settings {
			p.Seed = seed
			p.TopP *= 0.9999 // off the exact edges that equal logits give
			probabilities, s := distribution(logits, p), New(p, nil)
			for position := range 20 {
				want := 0
				for left := float64(random(seed, position)) / (1 << 64); left >= probabilities[want]; want++ {
					left -= probabilities[want]
				}
				if got := s.Next(slices.Clone(logits), position); int(got) != want {
					t.Fatalf("%s, seed %d, position %d: got token %d, want %d", name, seed, position, got, want)
				}
			}
		}
	}
}

func TestAResumedSequenceGoesOnAsItWould(t *testing.T) {
	p := Params{Temperature: 1, Seed: 9, PresencePenalty: 1, FrequencyPenalty: 0.5, RepetitionPenalty: 1.2}
	s := New(p, []int32{1})
	var drawn []int32
	for position := range 40 {
		resumed := New(p, []int32{1})
		for _, id := range drawn {
			resumed.Record(id)
		}
		drawn = append(drawn, s.Next(normalLogits(3, 10, 1), position))
		if got := resumed.Next(normalLogits(3, 10, 1), position); got != drawn[position] {
			t.Fatalf("position %d: resumed with %d, want %d", position, got, drawn[position])
		}
	}
}

func TestChoices(t *testing.T) {
	banned := float32(math.Inf(-1))
	bias := map[int32]float32{0: 2, 9: 5, -1: 5}
	for name, c := range map[string]struct {
		params Params
		prompt []int32
		logits []float32
		want   []int32
	}{
		"tie":                 {Params{}, nil, []float32{1, 2, 2}, []int32{1, 1}},
		"tie in top-p":        {Params{Temperature: 1, TopP: 1e-30}, nil, []float32{1, 2, 2}, []int32{1, 1, 1, 1}},
		"tiny temperature":    {Params{Temperature: 1e-44}, nil, []float32{1, 3, 2}, []int32{1, 1}},
		"huge temperature":    {Params{Temperature: 3e38}, nil, []float32{banned, 3, banned}, []int32{1, 1}},
		"all banned":          {Params{Temperature: 1}, nil, []float32{banned, banned}, []int32{0}},
		"bias":                {Params{LogitBias: bias}, nil, []float32{1, 2}, []int32{0}},
		"presence":            {Params{PresencePenalty: 1.5}, []int32{0}, []float32{3, 2, 1}, []int32{0, 1, 0, 0, 0}},
		"frequency":           {Params{FrequencyPenalty: 0.6}, []int32{0}, []float32{3, 2}, []int32{0, 0, 1, 0, 1}},
		"repetition":          {Params{RepetitionPenalty: 2}, []int32{0, 0, 7}, []float32{3, 2, 1}, []int32{1, 0, 0}},
		"negative repetition": {Params{RepetitionPenalty: 2}, []int32{0}, []float32{-1, -1.5}, []int32{1, 0}},
		"repetition window": {
			Params{RepetitionPenalty: 4, RepetitionWindow: 2}, []int32{0, 1, 2}, []float32{3, 2, 1},
			[]int32{0, 1, 2, 0},
		},
	} {
		s := New(c.params, c.prompt)
		for position, want := range c.want {
			if got := s.Next(slices.Clone(c.logits), position); got != want {
				t.Errorf("%s: token %d is %d, want %d", name, position, got, want)
			}
		}
	}
}

func TestLogprobs(t *testing.T) {
	logits := normalLogits(2, 5000, 6)
	logits[7], logits[9] = 25, 25
	before, want := slices.Clone(logits), distribution(logits, Params{Temperature: 1})
	logprob, top := Logprobs(logits, 3, 20)
	for i, got := range append(top, Logprob{3, logprob}) {
		id := append(byRank(logits)[:20], 3)[i]
		if int(got.Token) != id || math.Abs(float64(got.Logprob)-math.Log(want[id])) > 5e-6 {
			t.Errorf("entry %d is %v, want token %d with %v", i, got, id, math.Log(want[id]))
		}
	}
	if _, all := Logprobs(logits[:4], 0, 20); len(top) != 20 || len(all) != 4 || !slices.Equal(logits, before) {
		t.Errorf("got %d and %d alternatives, want 20 and 4, with the logits unchanged", len(top), len(all))
	}
}

func TestFinite(t *testing.T) {
	for value, want := range map[float64]bool{
		0: true, -math.MaxFloat32: true, math.Inf(1): false, math.Inf(-1): false, math.NaN(): false,
	} {
		if Finite([]float32{1, float32(value), -1}) != want {
			t.Errorf("Finite is not %v for %v", want, value)
		}
	}
}

func TestNextDoesNotAllocate(t *testing.T) {
	logits := normalLogits(1, 2000, 2)
	for name, p := range settings {
		s := New(p, nil)
		if allocations := testing.AllocsPerRun(20, func() { s.Next(logits, 0) }); allocations != 0 {
			t.Errorf("%s: %v allocations a token", name, allocations)
		}
	}
}

// The logits are so flat that no token is negligible, which is the most work when top-k is off.
func BenchmarkNext(b *testing.B) {
	logits := normalLogits(1, 248320, 2.5)
	for _, name := range []string{"greedy", "recommended", "plain", "top-p", "min-p"} {
		b.Run(name, func(b *testing.B) {
			s := New(settings[name], nil)
			for b.Loop() {
				s.Next(logits, 0)
			}
		})
	}
}

func TestExtremePenaltiesNeverChooseAMaskedToken(t *testing.T) {
	const huge, allowed = 3e38, 2
	masked := float32(math.Inf(-1))
	for _, p := range settings {
		for _, penalty := range []float32{huge, math.SmallestNonzeroFloat32} {
			for _, bias := range []float32{-huge, 0, huge} {
				for _, temperature := range []float32{0, math.SmallestNonzeroFloat32, 1, huge} {
					p.RepetitionPenalty, p.Temperature = penalty, temperature
					p.LogitBias = map[int32]float32{0: huge, allowed: bias}
					p.PresencePenalty, p.FrequencyPenalty = 2, 2
					s := New(p, []int32{0, allowed})
					for position, logit := range []float32{-5, 5, -huge} {
						if got := s.Next([]float32{masked, masked, logit, masked}, position); got != allowed {
							t.Fatalf("drew token %d with %+v", got, p)
						}
					}
				}
			}
		}
	}
}
