package kernel

import (
	"math/rand/v2"
	"slices"
	"testing"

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
	variants, rng := allWidths(), rand.New(rand.NewPCG(1, 2))
	for _, typ := range quant.Types() {
		for _, rows := range []int{16, 40, 64, 125} {
			cols := columnsFor(typ)
			m := packed(firstSIMD(t), typ, rows, cols, quanttest.Weights(rng, typ, rows*cols, 1))
			for _, tokens := range []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 29, BundleTokens + 1} {
				x := quanttest.Floats(rng, tokens*cols)
				want := multiply(variants[0].New(), m, x)
				for _, v := range variants[1:] {
					if !slices.Equal(multiply(v.New(), m, x), want) {
						t.Errorf("%v, %d rows, %d tokens: %v differs from %v", typ, rows, tokens, v, variants[0])
					}
				}
			}
		}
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

func TestTheWidthReachesTheKernelsButNotTheName(t *testing.T) {
	for _, set := range instructionSets() {
		for _, v := range set.widths() {
			k := v.New().(*avx2)
			if got := (Width{k.zmmFloats, k.zmmProducts != nil}); got != v.Width || v.Name != set.name {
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
