package experts

import (
	"cmp"
	"slices"
)

// Profile says how often each expert is expected to be used.
type Profile struct {
	Layers, Experts int
	shares          []float32 // by layer and expert
}

// Uniform is the profile that knows nothing.
func Uniform(layers, experts int) *Profile {
	return &Profile{layers, experts, make([]float32, layers*experts)}
}

func (p *Profile) layer(i int) []float32 { return p.shares[i*p.Experts:][:p.Experts] }

// ranked lists the indices of scores from the highest down, the lower index first among equals.
func ranked(scores []float32) []int {
	order := make([]int, len(scores))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	return order
}
