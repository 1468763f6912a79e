package main

// Unpackers for the types of quant/linear.go. Fields are numbered in dwords, after the 16-bit ones are taken out;
// kernel/panel.go says which of them have had their bits rearranged.

func linearFormats() []format {
	return []format{
		{"Q2_0", 64, 1, 4, 3, openQ2_0},
		{"Q4_0", 32, 1, 4, 15, openSmall(4, false)},
		{"Q4_1", 32, 2, 4, 15, openSmall(4, true)},
		{"Q5_0", 32, 1, 5, 31, openSmall(5, false)},
		{"Q5_1", 32, 2, 5, 31, openSmall(5, true)},
		{"Q8_0", 32, 1, 8, 128, openQ8_0},
		{"IQ4_NL", 32, 1, 4, 127, openIQ4_NL},
		{"Q2_K", 256, 2, 20, 3, openQ2_K},
		{"Q3_K", 256, 1, 27, 7, openQ3_K},
		{"Q4_K", 256, 2, 35, 15, openSixBitScales(4)},
		{"Q5_K", 256, 2, 43, 31, openSixBitScales(5)},
		{"Q6_K", 256, 1, 52, 63, openQ6_K},
		{"IQ4_XS", 256, 2, 33, 127, openIQ4_XS},
	}
}

// byteField moves a field of each byte from one bit to another, and clears the rest.
func byteField(x op, from, width, to int) vec {
	mask := eachByte((1<<width - 1) << to)
	return and(shift(x, to-from), mask)
}

// lane is quant's lane for the four values from i on: the fields that begin at dword first, moved to bit to.
func (b *block) lane(first, i, n, width, to int) vec {
	plane := i / n * width
	return byteField(b.dword(first+(plane/8*n+i%n)/4), plane%8, width, to)
}

// spreadBit returns the j-th four bits of a dword that has been through kernel's spreadBits, one in each byte.
func spreadBit(x op, j, to int) vec { return byteField(x, j/2+j%2*4, 1, to) }

// eachCode fills a tile with the codes that begin at each fourth value of the block.
func eachCode(index int, codes func(i int) vec) (t tile) {
	for j := range t.codes {
		t.codes[j] = codes(tileValues*index + 4*j)
	}
	return t
}

// centred gives t weights of scale·(code − offset).
func (t tile) centred(scale op, offset float32) tile {
	t.scale = inRegister(scale)
	t.bias = mul(t.scale, eachFloat(-offset))
	return t
}

// centredHalves gives t weights of scale·halfScales·(code − offset).
func (b *block) centredHalves(t tile, scale mem, halfScales vec, offset int) tile {
	t.scale, t.halfScales = scale, halfScales
	t.halfOffsets = b.spill(applyAny(asm.VPMULLW, halfScales, eachWord(-offset)))
	return t
}

// signedPair widens two neighbouring signed bytes of a block's 16 scales.
func signedPair(scales op, index int) vec {
	return applyAny(asm.VPSRAW, pickBytes(scales, noByte, index%2*2, noByte, index%2*2+1), imm(8))
}

func openQ2_0(b *block) func(int) tile {
	return func(index int) tile {
		t := eachCode(index, func(i int) vec { return byteField(b.dword(i/16), i/4%4*2, 2, 0) })
		return t.centred(fromHalves(b.half(0)), 1)
	}
}

func openSmall(width int, hasMinimum bool) func(*block) func(int) tile {
	return func(b *block) func(int) tile {
		return func(index int) tile {
			t := eachCode(index, func(i int) vec {
				if width == 4 {
					return b.lane(0, i, 16, 4, 0)
				}
				return or(b.lane(1, i, 16, 4, 0), spreadBit(b.dword(0), i/4, 4))
			})
			if !hasMinimum {
				return t.centred(fromHalves(b.half(0)), float32(int(1)<<(width-1)))
			}
			t.scale, t.bias = fromHalves(b.half(0)), fromHalves(b.half(1))
			return t
		}
	}
}

func openQ8_0(b *block) func(int) tile {
	return func(int) (t tile) {
		for j := range t.codes {
			t.codes[j], t.signs[j] = convert(asm.VPABSB, b.dword(j)), b.dword(j)
		}
		t.scale = fromHalves(b.half(0))
		return t
	}
}

