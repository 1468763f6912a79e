package modeltest

import (
	"bytes"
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

// Quantised loads a model and requantises it.
func Quantised(tb testing.TB, rng *rand.Rand, path string) *gguftest.Model {
	tb.Helper()
	m := gguftest.Load(tb, path)
	Requantise(rng, m)
	return m
}

// Requantise replaces each matrix with a random one of the same size, in any type that fits its rows.
func Requantise(rng *rand.Rand, m *gguftest.Model) {
	for _, t := range m.Tensors {
		if len(t.Shape) == 1 || strings.Contains(t.Name, "conv1d") {
			continue
		}
		all, squares := values(t), 0.0
		for _, v := range all {
			squares += float64(v * v)
		}
		fitting := slices.DeleteFunc(quant.Types(), func(typ quant.Type) bool {
			return t.Shape[0]%typ.BlockValues() != 0
		})
		t.Type = fitting[rng.IntN(len(fitting))]
		t.Data = quanttest.Weights(rng, t.Type, len(all), float32(math.Sqrt(squares/float64(len(all)))))
	}
}

// Decode turns every tensor into F32.
func Decode(m *gguftest.Model) {
	for _, t := range m.Tensors {
		t.Data, _ = binary.Append(nil, binary.LittleEndian, values(t))
		t.Type = quant.F32
	}
}

// SetExperts gives each of a model's mixtures so many experts. The new ones are copies until Requantise replaces them.
func SetExperts(m *gguftest.Model, count int) {
	architecture, _ := m.Meta.String("general.architecture")
	m.Meta[architecture+".expert_count"] = uint32(count)
	for _, t := range m.Tensors {
		if strings.HasSuffix(t.Name, "_exps.weight") || strings.HasSuffix(t.Name, "ffn_gate_inp.weight") {
			last := len(t.Shape) - 1
			size := len(t.Data) / t.Shape[last] * count
			t.Data = bytes.Repeat(t.Data, count/t.Shape[last]+1)[:size]
			t.Shape[last] = count
		}
	}
}
