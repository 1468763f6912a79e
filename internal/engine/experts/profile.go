package experts

import (
	"cmp"
	"slices"
)

// Profile says how often each expert is expected to be used.
type Profile struct {
	Layers, Experts int
	rates           []float32 // uses a token, by layer and expert
	tokens          float64   // that the rates are worth, against new evidence
}

// Uniform is the profile that knows nothing.
func Uniform(layers, experts int) *Profile {
	return &Profile{Layers: layers, Experts: experts, rates: make([]float32, layers*experts), tokens: heaviestPass}
}

func (p *Profile) layer(i int) []float32 { return p.rates[i*p.Experts:][:p.Experts] }

// Allot divides a budget of bytes among the first layers, whose experts have the given sizes, and returns each layer's
// slots. Saving a miss is worth the expert's size, which is also what it costs, so the hottest experts of all come
// first. Layers that are alike get equal shares.
func (p *Profile) Allot(budget int64, expertBytes []int64) []int {
	// By place in its layer and then by layer, so that ties go round the layers.
	layers := len(expertBytes)
	rates := make([]float32, layers*p.Experts)
	for layer := range layers {
		for place, expert := range ranked(p.layer(layer)) {
			rates[place*layers+layer] = p.layer(layer)[expert]
		}
	}
	slots := make([]int, layers)
	for _, i := range ranked(rates) {
		if layer := i % layers; expertBytes[layer] <= budget {
			slots[layer]++
			budget -= expertBytes[layer]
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
