// Package quanttest makes random weights of any type.
package quanttest

import (
	"encoding/binary"
	"math"
	"math/rand/v2"

	"strata/internal/files/quant"
)

var le = binary.LittleEndian

// scaleOffsets says where a block's float16 fields are. A type that is not listed has one, at the start.
var scaleOffsets = map[quant.Type][]int{
	quant.Q4_1: {0, 2}, quant.Q5_1: {0, 2}, quant.Q4_K: {0, 2}, quant.Q5_K: {0, 2},
	quant.Q2_K: {80, 82}, quant.Q3_K: {108}, quant.Q6_K: {208},
}

// Floats returns n normally distributed numbers.
func Floats(rng *rand.Rand, n int) []float32 {
	x := make([]float32, n)
	for i := range x {
		x[i] = float32(rng.NormFloat64())
	}
	return x
}

// Weights returns n values' worth of blocks whose root mean square is roughly size. Every bit of a code is random.
func Weights(rng *rand.Rand, t quant.Type, n int, size float32) []byte {
	data := make([]byte, t.RowBytes(n))
	if t.IsFloat() {
		for i, x := range Floats(rng, n) {
			putFloat(data[i*t.BlockBytes():], t, x*size)
		}
		return data
	}
	for i := range data {
		data[i] = byte(rng.Uint32())
	}
	values := make([]float32, t.BlockValues())
	for block := data; len(block) > 0; block = block[t.BlockBytes():] {
		SetScale(block, t, func() float32 { return 1 })
		t.Decode(values, block)
		var squares float64
		for _, v := range values {
			squares += float64(v * v)
		}
		unit := size / float32(math.Sqrt(squares/float64(len(values))))
		SetScale(block, t, func() float32 { return unit * (0.75 + rng.Float32()/2) * float32(1-2*rng.IntN(2)) })
	}
	return data
}

// SetScale overwrites each float16 field of a block.
func SetScale(block []byte, t quant.Type, scale func() float32) {
	if t == quant.IQ1_M {
		h := quant.ToHalf(scale())
		for i := range 4 {
			block[49+2*i] = block[49+2*i]&15 | byte(h>>(4*i))<<4
		}
		return
	}
	offsets, ok := scaleOffsets[t]
	if !ok {
		offsets = []int{0}
	}
	for _, offset := range offsets {
		putFloat(block[offset:], quant.F16, scale())
	}
}

func putFloat(dst []byte, t quant.Type, x float32) {
	switch t {
	case quant.F16:
		le.PutUint16(dst, quant.ToHalf(x))
	case quant.BF16:
		le.PutUint16(dst, uint16(math.Float32bits(x)>>16))
	default:
		le.PutUint32(dst, math.Float32bits(x))
	}
}
