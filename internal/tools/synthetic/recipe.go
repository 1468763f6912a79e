package synthetic

import (
	"cmp"
	"maps"
	"slices"

	"strata/internal/files/quant"
)

// family begins the catalogue's name of every release that has a recipe.
const family = "qwen3.8-flash-next"

// recipe says how a release stores each kind of tensor. A release's name does not: IQ2_XS has no tensor of that type.
type recipe struct {
	experts int
	// gateUp and down are the routed experts' matrices. Rows of down are too short for a type with blocks of 256.
	gateUp, down mix
	table        quant.Type
	denseTypes
}

// denseTypes are those of the weights that every token uses.
type denseTypes struct {
	// projections are the mixers' large matrices, and the shared expert's gate and up.
	projections     mix
	sharedDown      quant.Type
	embedding, head quant.Type
	// residual is for the gated residuals and the n-gram layer.
	residual quant.Type
	// gates is for routers and the other small matrices that decide something.
	gates quant.Type
}

// mix is the number of layers that have each type.
type mix map[quant.Type]int

// ISTA-DASLab's dense types are known only as a list for all releases together. These are taken from that list, in
// shares that give each release its size.
var (
	istaQ2 = ista(
		mix{quant.Q3_K: 20, quant.IQ4_XS: 14, quant.Q5_K: 10, quant.Q2_0: 4}, quant.Q4_0, quant.Q3_K, quant.IQ4_XS)
	istaIQ2 = ista(
		mix{quant.Q4_K: 28, quant.Q5_K: 10, quant.IQ3_S: 10}, quant.IQ4_NL, quant.IQ3_S, quant.IQ4_XS)
	istaIQ3XXS = ista(
		mix{quant.Q5_K: 18, quant.IQ4_XS: 14, quant.Q4_K: 10, quant.Q6_K: 6}, quant.Q5_0, quant.IQ4_XS, quant.Q5_K)
	istaIQ3S = ista(
		mix{quant.Q5_K: 20, quant.Q6_K: 20, quant.Q4_K: 8}, quant.Q8_0, quant.IQ4_XS, quant.Q6_K)
)

// Unsloth's dense types. Those of its v3.1 releases are UD-IQ4_XS's, the only ones that are known.
var (
	unslothQ8  = unsloth(mix{quant.Q8_0: 48}, quant.Q8_0, quant.Q8_0)
	unslothIQ4 = unsloth(mix{quant.Q8_0: 48}, quant.Q8_0, quant.Q6_K)
	unslothV31 = unsloth(mix{quant.Q6_K: 38, quant.Q8_0: 10}, quant.IQ4_XS, quant.Q6_K)
)

func ista(projections mix, sharedDown, embedding, head quant.Type) denseTypes {
	return denseTypes{projections, sharedDown, embedding, head, quant.BF16, quant.BF16}
}

func unsloth(projections mix, embedding, head quant.Type) denseTypes {
	return denseTypes{projections, quant.Q8_0, embedding, head, quant.Q8_0, quant.F32}
}

// draftRecipe is that of the one draft layer that all releases share, even one whose own layers have fewer experts.
var draftRecipe = recipe{experts: 512, gateUp: mix{quant.Q8_0: 1}, down: mix{quant.Q8_0: 1}, denseTypes: unslothQ8}

