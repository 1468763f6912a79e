package quant

import "math/bits"

// Types that store indices into a codebook, for groups of 8 or 4 values.
// Each comment gives the block's fields in order, with their sizes in bytes. d is the block's scale, a float16.
// q holds the indices, h their high bits, and s the scales of the runs within a block.

// signed writes a codebook entry to dst, scaled, and negated where signs has a bit set.
func signed(dst []float32, scale float32, entry []int8, signs byte) {
	for i, magnitude := range entry {
		dst[i] = scale * float32(int(magnitude)*(1-2*int(signs>>i&1)))
	}
}

// evenSigns completes the low 7 bits of x with an eighth that makes the number of ones even.
func evenSigns(x uint32) byte {
	seven := byte(x) & 127
	return seven | byte(bits.OnesCount8(seven))<<7
}

// shifted writes an IQ1 entry to dst, moved by an eighth and scaled.
func shifted(dst []float32, scale float32, index int, down bool) {
	shift := float32(0.125)
	if down {
		shift = -shift
	}
	for i, level := range IQ1Codebook.Entry(index) {
		dst[i] = scale * (float32(level) + shift)
	}
}

func odd(n int) float32 { return float32(2*n + 1) }

// d, then for each 32 values: q[4] and a word of 4 × 7 signs and a scale
func decodeIQ2_XXS(dst []float32, b []byte) {
	d := half(b) / 8
	for g := range 32 {
		q := b[2+g/4*8:]
		word := le.Uint32(q[4:])
		signed(dst[8*g:], d*odd(int(word>>28)), IQ2XXSCodebook.Entry(int(q[g%4])), evenSigns(word>>(g%4*7)))
	}
}

// d q[64] s[8], where each 16 bits of q are an index and 7 signs
func decodeIQ2_XS(dst []float32, b []byte) {
	d, q, s := half(b)/8, b[2:], b[66:]
	for g := range 32 {
		word := uint32(le.Uint16(q[2*g:]))
		signed(dst[8*g:], d*odd(field(s, g/2, 4)), IQ2XSCodebook.Entry(int(word&511)), evenSigns(word>>9))
	}
}

// d q[32] signs[32] h[8] s[8]
func decodeIQ2_S(dst []float32, b []byte) {
	d, q, signs, h, s := half(b)/8, b[2:], b[34:], b[66:], b[74:]
	for g := range 32 {
		signed(dst[8*g:], d*odd(field(s, g/2, 4)), IQ2SCodebook.Entry(int(q[g])+256*field(h, g, 2)), signs[g])
	}
}

// d q[64], then for each 32 values a word of 4 × 7 signs and a scale
func decodeIQ3_XXS(dst []float32, b []byte) {
	d, q := half(b)/4, b[2:]
	for t := range 64 {
		word := le.Uint32(b[66+t/8*4:])
		signs := evenSigns(word>>(t/2%4*7)) >> (t % 2 * 4)
		signed(dst[4*t:], d*odd(int(word>>28)), IQ3XXSCodebook.Entry(int(q[t])), signs)
	}
}

// d q[64] h[8] signs[32] s[4]
func decodeIQ3_S(dst []float32, b []byte) {
	d, q, h, signs, s := half(b), b[2:], b[66:], b[74:], b[106:]
	for t := range 64 {
		entry := IQ3SCodebook.Entry(int(q[t]) + 256*field(h, t, 1))
		signed(dst[4*t:], d*odd(field(s, t/8, 4)), entry, byte(field(signs, t, 4)))
	}
}

// d q[32] h[16], where each 16 bits of h are 4 × 3 index bits, a scale and the shift's sign
func decodeIQ1_S(dst []float32, b []byte) {
	d, q, h := half(b), b[2:], b[34:]
	for g := range 32 {
		word := int(le.Uint16(h[g/4*2:]))
		shifted(dst[8*g:], d*odd(word>>12&7), int(q[g])+256*(word>>(g%4*3)&7), word>>15 != 0)
	}
}

// q[32] h[16] s[8], where each 16 bits of s are 4 × 3 scale bits and a nibble of d
func decodeIQ1_M(dst []float32, b []byte) {
	q, h, s := b, b[32:], b[48:]
	d := FromHalf(uint16(s[1]>>4) | uint16(s[3]>>4)<<4 | uint16(s[5]>>4)<<8 | uint16(s[7]>>4)<<12)
	for g := range 32 {
		scale := int(le.Uint16(s[g/8*2:])) >> (g / 2 % 4 * 3) & 7
		nibble := field(h, g, 4)
		shifted(dst[8*g:], d*odd(scale), int(q[g])+256*(nibble&7), nibble >= 8)
	}
}
