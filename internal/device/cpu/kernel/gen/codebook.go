package main

// Unpackers for the types of quant/indexed.go.
//
// Their table (kernel/tables.go) is 16 levels, then a dword for each entry. An entry has a nibble for each value,
// so one look-up fetches 8 values, and the top bit of each nibble is free for the sign. Look-ups are plain loads:
// gather instructions are slower on AMD's processors, and on Intel's that have the Downfall microcode.

const (
	levelBytes    = vectorBytes
	tilesPerBlock = 8
	// The largest magnitudes, which are added to make the codes unsigned.
	largestIQ2, largestIQ3XXS, largestIQ3S = 43, 62, 15
)

func codebookFormats() []format {
	return []format{
		{"IQ2_XXS", 256, 1, 16, 2 * largestIQ2, openIQ2_XXS},
		{"IQ2_XS", 256, 1, 18, 2 * largestIQ2, openIQ2_XS},
		{"IQ2_S", 256, 1, 20, 2 * largestIQ2, openIQ2_S},
		{"IQ3_XXS", 256, 1, 24, 2 * largestIQ3XXS, openIQ3_XXS},
		{"IQ3_S", 256, 1, 27, 2 * largestIQ3S, openIQ3_S},
		{"IQ1_S", 256, 1, 12, 9, openIQ1_S},
		{"IQ1_M", 256, 0, 14, 9, openIQ1_M},
	}
}

// indices loads the k-th of a row's four indices.
type indices func(row, k int, dst gp)

func byteIndices(m mem) indices {
	return func(row, k int, dst gp) { asm.MOVBQZX(m.Offset(4*row+k), dst) }
}

// wideIndices joins the low and high bytes of n dwords' indices on the stack, well ahead of their use.
func (b *block) wideIndices(n int, bytes func(i int) (low, high op)) []indices {
	all := make([]indices, n)
	for i := range all {
		low, high := bytes(i)
		low = inRegister(low)
		pairs := [2]mem{b.spill(applyAny(asm.VPUNPCKLBW, low, high)), b.spill(applyAny(asm.VPUNPCKHBW, low, high))}
		all[i] = func(row, k int, dst gp) { asm.MOVWQZX(pairs[row/2%2].Offset(row/4*16+row%2*8+2*k), dst) }
	}
	return all
}

// entries fetches each row's k-th entry.
func (b *block) entries(load indices, k int) (all vec) {
	for row := range lanes {
		index := asm.GP64()
		load(row, k, index)
		entry := broadcast(mem{Base: b.table, Index: index, Scale: 4, Disp: levelBytes})
		if row == 0 {
			all = entry
		} else {
			asm.VPBLENDD(imm(1<<row), entry, all, all)
		}
	}
	return all
}

// eights fetches groups of 8 values from a codebook of 8 values an entry.
func (b *block) eights(load indices) func(group int) vec {
	return func(group int) vec { return b.entries(load, group) }
}

// fours fetches groups of 8 values from a codebook of 4 values an entry.
func (b *block) fours(loads ...indices) func(group int) vec {
	return func(group int) vec {
		load, k := loads[group/2], group%2*2
		return or(b.entries(load, k), shift(b.entries(load, k+1), 4))
	}
}

// nibbles makes a tile of the nibbles themselves.
func nibbles(fetch func(group int) vec, finish func(vec) vec) (t tile) {
	for group := range 4 {
		packed := fetch(group)
		t.codes[2*group], t.codes[2*group+1] = finish(byteField(packed, 0, 4, 0)), finish(byteField(packed, 4, 4, 0))
	}
	return t
}

// signedLevels makes a tile of the levels that the nibbles and their signs name.
func (b *block) signedLevels(fetch func(group int) vec, signs op) tile {
	signs, table := inRegister(signs), inRegister(at(b.table, 0))
	return nibbles(
		func(group int) vec { return or(fetch(group), and(shift(signs, 3-group), eachByte(0x88))) },
		func(nibble vec) vec { return lookUp(table, nibble) })
}

// withParity replaces the top four bits, where each group's eighth sign belongs, with those signs.
func withParity(signs op) vec {
	signs = inRegister(signs)
	folded := signs
	for _, by := range []int{16, 8, 4} {
		folded = xor(folded, shift(folded, by))
	}
	return xor(signs, and(folded, eachDword(0xf0000000)))
}

// oddScale is unit·(2·field + 1).
func oddScale(x op, from, width int, unit mem) vec {
	return mul(toFloat(or(and(shift(x, 1-from), eachDword((1<<width-1)<<1)), eachDword(1))), unit)
}