// levels unpacks 4-bit codes that name entries of the table of signed levels.
func (b *block) levels(first, index int) (t tile) {
	table := inRegister(at(b.table, 0))
	defer func(spills int) { b.spills = spills }(b.spills) // the next tile may reuse the slots
	for j := range t.codes {
		level := lookUp(table, b.lane(first, tileValues*index+4*j, 16, 4, 0))
		t.signs[j], t.codes[j] = b.spill(level), convert(asm.VPABSB, level)
	}
	return t
}

func openIQ4_NL(b *block) func(int) tile {
	return func(index int) tile {
		t := b.levels(0, index)
		t.scale = fromHalves(b.half(0))
		return t
	}
}

func openIQ4_XS(b *block) func(int) tile {
	d, high := b.spill(fromHalves(b.half(0))), b.spill(convert(asm.VPMOVZXWD, b.half(1)))
	return func(index int) tile {
		t := b.levels(1, index)
		scale := or(bitsOf(b.dword(0), 4*index, 4), and(shift(high, 4-2*index), eachDword(0x30)))
		t.scale = mul(toFloat(applyAny(asm.VPSUBD, scale, eachDword(32))), d)
		return t
	}
}

func openQ2_K(b *block) func(int) tile {
	d, m := b.spill(fromHalves(b.half(0))), b.spill(mul(fromHalves(b.half(1)), eachFloat(-1)))
	return func(index int) tile {
		t := eachCode(index, func(i int) vec { return b.lane(4, i, 32, 2, 0) })
		both := pickBytes(b.dword(index/2), index%2*2, noByte, index%2*2+1, noByte)
		t.halfOffsets = b.spill(byteField(both, 4, 4, 0))
		t.scale, t.bias, t.halfScales = d, m, byteField(both, 0, 4, 0)
		return t
	}
}

func openQ3_K(b *block) func(int) tile {
	d := b.spill(fromHalves(b.half(0)))
	var scales [4]mem
	for i := range scales {
		scales[i] = b.spill(applyAny(asm.VPSUBB, or(b.lane(24, 4*i, 8, 4, 0), b.lane(26, 4*i, 4, 2, 4)), eachByte(32)))
	}
	return func(index int) tile {
		t := eachCode(index, func(i int) vec { return or(b.lane(8, i, 32, 2, 0), b.lane(0, i, 32, 1, 2)) })
		return b.centredHalves(t, d, signedPair(scales[index/2], index), 4)
	}
}

// openSixBitScales unpacks Q4_K and Q5_K.
func openSixBitScales(width int) func(*block) func(int) tile {
	return func(b *block) func(int) tile {
		// sixBits returns what reads the eight scales or the eight minima.
		sixBits := func(field int, unit vec) func(int) vec {
			factor := b.spill(unit)
			fours := [2]mem{
				b.spill(byteField(b.dword(field), 0, 6, 0)),
				b.spill(or(byteField(b.dword(2), 4*field, 4, 0), byteField(b.dword(field), 6, 2, 4))),
			}
			return func(index int) vec {
				return mul(toFloat(pickBytes(fours[index/4], index%4, noByte, noByte, noByte)), factor)
			}
		}
		scale, bias := sixBits(0, fromHalves(b.half(0))), sixBits(1, mul(fromHalves(b.half(1)), eachFloat(-1)))
		return func(index int) tile {
			t := eachCode(index, func(i int) vec {
				if width == 4 {
					return b.lane(3, i, 32, 4, 0)
				}
				return or(b.lane(11, i, 32, 4, 0), b.lane(3, i, 32, 1, 4))
			})
			t.scale, t.bias = scale(index), bias(index)
			return t
		}
	}
}

func openQ6_K(b *block) func(int) tile {
	d := b.spill(fromHalves(b.half(0)))
	return func(index int) tile {
		t := eachCode(index, func(i int) vec { return or(b.lane(0, i, 64, 4, 0), b.lane(32, i, 32, 2, 4)) })
		return b.centredHalves(t, d, signedPair(b.dword(48+index/2), index), 32)
	}
}
