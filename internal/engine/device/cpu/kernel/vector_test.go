package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"strata/internal/files/quant"
	"strata/internal/files/quant/quanttest"
)

func expectClose(t *testing.T, what string, got, want []float32) {
	t.Helper()
	for i := range want {
		if !(math.Abs(float64(got[i]-want[i])) <= 2e-5*(1+math.Abs(float64(want[i])))) {
			t.Fatalf("%s: value %d of %d is %v, want %v", what, i, len(want), got[i], want[i])
		}
	}
}

var vectorKernels = map[string]func(k Set, dst, x, y []float32){
	"Dot":         func(k Set, dst, x, y []float32) { dst[0] = k.Dot(x, y) },
	"Scale":       func(k Set, dst, x, _ []float32) { k.Scale(dst, x, 0.3) },
	"AddScaled":   func(k Set, dst, x, _ []float32) { k.AddScaled(dst, x, 0.3) },
	"Mul":         func(k Set, dst, x, y []float32) { k.Mul(dst, x, y, 0.3) },
	"AddProduct":  Set.AddProduct,
	"AddPositive": func(k Set, dst, x, _ []float32) { k.AddPositive(dst, x) },
	"Sigmoid":     Set.Sigmoid,
	"Silu":        Set.Silu,
	"Exp": func(k Set, dst, x, _ []float32) {
		copy(dst, x)
		dst[len(dst)/2] += k.Exp(dst)
	},
}

func TestVectorKernelsMatchThePlainOnes(t *testing.T) {
	eachVariant(t, func(t *testing.T, k Set, rng *rand.Rand) {
		t.Helper()
		for name, run := range vectorKernels {
			for _, n := range []int{1, 7, 8, 40, 133} {
				x, y, got := quanttest.Floats(rng, n), quanttest.Floats(rng, n), quanttest.Floats(rng, n+1)
				if n == 40 && name != "Dot" {
					copy(x, []float32{-1e4, -100, -59, -20, 20, 59, 100, 101})
				}
				want := slices.Clone(got)
				run(k, got[:n], x, y)
				run(Plain.New(), want[:n], x, y)
				expectClose(t, name, got, want)
			}
		}
	})
}

func TestVectorKernelsPassNaNsOn(t *testing.T) {
	eachVariant(t, func(t *testing.T, k Set, rng *rand.Rand) {
		t.Helper()
		for name, run := range vectorKernels {
			x, dst := quanttest.Floats(rng, 16), make([]float32, 16)
			x[0] = float32(math.NaN())
			run(k, dst, x, quanttest.Floats(rng, 16))
			if !math.IsNaN(float64(dst[0])) {
				t.Errorf("%s turned a NaN into %v", name, dst[0])
			}
		}
	})
}

func TestAttentionKernelsMatchThePlainOnes(t *testing.T) {
	eachVariant(t, func(t *testing.T, k Set, rng *rand.Rand) {
		t.Helper()
		for _, typ := range []quant.Type{quant.F16, quant.F32, quant.Q8_0} {
			for _, size := range [][3]int{{1, 8, 1}, {2, 12, 6}, {3, 64, 8}, {7, 40, 3}, {12, 256, 71}} {
				if size[1]%typ.BlockValues() == 0 {
					checkAttention(t, k, rng, typ, size[0], size[1], size[2])
				}
			}
		}
	})
}

func checkAttention(t *testing.T, k Set, rng *rand.Rand, typ quant.Type, heads, width, rows int) {
	t.Helper()
	cache, rowBytes := Cached{Type: typ}, typ.RowBytes(width)
	for range rows {
		x, got, want := quanttest.Floats(rng, 2*width), make([]byte, 2*rowBytes), make([]byte, 2*rowBytes)
		k.Store(got, typ, x)
		Plain.New().Store(want, typ, x)
		if !slices.Equal(got, want) {
			t.Fatalf("%v is rounded differently", typ)
		}
		decoded := make([]float32, len(x))
		typ.Decode(decoded, got)
		if !slices.EqualFunc(decoded, x, func(a, b float32) bool { return math.Abs(float64(a-b)) < 0.025 }) {
			t.Fatalf("%v stored %v as %v", typ, x, decoded)
		}
		cache.Rows = append(cache.Rows, &got[0])
	}
	queries, stride := quanttest.Floats(rng, heads*width), rows+1
	got, want := make([]float32, heads*stride), make([]float32, heads*stride)
	k.Score(got, stride, queries, width, cache)
	Plain.New().Score(want, stride, queries, width, cache)
	expectClose(t, "Score", got, want)

	weights := quanttest.Floats(rng, heads*stride)
	got, want = slices.Clone(queries), queries
	k.Mix(got, width, weights, stride, cache, rowBytes)
	Plain.New().Mix(want, width, weights, stride, cache, rowBytes)
	expectClose(t, "Mix", got, want)
}

func TestFirstAbove(t *testing.T) {
	eachVariant(t, func(t *testing.T, k Set, _ *rand.Rand) {
		t.Helper()
		for want := range 28 {
			x := append(slices.Repeat([]float32{2}, want), slices.Repeat([]float32{3}, 27-want)...)
			if got := k.FirstAbove(x, 2); got != want {
				t.Errorf("got %d, want %d", got, want)
			}
		}
	})
}

func randomStep(rng *rand.Rand, n int) DeltaStep {
	return DeltaStep{
		Out:   make([]float32, n),
		Query: quanttest.Floats(rng, n),
		Key:   quanttest.Floats(rng, n),
		Value: quanttest.Floats(rng, n),
		Decay: rng.Float32(),
		Rate:  rng.Float32(),
	}
}

func TestDeltaMatchesThePlainOne(t *testing.T) {
	eachVariant(t, func(t *testing.T, k Set, rng *rand.Rand) {
		t.Helper()
		for _, n := range []int{5, 16, 43, 128} {
			state, plainState := make([]float32, n*n), make([]float32, n*n)
			for count := 1; count < 5; count++ {
				var got, want []DeltaStep
				for range count {
					s := randomStep(rng, n)
					k.Scale(s.Key, s.Key, 1/float32(math.Sqrt(float64(n))))
					s.Overlap = k.Dot(s.Key, s.Query)
					got = append(got, s)
					s.Out = make([]float32, n)
					want = append(want, s)
				}
				next := make([]float32, n*n)
				k.Delta(next, state, got)
				Plain.New().Delta(plainState, plainState, want)
				for i := range got {
					expectClose(t, "Delta", got[i].Out, want[i].Out)
				}
				state = next
			}
		}
	})
}

func BenchmarkDelta(b *testing.B) {
	const n = 128
	k, rng, state := Variants()[0].New(), rand.New(rand.NewPCG(1, 2)), make([]float32, n*n)
	steps := make([]DeltaStep, 12)
	for i := range steps {
		steps[i] = randomStep(rng, n)
		steps[i].Decay, steps[i].Rate = 0.9, 0.001 // the state stays finite
	}
	reportBest(b, len(steps)*3*n*n, "Gmadd/s", func() { k.Delta(state, state, steps) })
}
