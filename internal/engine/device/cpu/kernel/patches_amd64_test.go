package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"strata/internal/files/quant/quanttest"
)

func TestAttentionOverPatchesMatchesPlain(t *testing.T) {
	if len(simdVariants()) == 0 {
		return
	}
	rng := rand.New(rand.NewPCG(1, 2))
	for _, c := range []struct {
		count, width, rows int
		size               float32 // of the queries; scores of hundreds would overflow without a running maximum
	}{{1, 4, 1, 1}, {128, 64, 32, 1}, {129, 72, 17, 1}, {700, 72, 50, 3}, {300, 20, 33, 200}} {
		room := slices.Repeat([]float32{float32(math.NaN())}, PatchesNumbers(c.count, c.width))
		head, stride := NewPatches(room, c.count, c.width), c.width+3
		for i := range c.count {
			head.Put(i, quanttest.Floats(rng, c.width), quanttest.Floats(rng, c.width))
		}
		queries := quanttest.Floats(rng, c.rows*stride)
		Plain.New().Scale(queries, queries, c.size)
		want := make([]float32, len(queries))
		narrow := slices.Clone(want)
		Plain.New().AttendAll(want, queries, stride, c.rows, head)
		new(attentionRoom).attend(&avx2Tiling, narrow, queries, stride, c.rows, head)
		for i := range want {
			if !(math.Abs(float64(narrow[i]-want[i])) < 1e-5*float64(c.size)) {
				t.Fatalf("%+v: number %d is %g, not %g", c, i, narrow[i], want[i])
			}
		}
		for _, variant := range allWidths() {
			got := make([]float32, len(queries))
			variant.New().AttendAll(got, queries, stride, c.rows, head)
			if !slices.Equal(got, narrow) {
				t.Errorf("%+v: %v gives other bits", c, variant)
			}
		}
	}
}