// oddPair is 2·field + 1 for two neighbouring fields, as 16-bit numbers.
func oddPair(x op, from, width int) vec {
	x = inRegister(x)
	pair := asm.YMM()
	asm.VPBLENDW(imm(0xaa), shift(x, 17-from-width), shift(x, 1-from), pair)
	return or(and(pair, eachWord((1<<width-1)<<1)), eachWord(1))
}

// unit is the block's scale divided by a constant.
func (b *block) unit(divisor float32) mem {
	return b.spill(mul(fromHalves(b.half(0)), eachFloat(1/divisor)))
}

func openIQ2_XXS(b *block) func(int) tile {
	d := b.unit(8)
	return func(index int) tile {
		signs := b.dword(2*index + 1)
		t := b.signedLevels(b.eights(byteIndices(b.dword(2*index))), withParity(signs))
		return t.centred(oddScale(signs, 28, 4, d), largestIQ2)
	}
}

func openIQ2_XS(b *block) func(int) tile {
	d := b.unit(8)
	loads := b.wideIndices(tilesPerBlock, func(i int) (low, high op) {
		// The product moves bit k to bit 8k.
		return b.dword(2 * i), and(applyAny(asm.VPMULLD, bitsOf(b.dword(2*i+1), 28, 4), eachDword(0x00204081)), eachByte(1))
	})
	return func(index int) tile {
		t := b.signedLevels(b.eights(loads[index]), withParity(b.dword(2*index+1)))
		return b.centredHalves(t, d, oddPair(b.dword(16+index/4), index%4*8, 4), largestIQ2)
	}
}

func openIQ2_S(b *block) func(int) tile {
	d := b.unit(8)
	loads := b.wideIndices(tilesPerBlock, func(i int) (low, high op) {
		return b.dword(i), byteField(b.dword(16+i/4), i%4*2, 2, 0)
	})
	return func(index int) tile {
		t := b.signedLevels(b.eights(loads[index]), b.dword(8+index))
		return b.centredHalves(t, d, oddPair(b.dword(18+index/4), index%4*8, 4), largestIQ2)
	}
}

func openIQ3_XXS(b *block) func(int) tile {
	d := b.unit(4)
	return func(index int) tile {
		signs := b.dword(16 + index)
		t := b.signedLevels(b.fours(byteIndices(b.dword(2*index)), byteIndices(b.dword(2*index+1))), withParity(signs))
		return t.centred(oddScale(signs, 28, 4, d), largestIQ3XXS)
	}
}

func openIQ3_S(b *block) func(int) tile {
	d := b.unit(1)
	loads := b.wideIndices(2*tilesPerBlock, func(i int) (low, high op) {
		return b.dword(i), spreadBit(b.dword(16+i/8), i%8, 0)
	})
	return func(index int) tile {
		t := b.signedLevels(b.fours(loads[2*index:]...), b.dword(18+index))
		return t.centred(oddScale(b.dword(26), 4*index, 4, d), largestIQ3S)
	}
}

// The IQ1 table has the shift's sign as the top bit of its index, and nibbles of 4·value + 4.5.

func asIs(v vec) vec { return v }

func openIQ1_S(b *block) func(int) tile {
	d := b.unit(4)
	loads := b.wideIndices(tilesPerBlock, func(i int) (low, high op) {
		fields, first := inRegister(b.dword(8+i/2)), i%2*16
		high = and(applyAny(asm.VPSRAD, shift(fields, 16-first), imm(31)), eachByte(8))
		for k := range 4 {
			high = or(high, and(shift(fields, 8*k-first-3*k), eachDword(7<<(8*k))))
		}
		return b.dword(i), high
	})
	return func(index int) tile {
		return nibbles(b.eights(loads[index]), asIs).centred(oddScale(b.dword(8+index/2), index%2*16+12, 3, d), 4.5)
	}
}

func openIQ1_M(b *block) func(int) tile {
	var scattered vec
	for k := range 4 {
		scattered = accumulate(or, scattered, and(shift(b.dword(12+k/2), 4*k-12-k%2*16), eachDword(15<<(4*k))))
	}
	packed := applyAny(asm.VPERMQ, applyAny(asm.VPACKUSDW, scattered, scattered), imm(0b10_00))
	d := b.spill(mul(convert(asm.VCVTPH2PS, packed.AsX()), eachFloat(1.0/8)))
	loads := b.wideIndices(tilesPerBlock, func(i int) (low, high op) {
		return b.dword(i), byteField(b.dword(8+i/2), i%2*4, 4, 0)
	})
	return func(index int) tile {
		t := nibbles(b.eights(loads[index]), asIs)
		scales := oddPair(b.dword(12+index/4), index/2%2*16+index%2*6, 3)
		t = b.centredHalves(t, d, scales, 9)
		t.halfScales = addWords(scales, scales)
		return t
	}
}
