package synthetic

import (
	"math"
	"math/rand/v2"

	"strata/internal/files/quant"
)

// A trained router has favourites, and what an expert cache gains depends on them. Upstream Strata reports that the
// hottest eighth of the experts gets 41% of the picks, the hottest 17% about 55 to 64%, and the hottest 71% over 98%.
// Those are from different runs. The curve in Popularity passes near them all, at 43%, 54% and 98%.
const (
	// steepness is how fast popularity falls with rank.
	steepness = 4.4
	// evenShare of the picks is spread over all experts alike, so that a long prompt uses even the coldest.
	evenShare = 0.04
)

// Popularity is how often an expert is picked, relative to the average. The rank is from 0 for the hottest to 1.
func Popularity(rank float64) float64 {
	return evenShare + (1-evenShare)*steepness*math.Pow(1-rank, steepness-1)
}

// routerTensor has a random row for each expert, in whose length lies the expert's popularity.
//
// Over many tokens an expert's score is normally distributed, with a deviation in proportion to that length, and the
// expert is picked when its score is above a threshold that all share. So the length that gives a chance p is the
// threshold divided by the normal distribution's quantile for p.
func routerTensor(name string, t quant.Type, width, experts, used int) tensor {
	seed := seedOf(name)
	ranks := rand.New(rand.NewPCG(seed, math.MaxUint64)).Perm(experts)
	averageChance := min(float64(used)/float64(experts), 0.1) // so that the hottest one's stays under a half
	threshold := upperQuantile(averageChance)
	return tensor{name, t, []int{width, experts}, t.RowBytes(width), func(expert int64) []byte {
		rank := (float64(ranks[expert]) + 0.5) / float64(experts)
		length := threshold / upperQuantile(averageChance*Popularity(rank))
		rng := rand.New(rand.NewPCG(seed, scramble(uint64(expert))))
		return randomWeights(rng, t, width, length/math.Sqrt(float64(width)))
	}}
}

// upperQuantile is the value that a standard normal variable exceeds with the given chance.
func upperQuantile(chance float64) float64 { return math.Sqrt2 * math.Erfcinv(2*chance) }
