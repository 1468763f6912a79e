package experts

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
)

// The trace is synthetic. It has the real model's experts, and a few of its layers.
const (
	traceLayers, traceExperts, traceUsed = 2, 512, 10
	// A pass verifies window tokens, and swaps happen between passes.
	window = 3
)

// habits are how a model routes. An expert's logit is the sum of three normal parts, with these deviations.
type habits struct {
	lasting float64 // never changes
	subject float64 // drawn anew for each subject, half of which return to an earlier one
	phrase  float64 // drifts
}

// These span what upstream Strata reports of the real model: see TestTheTracesAreLikeTheReportedOnes.
var steady, restless = habits{1, 0.8, 0.5}, habits{1, 1.2, 1.5}

const (
	subjectTokens = 600 // on average
	phraseTokens  = 40  // in which that part is forgotten
)

// trace is each layer's experts, traceUsed for each token.
type trace [traceLayers][]int32

func (t *trace) tokens() int { return len(t[0]) / traceUsed }

func (t *trace) pass(layer, first int) []int32 { return t[layer][first*traceUsed:][:window*traceUsed] }

type logits [traceExperts]float64

func normal(r *rand.Rand, deviation float64) (l logits) {
	for i := range l {
		l[i] = deviation * r.NormFloat64()
	}
	return l
}

// newTrace routes tokens through one model. Two uses of it share its lasting skew and nothing else.
func newTrace(h habits, use uint64, tokens int) *trace {
	t := new(trace)
	for layer := range t {
		r, schedule := rand.New(rand.NewPCG(use, uint64(layer)+1)), rand.New(rand.NewPCG(use, 0))
		lasting, phrase := normal(rand.New(rand.NewPCG(1, 1<<32+uint64(layer))), h.lasting), normal(r, h.phrase)
		subjects := []logits{normal(r, h.subject)}
		subject, keep := 0, math.Exp(-float64(window)/phraseTokens)
		for range tokens / window {
			if schedule.IntN(subjectTokens/window) == 0 {
				if subject = schedule.IntN(2 * len(subjects)); subject >= len(subjects) {
					subject, subjects = len(subjects), append(subjects, normal(r, h.subject))
				}
			}
			var cumulative logits
			sum := 0.0
			for i, step := range normal(r, h.phrase*math.Sqrt(1-keep*keep)) {
				phrase[i] = keep*phrase[i] + step
				sum += math.Exp(lasting[i] + subjects[subject][i] + phrase[i])
				cumulative[i] = sum
			}
			for range window {
				t[layer] = appendToken(t[layer], r, &cumulative)
			}
		}
	}
	return t
}

// appendToken draws one token's experts, without replacement.
func appendToken(chosen []int32, r *rand.Rand, cumulative *logits) []int32 {
	for first := len(chosen); len(chosen) < first+traceUsed; {
		expert, _ := slices.BinarySearch(cumulative[:], r.Float64()*cumulative[traceExperts-1])
		if !slices.Contains(chosen[first:], int32(expert)) {
			chosen = append(chosen, int32(expert))
		}
	}
	return chosen
}

// byUse lists a layer's experts from the most used down.
func byUse(chosen []int32) []int {
	counts := make([]float32, traceExperts)
	for _, expert := range chosen {
		counts[expert]++
	}
	return ranked(counts)
}

// outcome is a cache's hits, as a percentage of look-ups, and its uploads for each hundred look-ups.
type outcome struct{ hits, uploads float64 }

// cost counts an upload as two misses: a miss reads an expert from RAM once, and an upload also writes it to the
// staging buffer, on the side.
func (o outcome) cost() float64 { return 100 - o.hits + 2*o.uploads }

// cache is a way to fill slots. After each pass it returns the swaps to make.
type cache func(layer, first int, resident []bool) []Swap

