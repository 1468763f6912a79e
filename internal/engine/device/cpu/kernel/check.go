package kernel

import (
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"

	"strata/internal/files/quant"
	"strata/internal/files/quant/quanttest"
)

// trusted compares a variant's products with the plain ones, on this processor. It takes a few milliseconds.
func (v Variant) trusted() bool {
	const rows, cols = 8, 256
	rng, tested, reference := rand.New(rand.NewPCG(1, 2)), v.New(), Plain.New()
	for _, t := range quant.Types() {
		stored := quanttest.Weights(rng, t, rows*cols, 1)
		for tokens := 1; tokens <= 2; tokens++ {
			x := quanttest.Floats(rng, tokens*cols)
			got := multiply(tested, packed(tested, t, rows, cols, stored), x)
			want := multiply(reference, packed(reference, t, rows, cols, stored), x)
			for i := range want {
				if !(math.Abs(float64(got[i]-want[i])) < 1e-3) {
					slog.Warn(fmt.Sprintf("the %s kernel for %v gives %v in place of %v, so slower kernels are used",
						v.Name, t, got[i], want[i]))
					return false
				}
			}
		}
	}
	return true
}

func packed(k Set, typ quant.Type, rows, cols int, stored []byte) Matrix {
	m := Matrix{typ, rows, cols, make([]byte, PackedBytes(typ, rows, cols))}
	k.Pack(m, stored)
	return m
}

func rounded(k Set, group Group, x []float32, tokens int) Rounded {
	r, cols := Rounded{group, tokens, make([]byte, group.Bytes(len(x)))}, len(x)/tokens
	for t := range tokens {
		k.Round(r, t, x[t*cols:][:cols])
	}
	return r
}

// prepareProduct rounds x if m needs that, and returns a function that multiplies them into out.
func prepareProduct(k Set, out []float32, m Matrix, x []float32) func() {
	tokens := len(x) / m.Cols
	if m.Type.IsFloat() {
		return func() { k.MulFloat(out, m.Rows, m, x, tokens) }
	}
	codes := rounded(k, GroupFor(m.Type), x, tokens)
	return func() { k.MulQuantised(out, m.Rows, m, codes) }
}

func multiply(k Set, m Matrix, x []float32) []float32 {
	out := make([]float32, len(x)/m.Cols*m.Rows)
	prepareProduct(k, out, m, x)()
	return out
}
