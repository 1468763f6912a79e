package synthetic

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"

	"strata/internal/files/quant"
)

var le = binary.LittleEndian

// randomWeights returns n stored values with the given root mean square.
//
// Each block by itself has a mean near zero, as trained weights have. With wholly random bits some types would not,
// which would make all rows of a matrix alike.
func randomWeights(rng *rand.Rand, t quant.Type, n int, rms float64) []byte {
	if t.IsFloat() {
		return randomFloats(rng, t, n, rms)
	}
	data := make([]byte, t.RowBytes(n))
	for i := range data {
		data[i] = byte(rng.Uint32())
	}
	for block := range slices.Chunk(data, t.BlockBytes()) {
		centre(block, t)
		setScale(block, t, 1)
	}
	values := make([]float32, n)
	t.Decode(values, data)
	scale := float32(rms / rootMeanSquare(values))
	for block := range slices.Chunk(data, t.BlockBytes()) {
		// The levels of some types are a little lopsided, which a random sign evens out.
		setScale(block, t, scale*float32(1-2*rng.IntN(2)))
	}
	return data
}

// randomFloats takes F32 or BF16.
func randomFloats(rng *rand.Rand, t quant.Type, n int, rms float64) []byte {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(rng.NormFloat64())
	}
	scale := float32(rms / rootMeanSquare(values))
	data := make([]byte, 0, t.RowBytes(n))
	for _, value := range values {
		if bits := math.Float32bits(value * scale); t == quant.BF16 {
			data = le.AppendUint16(data, uint16(bits>>16))
		} else {
			data = le.AppendUint32(data, bits)
		}
	}
	return data
}

func rootMeanSquare(values []float32) float64 {
	var squares float64
	for _, value := range values {
		squares += float64(value) * float64(value)
	}
	return math.Sqrt(squares / float64(len(values)))
}

// centre changes a block's random codes, so that its values lie evenly about zero.
func centre(block []byte, t quant.Type) {
	switch t {
	case quant.Q4_K, quant.Q5_K:
		// Each run of 32 values gets an offset that equals its scale.
		copy(block[8:12], block[4:8])
		for i := 12; i < 16; i++ {
			block[i] = (block[i] & 0x0f) * 0x11
		}
	case quant.Q2_0:
		// The codes stand for -1, 0, 1 and 2. The last becomes 0.
		for i := 2; i < len(block); i++ {
			block[i] &^= (block[i] & 0x55) << 1
		}
	case quant.Q8_0:
		// No quantiser writes -128, and llama.cpp's kernels, which negate codes, rely on that.
		for i := 2; i < len(block); i++ {
			if block[i] == 0x80 {
				block[i] = 0
			}
		}
	}
}

// setScale writes a block's scale and, in the types that have one, an offset that makes the middle code zero.
func setScale(block []byte, t quant.Type, scale float32) {
	put := func(at int, x float32) { le.PutUint16(block[at:], quant.ToHalf(x)) }
	switch t {
	case quant.Q3_K, quant.Q6_K:
		put(len(block)-2, scale)
	case quant.Q4_K:
		put(0, scale)
		put(2, 7.5*scale)
	case quant.Q5_K:
		put(0, scale)
		put(2, 15.5*scale)
	case quant.Q5_1:
		put(0, scale)
		put(2, -15.5*scale)
	case quant.IQ1_M:
		// The scale is spread over the top four bits of the last four 16-bit words.
		for i := range 4 {
			nibble := byte(quant.ToHalf(scale)>>(4*i)) & 0x0f
			block[49+2*i] = block[49+2*i]&0x0f | nibble<<4
		}
	default:
		put(0, scale)
	}
}
