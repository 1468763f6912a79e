package main

// Unpackers for the types of quant/linear.go. Fields are numbered in dwords, after the 16-bit ones are taken out;
// kernel/panel_amd64.go says which of them have had their bits rearranged.

func linearFormats() []blockFormat {
	return []blockFormat{
		{"Q2_0", 64, 1, 4, 2, openQ2_0},
		{"Q4_0", 32, 1, 4, 8, openSmall(4, false)},
		{"Q4_1", 32, 2, 4, 15, openSmall(4, true)},
		{"Q5_0", 32, 1, 5, 16, openSmall(5, false)},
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

// plainCodes gives a tile the codes that begin at each fourth value of the block.
func plainCodes(index int, codes func(i int) vec) tile {
	return tile{codes: func(j int) op { return codes(tileValues*index + 4*j) }}
}

// scaledBy gives a small block's tile the scale in its first field.
func (b *block) scaledBy(t tile, centre int) tile {
	t.scale = func() op { return fromHalves(b.half(0)) }
	t.centre = centre
	return t
}

// centred gives a tile weights of unit·factor·(code − centre).
func (t tile) centred(factors func() vec, centre int) tile {
	var pair vec
	t.factors = func() op {
		pair = factors()
		return pair
	}
	t.offsets = func() op { return applyAny(asm.VPMULLW, pair, eachWord(-centre)) }
	t.centre = centre
	return t
}

// inStepsOfTwo makes a centred tile's weights unit·factor·(2·code − centre). Smaller codes allow longer runs.
func (t tile) inStepsOfTwo() tile {
	single := t.factors
	t.factors = func() op {
		pair := single()
		return addWords(pair, pair)
	}
	t.centre /= 2
	return t
}

// takeUnit takes the block's unit from a float16 field.
func (b *block) takeUnit(field int, factor float32) mem {
	return b.spill(mul(fromHalves(b.half(field)), eachFloat(factor)))
}

// signedPair widens two signed bytes of each lane.
func signedPair(x op, first, second int) vec {
	return applyAny(asm.VPSRAW, pickBytes(x, noByte, first, noByte, second), imm(8))
}

func openQ2_0(b *block) func(int) tile {
	return func(index int) tile {
		return b.scaledBy(plainCodes(index, func(i int) vec { return byteField(b.dword(i/16), i/4%4*2, 2, 0) }), 1)
	}
}

func openSmall(width int, hasMinimum bool) func(*block) func(int) tile {
	return func(b *block) func(int) tile {
		return func(index int) tile {
			t := plainCodes(index, func(i int) vec {
				if width == 4 {
					return b.lane(0, i, 16, 4, 0)
				}
				return or(b.lane(1, i, 16, 4, 0), spreadBit(b.dword(0), i/4, 4))
			})
			if !hasMinimum {
				return b.scaledBy(t, 1<<(width-1))
			}
			t.minimum = func() op { return fromHalves(b.half(1)) }
			return b.scaledBy(t, 0)
		}
	}
}

func openQ8_0(b *block) func(int) tile {
	b.signed = true
	return func(int) tile { return b.scaledBy(tile{codes: func(j int) op { return b.dword(j) }}, 0) }
}

// levels unpacks 4-bit codes that name entries of the table of signed levels.
func (b *block) levels(first, index int) tile {
	table := repeated(at(b.table, 0))
	b.signed = true
	return tile{codes: func(j int) op { return lookUp(table, b.lane(first, tileValues*index+4*j, 16, 4, 0)) }}
}

func openIQ4_NL(b *block) func(int) tile {
	return func(index int) tile { return b.scaledBy(b.levels(0, index), 0) }
}

func openIQ4_XS(b *block) func(int) tile {
	b.unit = b.takeUnit(0, 1)
	high := b.spill(convert(asm.VPMOVZXWD, b.half(1)))
	return func(index int) tile {
		t := b.levels(1, index)
		t.factors = func() op {
			scale := or(bitsOf(b.dword(0), 4*index, 4), and(shift(high, 4-2*index), eachDword(0x30)))
			return signedPair(applyAny(asm.VPSUBD, scale, eachDword(32)), 0, 0)
		}
		return t
	}
}

func openQ2_K(b *block) func(int) tile {
	b.unit = b.takeUnit(0, 1)
	b.offsetUnit = b.takeUnit(1, -1)
	b.byHalves = true
	return func(index int) tile {
		t := plainCodes(index, func(i int) vec { return b.lane(4, i, 32, 2, 0) })
		nibbles := func(from int) func() op {
			return func() op {
				return byteField(pickBytes(b.dword(index/2), index%2*2, noByte, index%2*2+1, noByte), from, 4, 0)
			}
		}
		t.factors, t.offsets = nibbles(0), nibbles(4)
		return t
	}
}

func openQ3_K(b *block) func(int) tile {
	b.unit = b.takeUnit(0, 1)
	b.byHalves = true
	var scales [4]mem
	for i := range scales {
		scales[i] = b.spill(applyAny(asm.VPSUBB, or(b.lane(24, 4*i, 8, 4, 0), b.lane(26, 4*i, 4, 2, 4)), eachByte(32)))
	}
	return func(index int) tile {
		t := plainCodes(index, func(i int) vec { return or(b.lane(8, i, 32, 2, 0), b.lane(0, i, 32, 1, 2)) })
		return t.centred(func() vec { return signedPair(scales[index/2], index%2*2, index%2*2+1) }, 4)
	}
}

// openSixBitScales unpacks Q4_K and Q5_K.
func openSixBitScales(width int) func(*block) func(int) tile {
	return func(b *block) func(int) tile {
		b.unit = b.takeUnit(0, 1)
		b.offsetUnit = b.takeUnit(1, -1)
		// sixBits gives the eight scales or the eight minima, four to a dword.
		sixBits := func(field int) [2]mem {
			return [2]mem{
				b.spill(byteField(b.dword(field), 0, 6, 0)),
				b.spill(or(byteField(b.dword(2), 4*field, 4, 0), byteField(b.dword(field), 6, 2, 4))),
			}
		}
		scales, minima := sixBits(0), sixBits(1)
		return func(index int) tile {
			t := plainCodes(index, func(i int) vec {
				if width == 4 {
					return b.lane(3, i, 32, 4, 0)
				}
				return or(b.lane(11, i, 32, 4, 0), b.lane(3, i, 32, 1, 4))
			})
			t.factors = func() op { return pickBytes(scales[index/4], index%4, noByte, index%4, noByte) }
			t.offsets = func() op { return pickBytes(minima[index/4], index%4, noByte, index%4, noByte) }
			return t
		}
	}
}

func openQ6_K(b *block) func(int) tile {
	b.unit = b.takeUnit(0, 1)
	b.byHalves = true
	return func(index int) tile {
		t := plainCodes(index, func(i int) vec { return or(b.lane(0, i, 64, 4, 0), b.lane(32, i, 32, 2, 4)) })
		return t.centred(func() vec { return signedPair(b.dword(48+index/2), index%2*2, index%2*2+1) }, 32)
	}
}
