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
	for name, want := range map[string]bool{
		"AVX2":         cpu.X86.HasAVX2,
		"AVX-VNNI":     cpu.X86.HasAVX2 && (cpu.X86.HasAVXVNNI || standIn),
		"AVX-512 VNNI": cpu.X86.HasAVX2 && (cpu.X86.HasAVX512VNNI && cpu.X86.HasAVX512VL || standIn),
	} {
		if got := slices.ContainsFunc(Variants(), func(v Variant) bool { return v.Name == name }); got != want {
			t.Errorf("%s offered: %v", name, got)
		}
	}
}

func TestSIMDVariantsGiveTheSameBits(t *testing.T) {
	variants, rng := simdVariants(), rand.New(rand.NewPCG(1, 2))
	if len(variants) < 2 {
		t.Log("this processor has only one; .ci/checks.d/vnni.sh runs the others with a stand-in instruction")
	}
	for _, typ := range quant.Types() {
		stored, x := quanttest.Weights(rng, typ, 40*512, 1), quanttest.Floats(rng, 5*512)
		product := func(v Variant) []float32 { return multiply(v.New(), packed(v.New(), typ, 40, 512, stored), x) }
		for _, v := range variants {
			if !slices.Equal(product(v), product(variants[0])) {
				t.Errorf("%v: %s differs from %s", typ, v.Name, variants[0].Name)
			}
		}
	}
}