// replay runs a trace through slots that begin with the given experts.
func replay(t *trace, initial [traceLayers][]int, c cache) (o outcome) {
	var resident [traceLayers][traceExperts]bool
	for layer, placed := range initial {
		for _, expert := range placed {
			resident[layer][expert] = true
		}
	}
	for first := 0; first < t.tokens(); first += window {
		for layer := range t {
			for _, expert := range t.pass(layer, first) {
				if resident[layer][expert] {
					o.hits++
				}
			}
			for _, s := range c(layer, first, resident[layer][:]) {
				if resident[s.Layer][s.In] || !resident[s.Layer][s.Out] {
					panic("a swap must bring an absent expert in for a resident one")
				}
				resident[s.Layer][s.In], resident[s.Layer][s.Out] = true, false
				o.uploads++
			}
		}
	}
	hundreds := float64(traceLayers*len(t[0])) / 100
	return outcome{o.hits / hundreds, o.uploads / hundreds}
}

func static(int, int, []bool) []Swap { return nil }

// byPriority gives each expert that a pass missed the slot of the resident with the lowest priority, if that is lower
// than its own by more than lead. It calls update first, for each look-up.
func byPriority(t *trace, lead float64, update func(priority []float64, layer, lookup int)) cache {
	var priorities [traceLayers][traceExperts]float64
	return func(layer, first int, resident []bool) (swaps []Swap) {
		priority, missed := priorities[layer][:], []int(nil)
		for i, expert := range t.pass(layer, first) {
			update(priority, layer, first*traceUsed+i)
			if !resident[expert] && !slices.Contains(missed, int(expert)) {
				missed = append(missed, int(expert))
			}
		}
		slices.SortFunc(missed, func(a, b int) int { return cmp.Compare(priority[b], priority[a]) })
		resident = slices.Clone(resident)
		for _, in := range missed {
			out := slices.Index(resident, true)
			for expert, here := range resident {
				if here && priority[expert] < priority[out] {
					out = expert
				}
			}
			if priority[in] > priority[out]+lead {
				resident[out], swaps = false, append(swaps, Swap{layer, in, out})
			}
		}
		return swaps
	}
}

func leastRecentlyUsed(t *trace) cache {
	return byPriority(t, 0, func(priority []float64, layer, lookup int) {
		priority[t[layer][lookup]] = float64(lookup + 1)
	})
}

// belady knows the future, and keeps the experts whose next use is soonest.
func belady(t *trace) cache {
	var next [traceLayers][]int
	var firstUse [traceLayers][]int
	for layer, chosen := range t {
		next[layer], firstUse[layer] = make([]int, len(chosen)), slices.Repeat([]int{len(chosen)}, traceExperts)
		for i, expert := range slices.Backward(chosen) {
			next[layer][i], firstUse[layer][expert] = firstUse[layer][expert], i
		}
	}
	return byPriority(t, 0, func(priority []float64, layer, lookup int) {
		if lookup == 0 {
			for expert, use := range firstUse[layer] {
				priority[expert] = -float64(use)
			}
		}
		priority[t[layer][lookup]] = -float64(next[layer][lookup])
	})
}

// upstream is upstream Strata's rule: every four passes, an expert that was used twice replaces one that it leads by
// 1.5 uses, two at most for each layer, and the counts decay by 0.7.
func upstream(t *trace) cache {
	var counts [traceLayers][traceExperts]float32
	return func(layer, first int, resident []bool) (swaps []Swap) {
		count := counts[layer][:]
		for _, expert := range t.pass(layer, first) {
			count[expert]++
		}
		if first/window%4 != 3 {
			return nil
		}
		order := ranked(count)
		in := slices.DeleteFunc(slices.Clone(order), func(expert int) bool { return resident[expert] })
		out := slices.DeleteFunc(order, func(expert int) bool { return !resident[expert] })
		slices.Reverse(out)
		for i := 0; i < 2 && count[in[i]] >= 2 && count[in[i]] >= count[out[i]]+1.5; i++ {
			swaps = append(swaps, Swap{layer, in[i], out[i]})
		}
		for expert := range count {
			count[expert] *= 0.7
		}
		return swaps
	}
}

// following runs a policy, and makes all the swaps that it proposes.
func following(t *trace, p *Policy) cache {
	return func(layer, first int, _ []bool) []Swap {
		if p.Observe(layer, window, t.pass(layer, first)); layer < traceLayers-1 {
			return nil
		}
		return p.Swaps(traceLayers)
	}
}

func alike(layers, experts int) []int { return slices.Repeat([]int{experts}, layers) }
