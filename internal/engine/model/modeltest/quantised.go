package modeltest

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"strata/internal/files/gguf/gguftest"
	"strata/internal/files/quant"
	"strata/internal/files/quant/quanttest"
)

func values(t *gguftest.Tensor) []float32 {
	all := make([]float32, len(t.Data)/t.Type.BlockBytes()*t.Type.BlockValues())
	t.Type.Decode(all, t.Data)
	return all
}

// Quantised loads a model and replaces each matrix with a random one of the same size, in any type that fits its rows.
func Quantised(tb testing.TB, rng *rand.Rand, path string) *gguftest.Model {
	tb.Helper()
	m := gguftest.Load(tb, path)
	for _, t := range m.Tensors {
		if len(t.Shape) == 1 || strings.Contains(t.Name, "conv1d") {
			continue
		}
		all, squares := values(t), 0.0
		for _, v := range all {
			squares += float64(v * v)
		}
		fitting := slices.DeleteFunc(quant.Types(), func(typ quant.Type) bool { return t.Shape[0]%typ.BlockValues() != 0 })
		t.Type = fitting[rng.IntN(len(fitting))]
		t.Data = quanttest.Weights(rng, t.Type, len(all), float32(math.Sqrt(squares/float64(len(all)))))
	}
	return m
}

// Decode turns every tensor into F32.
func Decode(m *gguftest.Model) {
	for _, t := range m.Tensors {
		t.Data, _ = binary.Append(nil, binary.LittleEndian, values(t))
		t.Type = quant.F32
	}
}
