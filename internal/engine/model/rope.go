package model

import (
	"math"
	"slices"

	"strata/internal/engine/device"
	"strata/internal/files/gguf"
)

// newRope reads the rotary embedding of heads that are width long.
func (b *builder) newRope(width int, adjacent bool) *device.Rope {
	turned, base := b.countOr("rope.dimension_count", width), b.positiveOr("rope.freq_base", 10000)
	b.check(turned%2 == 0 && turned <= width, "%d rotated numbers are not whole pairs within a head of %d",
		turned, width)
	if b.err != nil {
		return &device.Rope{}
	}
	rope := &device.Rope{Frequencies: make([]float32, turned/2), Sections: b.ropeSections(), Adjacent: adjacent}
	divisors := b.ropeDivisors(turned / 2)
	stretch, magnitude := b.ropeScaling(turned/2, base)
	for i, divisor := range divisors {
		rope.Frequencies[i] = float32(math.Pow(base, -2*float64(i)/float64(turned)) / float64(divisor) * stretch(i))
	}
	rope.Magnitude = float32(magnitude * b.positiveOr("rope.scaling.attn_factor", 1))
	return rope
}

// ropeDivisors reads the tensor in which Llama 3 or LongRoPE slows each wave. LongRoPE has a second one for an
// extended context. As in llama.cpp, a model that has such a context uses that at every position.
func (b *builder) ropeDivisors(pairs int) []float32 {
	if b.stores("rope_freqs") {
		return b.numbers("rope_freqs.weight", pairs)
	}
	if !b.hasLongRope() {
		return slices.Repeat([]float32{1}, pairs)
	}
	short, long := b.numbers("rope_factors_short.weight", pairs), b.numbers("rope_factors_long.weight", pairs)
	if b.Context > b.originalContext() {
		return long
	}
	return short
}

func (b *builder) hasLongRope() bool {
	kind, _ := b.meta.String(b.prefix + "rope.scaling.type")
	return kind == "longrope" && b.stores("rope_factors_long")
}

func (b *builder) originalContext() int {
	return b.countOr("rope.scaling.original_context_length", b.Context)
}

// ropeScaling returns what each pair's frequency is multiplied by in a model whose context was extended.
func (b *builder) ropeScaling(pairs int, base float64) (stretch func(pair int) float64, magnitude float64) {
	kind, factor := "linear", b.positiveOr("rope.scaling.factor", b.positiveOr("rope.scale_linear", 1))
	if b.has("rope.scaling.type") {
		kind = lookUp(&b.keys, "rope.scaling.type", "a string", gguf.Metadata.String)
	}
	switch {
	case kind == "linear" || b.hasLongRope():
		return func(int) float64 { return 1 / factor }, 1
	case kind == "yarn":
		// Pairs that turn over 32 times in the original context stay, those that turn under once are slowed in full.
		original := float64(b.originalContext())
		pairWith := func(turns float64) float64 {
			return float64(pairs) * math.Log(original/(2*math.Pi*turns)) / math.Log(base)
		}
		first := max(math.Floor(pairWith(b.positiveOr("rope.scaling.yarn_beta_fast", 32))), 0)
		last := min(math.Ceil(pairWith(b.positiveOr("rope.scaling.yarn_beta_slow", 1))), float64(2*pairs-1))
		return func(pair int) float64 {
			slowed := min(max((float64(pair)-first)/max(last-first, 0.001), 0), 1)
			return 1 - slowed + slowed/factor
		}, 1 + 0.1*math.Log(max(factor, 1))
	}
	// ollama passes on the checkpoint's name for multimodal sections, which scale nothing.
	b.check(kind == "none" || kind == "mrope", "rope scaling of type %.40q is not supported", kind)
	return func(int) float64 { return 1 }, 1
}
