package vulkan

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"strata/internal/engine/device"
	"strata/internal/files/quant"
	"strata/internal/files/quant/quanttest"
)

// The reference is a sum in float64. Rows of the input lie far beyond float16's range, on both sides.
func TestBF16ProductsKeepTheirRangeAndRoutersTheirPrecision(t *testing.T) {
	const rows, cols, tokens = 70, 200, 40
	const asHalves, asFloats = 3e-3, 1e-5
	cases := []struct {
		role      device.Role
		size      float32
		tolerance float64
	}{
		{device.Dense, 0.02, asHalves}, {device.Dense, 5000, asHalves},
		{device.Dense, 1e6, asFloats}, {device.Dense, 1e-7, asFloats}, {device.Router, 0.02, asFloats},
	}
	rng, inventory := rand.New(rand.NewPCG(1, 2)), new(device.Inventory)
	var weights [][]float32
	for _, c := range cases {
		var stored []byte
		values := quanttest.Floats(rng, rows*cols)
		for i, value := range values {
			bits := math.Float32bits(value*c.size) >> 16
			values[i] = math.Float32frombits(bits << 16)
			stored = binary.LittleEndian.AppendUint16(stored, uint16(bits))
		}
		weights = append(weights, values)
		inventory.Add(device.Weight{
			Role: c.role, Type: quant.BF16, Rows: rows, Cols: cols, Count: 1, Source: bytes.NewReader(stored),
		})
	}
	// Only a quantised model's floats may go to the matrix units.
	quantised := bytes.NewReader(make([]byte, quant.Q8_0.BlockBytes()))
	inventory.Add(device.Weight{Type: quant.Q8_0, Rows: 1, Cols: 32, Count: 1, Source: quantised})
	d := open(t, Config{})
	load(t, inventory, d)
	x, sizes := quanttest.Floats(rng, tokens*cols), []float64{1, 1e12, 1e-12, 0}
	for i := range x {
		x[i] *= float32(sizes[i/cols%len(sizes)])
	}

	for i, c := range cases {
		var got []float32
		times := must(d.Profile(func() (err error) {
			got, err = d.Read(d.MatMul(d.Upload(x, cols), inventory.Weights[i:i+1]))
			return err
		}))
		onMatrices := slices.ContainsFunc(times, func(o OperationTime) bool { return o.Madds[MatrixUnit] > 0 })
		if onMatrices != (c.tolerance == asHalves && d.limits.matrix.M > 0) {
			t.Errorf("%+v: on the matrix units: %v", c, onMatrices)
		}
		for n, value := range got {
			token, row, want := n/rows, n%rows, 0.0
			for col := range cols {
				want += float64(weights[i][row*cols+col]) * float64(x[token*cols+col])
			}
			usual := float64(c.size) * sizes[token%len(sizes)] * math.Sqrt(cols)
			if !(math.Abs(float64(value)-want) <= c.tolerance*usual) {
				t.Fatalf("%+v: row %d of token %d is %g, want %g", c, row, token, value, want)
			}
		}
	}
}
