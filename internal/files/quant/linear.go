package quant

// Types whose values are a linear function of their codes, or of a level that the code names.
// Each comment gives the block's fields in order, with their sizes in bytes. d is the block's scale and m its offset,
// both float16. q holds the codes and h their high bits. s and o hold the scales and offsets of the runs within a
// block, and u further bits of those.

// d q[16]
func decodeQ2_0(dst []float32, b []byte) {
	d, q := half(b), b[2:]
	for i := range dst {
		dst[i] = d * float32(field(q, i, 2)-1)
	}
}

// d q[16]
func decodeQ4_0(dst []float32, b []byte) {
	d, q := half(b), b[2:]
	for i := range dst {
		dst[i] = d * float32(lane(q, i, 16, 4)-8)
	}
}

// d m q[16]
func decodeQ4_1(dst []float32, b []byte) {
	d, m, q := half(b), half(b[2:]), b[4:]
	for i := range dst {
		dst[i] = d*float32(lane(q, i, 16, 4)) + m
	}
}

// d h[4] q[16]
func decodeQ5_0(dst []float32, b []byte) {
	d, h, q := half(b), b[2:], b[6:]
	for i := range dst {
		dst[i] = d * float32(lane(q, i, 16, 4)+16*field(h, i, 1)-16)
	}
}

// d m h[4] q[16]
func decodeQ5_1(dst []float32, b []byte) {
	d, m, h, q := half(b), half(b[2:]), b[4:], b[8:]
	for i := range dst {
		dst[i] = d*float32(lane(q, i, 16, 4)+16*field(h, i, 1)) + m
	}
}

// d q[32]
func decodeQ8_0(dst []float32, b []byte) {
	d, q := half(b), b[2:]
	for i := range dst {
		dst[i] = d * float32(int8(q[i]))
	}
}

// d q[16]
func decodeIQ4_NL(dst []float32, b []byte) {
	d, q := half(b), b[2:]
	for i := range dst {
		dst[i] = d * float32(IQ4Levels[lane(q, i, 16, 4)])
	}
}

// s[16] q[64] d m
func decodeQ2_K(dst []float32, b []byte) {
	s, q, d, m := b, b[16:], half(b[80:]), half(b[82:])
	for run := range 16 {
		scale, offset := d*float32(s[run]&15), m*float32(s[run]>>4)
		for i := 16 * run; i < 16*run+16; i++ {
			dst[i] = scale*float32(lane(q, i, 32, 2)) - offset
		}
	}
}

// h[32] q[64] s[8] u[4] d
func decodeQ3_K(dst []float32, b []byte) {
	h, q, s, u, d := b, b[32:], b[96:], b[104:], half(b[108:])
	for run := range 16 {
		scale := d * float32(lane(s, run, 8, 4)+16*lane(u, run, 4, 2)-32)
		for i := 16 * run; i < 16*run+16; i++ {
			dst[i] = scale * float32(lane(q, i, 32, 2)+4*lane(h, i, 32, 1)-4)
		}
	}
}

// sixBitPair returns the scale and offset of a run of 32 values from the first 16 bytes of a Q4_K or
// Q5_K block: d m s[4] o[4] u[4].
func sixBitPair(b []byte, run int) (scale, offset float32) {
	s, o, u := b[4+run%4], b[8+run%4], b[12+run%4]
	if run < 4 {
		s, o = s&63, o&63
	} else {
		s, o = u&15|s>>6<<4, u>>4|o>>6<<4
	}
	return half(b) * float32(s), half(b[2:]) * float32(o)
}

// d m s[4] o[4] u[4] q[128]
func decodeQ4_K(dst []float32, b []byte) {
	q := b[16:]
	for run := range 8 {
		scale, offset := sixBitPair(b, run)
		for i := 32 * run; i < 32*run+32; i++ {
			dst[i] = scale*float32(lane(q, i, 32, 4)) - offset
		}
	}
}

// d m s[4] o[4] u[4] h[32] q[128]
func decodeQ5_K(dst []float32, b []byte) {
	h, q := b[16:], b[48:]
	for run := range 8 {
		scale, offset := sixBitPair(b, run)
		for i := 32 * run; i < 32*run+32; i++ {
			dst[i] = scale*float32(lane(q, i, 32, 4)+16*lane(h, i, 32, 1)) - offset
		}
	}
}

// q[128] h[64] s[16] d
func decodeQ6_K(dst []float32, b []byte) {
	q, h, s, d := b, b[128:], b[192:], half(b[208:])
	for run := range 16 {
		scale := d * float32(int8(s[run]))
		for i := 16 * run; i < 16*run+16; i++ {
			dst[i] = scale * float32(lane(q, i, 64, 4)+16*lane(h, i, 32, 2)-32)
		}
	}
}

// d u[2] s[4] q[128]
func decodeIQ4_XS(dst []float32, b []byte) {
	d, u, s, q := half(b), b[2:], b[4:], b[8:]
	for run := range 8 {
		scale := d * float32(field(s, run, 4)+16*field(u, run, 2)-32)
		for i := 32 * run; i < 32*run+32; i++ {
			dst[i] = scale * float32(IQ4Levels[lane(q, i, 16, 4)])
		}
	}
}
