package sample

import (
	"math"
	"math/bits"
)

// Weights are integers, so their sums are exact in any order. The likeliest token weighs fullWeight, which leaves
// room to add up 2^23 tokens.
const (
	weightBits = 40
	fullWeight = 1 << weightBits
	// negligible is how far below the best a scaled logit must be for its weight to round to nothing.
	negligible = (weightBits + 1) * math.Ln2
)

// weigh gives each candidate its share of the softmax, and returns their sum.
func weigh(candidates []candidate, best, temperature float32) (total uint64) {
	scale := 1 / float64(temperature)
	for i := range candidates {
		c := &candidates[i]
		c.weight = weight((float64(best) - float64(c.logit)) * scale)
		total += c.weight
	}
	return total
}

// decaySteps is the number of entries in decay for each unit of its argument.
const decaySteps = 64

// decay holds fullWeight·e^(-i/decaySteps).
var decay = func() (table [29 * decaySteps]float64) {
	for i := range table {
		table[i] = fullWeight * math.Exp(-float64(i)/decaySteps)
	}
	return table
}()

// weight returns fullWeight·e^-gap, from a table and a cubic. The relative error before rounding is under 3e-9.
func weight(gap float64) uint64 {
	if !(gap < negligible) {
		return 0
	}
	i := int(gap * decaySteps)
	r := gap - float64(i)*(1.0/decaySteps)
	return uint64(int64(decay[i]*(1-r*(1-r*(0.5-r*(1.0/6)))) + 0.5))
}

// keep filters candidates in place, and returns those that pass with the sum of their weights.
func keep(candidates []candidate, passes func(candidate) bool) (kept []candidate, total uint64) {
	kept = candidates[:0]
	for _, c := range candidates {
		if passes(c) {
			kept = append(kept, c)
			total += c.weight
		}
	}
	return kept, total
}

// pick maps a uniform number to a candidate, in proportion to their weights.
func pick(candidates []candidate, total, uniform uint64, fallback int32) int32 {
	target, _ := bits.Mul64(uniform, total)
	for _, c := range candidates {
		if target < c.weight {
			return c.id
		}
		target -= c.weight
	}
	return fallback
}

// random returns the uniform number of a position: that entry of a SplitMix64 stream. The seed is mixed first, so
// that the streams of related seeds are not shifts of one another.
func random(seed uint64, position int) uint64 {
	const golden = 0x9e3779b97f4a7c15
	return mix(mix(seed+golden) + uint64(position)*golden)
}

func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