// recipes has each release by its short name.
var recipes = map[string]recipe{
	// The experts' types are as published.
	"q2_0": {
		512, mix{quant.Q2_0: 48},
		mix{quant.Q2_0: 48}, quant.IQ4_NL, istaQ2,
	},
	"iq2_xs": {
		512, mix{quant.IQ2_S: 34, quant.IQ2_XXS: 11, quant.IQ1_M: 3},
		mix{quant.Q2_0: 48}, quant.IQ4_NL, istaIQ2,
	},
	"iq3_xxs": {
		512, mix{quant.IQ3_S: 13, quant.IQ2_S: 10, quant.IQ2_XS: 10, quant.IQ2_XXS: 9, quant.IQ3_XXS: 6},
		mix{quant.Q2_0: 30, quant.IQ4_NL: 18}, quant.IQ4_NL, istaIQ3XXS,
	},
	"iq3_s": {
		512, mix{quant.IQ2_S: 20, quant.IQ3_XXS: 17, quant.IQ3_S: 10, quant.IQ4_XS: 1},
		mix{quant.IQ4_NL: 39, quant.Q2_0: 9}, quant.IQ4_NL, istaIQ3S,
	},
	"coder": {
		256, mix{quant.IQ2_S: 20, quant.IQ3_XXS: 17, quant.IQ3_S: 10, quant.IQ4_XS: 1},
		mix{quant.IQ4_NL: 39, quant.Q2_0: 9}, quant.IQ4_NL, istaIQ3S,
	},
	"ud-iq4_xs": {
		512, mix{quant.IQ3_S: 47, quant.IQ4_XS: 1},
		mix{quant.IQ4_NL: 43, quant.Q8_0: 5}, quant.IQ4_NL, unslothIQ4,
	},
	"ud-iq4_xs-v3.1": {
		512, mix{quant.IQ3_XXS: 28, quant.IQ4_XS: 17, quant.IQ2_S: 3},
		mix{quant.Q5_0: 33, quant.IQ4_NL: 13, quant.Q2_0: 2}, quant.IQ4_NL, unslothV31,
	},
	"ud-q4_k_xl": {
		512, mix{quant.Q4_K: 47, quant.Q5_K: 1},
		mix{quant.Q5_1: 43, quant.Q8_0: 5}, quant.IQ4_NL, unslothQ8,
	},
	"ud-q4_k_xl-v3.1": {
		512, mix{quant.Q4_K: 47, quant.Q5_K: 1},
		mix{quant.Q5_1: 43, quant.Q8_0: 5}, quant.IQ4_NL, unslothQ8,
	},
	"ud-q5_k_xl": {
		512, mix{quant.Q5_K: 47, quant.Q6_K: 1},
		mix{quant.Q8_0: 48}, quant.Q8_0, unslothQ8,
	},
	"ud-q6_k_xl": {
		512, mix{quant.Q6_K: 47, quant.Q8_0: 1},
		mix{quant.Q8_0: 48}, quant.Q8_0, unslothQ8,
	},
	"q8_0": {
		512, mix{quant.Q8_0: 48},
		mix{quant.Q8_0: 48}, quant.Q8_0, unslothQ8,
	},

	// Of these only the experts' types are known, and not how many layers have each. The counts give the right size.
	"ud-iq1_m": {
		512, mix{quant.IQ2_XXS: 30, quant.IQ2_XS: 12, quant.IQ2_S: 6},
		mix{quant.Q2_0: 42, quant.IQ4_NL: 6}, quant.IQ4_NL, unslothV31,
	},
	"ud-q2_0": {
		512, mix{quant.IQ2_XXS: 16, quant.IQ2_XS: 16, quant.IQ2_S: 16},
		mix{quant.Q2_0: 37, quant.IQ4_NL: 11}, quant.IQ4_NL, unslothV31,
	},
	"ud-iq2_xs": {
		512, mix{quant.IQ2_S: 18, quant.IQ2_XS: 16, quant.IQ3_XXS: 8, quant.IQ2_XXS: 6},
		mix{quant.Q2_0: 24, quant.IQ4_NL: 21, quant.Q5_0: 3}, quant.IQ4_NL, unslothV31,
	},
	"ud-q2_k_xl": {
		512, mix{quant.IQ2_S: 22, quant.IQ3_XXS: 16, quant.IQ2_XS: 10},
		mix{quant.IQ4_NL: 27, quant.Q2_0: 16, quant.Q5_0: 5}, quant.IQ4_NL, unslothV31,
	},
	"ud-iq3_xxs": {
		512, mix{quant.IQ3_XXS: 23, quant.IQ2_S: 22, quant.IQ4_XS: 3},
		mix{quant.IQ4_NL: 31, quant.Q2_0: 10, quant.Q5_0: 7}, quant.IQ4_NL, unslothV31,
	},
	"ud-q3_k_xl": {
		512, mix{quant.IQ3_XXS: 30, quant.IQ4_XS: 10, quant.IQ2_S: 8},
		mix{quant.IQ4_NL: 25, quant.Q5_0: 19, quant.Q2_0: 4}, quant.IQ4_NL, unslothV31,
	},
}

// at returns a layer's type. The first layers have each type once, the commonest first, so that even a short model
// has them all. Each later layer goes to the type that has had the least of its share.
func (m mix) at(layer int) (chosen quant.Type) {
	types := slices.Sorted(maps.Keys(m))
	given := mix{}
	for range layer + 1 {
		chosen = slices.MinFunc(types, func(a, b quant.Type) int {
			return cmp.Or(cmp.Compare(given[a]*m[b], given[b]*m[a]), cmp.Compare(m[b], m[a]))
		})
		given[chosen]++
	}
	return chosen
}
