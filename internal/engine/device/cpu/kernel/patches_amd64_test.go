package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"strata/internal/files/quant"
	"strata/internal/files/quant/quanttest"
)

// twoPanels is zmmTiling with each kernel replaced by AVX2 ones, so that any processor tests how attention uses it.
func twoPanels() *floatTiling {
	wide, one := &floatTiling{rows: zmmTiling.rows}, avx2Tiling.kernels[quant.F32][0]
	for i := range zmmTiling.kernels[quant.F32] {
		kernel := func(
			weights *byte, columns int, input *float32, inputStride int, out *float32, stride int, resume bool,
		) {
			for token := range i + 1 {
				for row := 0; row < wide.rows; row += floatPanelRows {
					one(after(weights, 4*row*inputStride), columns, after(input, token*inputStride), inputStride,
						after(out, token*stride+row), stride, resume)
				}
			}
		}
		wide.kernels[quant.F32] = append(wide.kernels[quant.F32], kernel)
	}
	return wide
}

func after[T any](p *T, n int) *T { return &unsafe.Slice(p, n+1)[n] }

func TestAttentionOverPatchesMatchesPlainAtEitherWidth(t *testing.T) {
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
		narrow, wide := slices.Clone(want), slices.Clone(want)
		Plain.New().AttendAll(want, queries, stride, c.rows, head)
		new(attentionRoom).attend(&avx2Tiling, narrow, queries, stride, c.rows, head)
		for i := range want {
			if !(math.Abs(float64(narrow[i]-want[i])) < 1e-5*float64(c.size)) {
				t.Fatalf("%+v: number %d is %g, not %g", c, i, narrow[i], want[i])
			}
		}
		new(attentionRoom).attend(twoPanels(), wide, queries, stride, c.rows, head)
		if !slices.Equal(wide, narrow) {
			t.Errorf("%+v: two panels at a time give other bits", c)
		}
		for _, variant := range simdVariants() {
			got := make([]float32, len(queries))
			variant.New().AttendAll(got, queries, stride, c.rows, head)
			if !slices.Equal(got, narrow) {
				t.Errorf("%+v: %v gives other bits", c, variant)
			}
		}
	}
}
