package quant

import (
	"encoding/binary"
	"math"
)

var le = binary.LittleEndian

// Decode fills dst with the first len(dst) values of src, which must be a whole number of blocks.
// The result equals ggml's: every product is exact in float32.
func (t Type) Decode(dst []float32, src []byte) {
	switch t {
	case F32:
		for i := range dst {
			dst[i] = math.Float32frombits(le.Uint32(src[4*i:]))
		}
	case F16:
		for i := range dst {
			dst[i] = half(src[2*i:])
		}
	case BF16:
		for i := range dst {
			dst[i] = FromBF16(le.Uint16(src[2*i:]))
		}
	default:
		f := &formats[t]
		for ; len(dst) > 0; dst, src = dst[f.values:], src[f.bytes:] {
			f.decode(dst[:f.values], src[:f.bytes])
		}
	}
}

func half(b []byte) float32 { return FromHalf(le.Uint16(b)) }

// field returns the i-th field of a, where fields are width bits wide and lie end to end.
// The width must divide 8.
func field(a []byte, i, width int) int {
	return int(a[i*width/8]) >> (i * width % 8) & (1<<width - 1)
}

// lane returns the i-th field of a in the packing that suits SIMD: in each group of n bytes, the lowest
// width bits hold n consecutive fields, the next width bits hold the next n, and so on.
func lane(a []byte, i, n, width int) int {
	plane := i / n * width
	return int(a[plane/8*n+i%n]) >> (plane % 8) & (1<<width - 1)
}
