package kernel

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"golang.org/x/sys/cpu"

	"strata/internal/files/quant"
	"strata/internal/files/quant/quanttest"
)

// Without this, a variant that failed its start-up check would escape all the other tests.
func TestEveryVariantThatTheProcessorCanRunIsOffered(t *testing.T) {
	t.Logf("this processor runs %q", allWidths())
	for name, want := range map[string]bool{
		"AVX2":         cpu.X86.HasAVX2,
		"AVX-VNNI":     cpu.X86.HasAVX2 && (cpu.X86.HasAVXVNNI || standIn),
		"AVX-512 VNNI": cpu.X86.HasAVX2 && (cpu.X86.HasAVX512VNNI && cpu.X86.HasAVX512VL || standIn),
	} {
		if got := slices.ContainsFunc(Variants(), func(v Variant) bool { return v.Name == name }); got != want {
			t.Errorf("%s offered: %v", name, got)
		}
	}
	for _, set := range instructionSets() {
		hasZMM := cpu.X86.HasAVX512BW && (set.name == "AVX2" || cpu.X86.HasAVX512VNNI || standIn)
		if got := len(set.widths()) == 2; got != hasZMM {
			t.Errorf("%s has 512-bit kernels: %v", set.name, got)
		}
	}
}

// allWidths lists each SIMD variant at each width that the processor can run, whichever is faster.
func allWidths() (all []Variant) {
	for _, set := range instructionSets() {
		all = append(all, set.widths()...)
	}
	return all
}

// The numbers of rows leave every remainder: an odd panel, and a panel that is not full.
func TestSIMDVariantsGiveTheSameBits(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, typ := range quant.Types() {
		cols := columnsFor(typ)
		x := quanttest.Floats(rng, (BundleTokens+1)*cols)
		for _, rows := range []int{16, 45, 64, 125} {
			counts := []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 29, BundleTokens + 1}
			if testing.Short() && rows != 45 {
				counts = counts[:2]
			}
			m := packed(firstSIMD(t), typ, rows, cols, quanttest.Weights(rng, typ, rows*cols, 1))
			for _, tokens := range counts {
				expectSameBits(t, fmt.Sprintf("%v, %d rows, %d tokens", typ, rows, tokens), func(k Set) []float32 {
					return multiply(k, m, x[:tokens*cols])
				})
			}
		}
	}
}

func expectSameBits(t *testing.T, name string, compute func(k Set) []float32) {
	t.Helper()
	var first []float32
	for i, v := range allWidths() {
		if got := compute(v.New()); i == 0 {
			first = got
		} else if !slices.Equal(got, first) {
			t.Errorf("%s: %v differs from %v", name, v, allWidths()[0])
		}
	}
}

func TestAttentionHasTheSameBitsAtEitherWidth(t *testing.T) {
	const width, rows = 96, 19
	rng := rand.New(rand.NewPCG(1, 2))
	for _, typ := range []quant.Type{quant.F16, quant.F32, quant.Q8_0} {
		cache := Cached{Type: typ}
		for range rows {
			row := make([]byte, typ.RowBytes(width))
			Plain.New().Store(row, typ, quanttest.Floats(rng, width))
			cache.Rows = append(cache.Rows, &row[0])
		}
		for heads := 1; heads <= 12; heads++ {
			queries := quanttest.Floats(rng, heads*width)
			expectSameBits(t, fmt.Sprintf("%v, %d heads", typ, heads), func(k Set) []float32 {
				scores, out := make([]float32, heads*rows), slices.Clone(queries)
				k.Score(scores, rows, queries, width, cache)
				k.Mix(out, width, scores, rows, cache, 0)
				return slices.Concat(scores, out)
			})
		}
	}
}

func TestAttentionOverPatchesHasTheSameBitsAtEitherWidth(t *testing.T) {
	const count, width, rows = 139, 72, 35
	rng := rand.New(rand.NewPCG(1, 2))
	head := NewPatches(make([]float32, PatchesNumbers(count, width)), count, width)
	for i := range count {
		head.Put(i, quanttest.Floats(rng, width), quanttest.Floats(rng, width))
	}
	queries := quanttest.Floats(rng, rows*width)
	expectSameBits(t, "AttendAll", func(k Set) []float32 {
		out := make([]float32, len(queries))
		k.AttendAll(out, queries, width, rows, head)
		return out
	})
}

// The state is compared too, since saved prefixes hold it.
func TestDeltaHasTheSameBitsAtEitherWidth(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, n := range []int{104, 128} {
		state, steps := quanttest.Floats(rng, n*n), []DeltaStep{randomStep(rng, n), randomStep(rng, n)}
		steps[1].Overlap = 0.3
		expectSameBits(t, fmt.Sprintf("a width of %d", n), func(k Set) []float32 {
			next := make([]float32, n*n)
			k.Delta(next, state, steps)
			return slices.Concat(next, steps[0].Out, steps[1].Out)
		})
	}
}

func TestOnlyAWrongWidthIsRejected(t *testing.T) {
	for _, v := range allWidths() {
		if !v.agreesWith(allWidths()[0]) {
			t.Errorf("%v was rejected", v)
		}
		wrong := Variant{Name: "wrong", New: func() Set { return wrongSet{v.New()} }}
		if wrong.agreesWith(v) {
			t.Errorf("a wrong form of %v was accepted", v)
		}
	}
}

func TestTimingEndsAndChoosesNothingWhenTheClockStandsStill(t *testing.T) {
	firstSIMD(t)
	synctest.Test(t, func(t *testing.T) {
		t.Helper()
		widths := instructionSets()[0].widths()
		if got := fasterWidth(widths[0], widths[len(widths)-1]); got != (Width{}) {
			t.Errorf("chose %+v", got)
		}
	})
}

func TestTheWidthReachesTheKernelsButNotTheName(t *testing.T) {
	for _, set := range instructionSets() {
		for _, v := range set.widths() {
			k := v.New().(*avx2)
			if got := (Width{k.zmmFloats, k.zmmProducts != nil, k.oneToken}); got != v.Width || v.Name != set.name {
				t.Errorf("%v has the name %q and kernels of %+v", v, v.Name, got)
			}
		}
	}
}

// BenchmarkLimits shows what BenchmarkProduct could at best reach.
func BenchmarkLimits(b *testing.B) {
	const madds = 1 << 24
	for _, v := range allWidths() {
		k := v.New().(Limits)
		for name, float := range map[string]bool{"float": true, "int8": false} {
			b.Run(name+"/"+v.String(), func(b *testing.B) {
				reportBest(b, madds, "Gmadd/s", func() { k.Spin(float, madds) })
			})
		}
	}
}
