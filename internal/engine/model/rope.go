package model

import (
	"math"

	"strata/internal/engine/device"
	"strata/internal/files/gguf"
)

// newRope reads the rotary embedding of heads that are width long. Multimodal sections need no handling: in text, all
// their axes have the same position.
func (b *builder) newRope(width int, adjacent bool) *device.Rope {
	turned, base := b.countOr("rope.dimension_count", width), b.positiveOr("rope.freq_base", 10000)
	b.check(turned%2 == 0 && turned <= width, "%d rotated numbers are not whole pairs within a head of %d",
		turned, width)
	if b.err != nil {
		return &device.Rope{}
	}
	rope := &device.Rope{Frequencies: make([]float32, turned/2), Adjacent: adjacent}
	divisors := b.ropeDivisors(turned / 2)
	stretch, magnitude := b.ropeScaling(turned/2, base)
	for i := range rope.Frequencies {
		rope.Frequencies[i] = float32(math.Pow(base, -2*float64(i)/float64(turned)) / float64(divisors[i]) * stretch(i))
	}
	rope.Magnitude = float32(magnitude * b.positiveOr("rope.scaling.attn_factor", 1))
	return rope
}

// ropeDivisors reads the tensor in which Llama 3 slows its long waves.
func (b *builder) ropeDivisors(pairs int) []float32 {
	const name = "rope_freqs.weight"
	divisors := make([]float32, pairs)
	for i := range divisors {
		divisors[i] = 1
	}
	if b.files.Tensor(name) == nil {
		return divisors
	}
	if w := b.weight(name, device.Vector, pairs, 1, 1); b.err == nil {
		stored := make([]byte, w.StoredBytes())
		b.err = w.ReadRows(stored, 0, 0)
		w.Type.Decode(divisors, stored)
	}
	return divisors
}

// ropeScaling returns what each pair's frequency is multiplied by in a model whose context was extended.
func (b *builder) ropeScaling(pairs int, base float64) (stretch func(pair int) float64, magnitude float64) {
	kind, factor := "linear", b.positiveOr("rope.scaling.factor", b.positiveOr("rope.scale_linear", 1))
	if b.has("rope.scaling.type") {
		kind = lookUp(&b.keys, "rope.scaling.type", "a string", gguf.Metadata.String)
	}
	switch kind {
	case "linear":
		return func(int) float64 { return 1 / factor }, 1
	case "yarn":
		// Pairs that turn over 32 times in the original context stay, those that turn under once are slowed in full.
		original := float64(b.countOr("rope.scaling.original_context_length", b.Context))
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
	b.check(kind == "none", "rope scaling of type %.40q is not supported", kind)
	return func(int) float64 { return 1 }, 1
}
