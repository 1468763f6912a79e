package quant

import "math"

// FromHalf returns the value of an IEEE float16.
func FromHalf(h uint16) float32 {
	sign := uint32(h&0x8000) << 16
	rest := uint32(h & 0x7fff)
	switch {
	case rest >= 0x7c00:
		return math.Float32frombits(sign | 0x7f800000 | rest<<13)
	case rest >= 0x0400:
		return math.Float32frombits(sign | (rest<<13 + (127-15)<<23))
	default:
		return math.Float32frombits(sign | math.Float32bits(float32(rest)*0x1p-24))
	}
}

// ToHalf returns the IEEE float16 nearest to x, with ties to even.
func ToHalf(x float32) uint16 {
	bits := math.Float32bits(x)
	sign := uint16(bits>>16) & 0x8000
	rest := bits & 0x7fffffff
	switch {
	case rest > 0x7f800000:
		return sign | 0x7e00
	case rest >= (127+16)<<23:
		return sign | 0x7c00
	case rest >= (127-14)<<23:
		rest -= (127 - 15) << 23
		return sign | uint16((rest+0x0fff+rest>>13&1)>>13)
	default:
		return sign | uint16(math.RoundToEven(float64(math.Float32frombits(rest))*0x1p24))
	}
}

// FromBF16 returns the value of a bfloat16.
func FromBF16(h uint16) float32 { return math.Float32frombits(uint32(h) << 16) }
