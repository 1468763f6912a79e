package experts

import (
	"cmp"
	"slices"
)

// Profile says how often each expert is expected to be used.
type Profile struct {
	rates  [][]float32 // uses a token, by layer and expert
	tokens float64     // that the rates are worth, against new evidence
}

// Uniform is the profile that knows nothing of layers with so many experts each.
func Uniform(counts []int) *Profile {
	p := &Profile{tokens: heaviestPass}
	for _, count := range counts {
		p.rates = append(p.rates, make([]float32, count))
	}
	return p
}

func (p *Profile) counts() (counts []int) {
	for _, rates := range p.rates {
		counts = append(counts, len(rates))
	}
	return counts
}

// Allot divides a budget of bytes among the first layers, whose experts have the given sizes, and returns each layer's
// slots. Saving a miss is worth the expert's size, which is also what it costs, so the hottest experts of all come
// first. Layers that are alike get equal shares.
func (p *Profile) Allot(budget int64, expertBytes []int64) []int {
	type entry struct {
		rate        float32
		rank, layer int
	}
	var entries []entry
	for layer, rates := range p.rates[:len(expertBytes)] {
		for rank, expert := range ranked(rates) {
			entries = append(entries, entry{rates[expert], rank, layer})
		}
	}
	// Ties go round the layers.
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(b.rate, a.rate), a.rank-b.rank, a.layer-b.layer)
	})
	slots := make([]int, len(expertBytes))
	for _, e := range entries {
		if expertBytes[e.layer] <= budget {
			slots[e.layer]++
			budget -= expertBytes[e.layer]
		}
	}
	return slots
}

// ranked lists the indices of scores from the highest down, the lower index first among equals.
func ranked(scores []float32) []int {
	order := make([]int, len(scores))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(cmp.Compare(scores[b], scores[a]), a-b) })
	return order
}
