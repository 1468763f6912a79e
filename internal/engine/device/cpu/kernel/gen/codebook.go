package main

// Unpackers for the types of quant/indexed.go.
//
// Their table (kernel/tables_amd64.go) is 16 levels, then a dword for each entry. An entry has a nibble for each value,
// so one look-up fetches 8 values, and the top bit of each nibble is free for the sign. Look-ups are plain loads:
// gather instructions are slower on AMD's processors, and on Intel's that have the Downfall microcode.

const (
	levelBytes    = vectorBytes
	tilesPerBlock = 8
	// The largest magnitudes, which are added to make the codes unsigned.
	largestIQ2, largestIQ3XXS, largestIQ3S = 43, 62, 15
)

func codebookFormats() []blockFormat {
	return append(signedCodebookFormats(),
		blockFormat{"IQ1_S", 256, 1, 12, 9, openIQ1_S},
		blockFormat{"IQ1_M", 256, 0, 14, 9, openIQ1_M})
}

// signedCodebookFormats have codebooks of magnitudes, which are small enough for permutes.
func signedCodebookFormats() []blockFormat {
	return []blockFormat{
		{"IQ2_XXS", 256, 1, 16, 2 * largestIQ2, openIQ2_XXS},
		{"IQ2_XS", 256, 1, 18, 2 * largestIQ2, openIQ2_XS},
		{"IQ2_S", 256, 1, 20, 2 * largestIQ2, openIQ2_S},
		{"IQ3_XXS", 256, 1, 24, largestIQ3XXS, openIQ3_XXS},
		{"IQ3_S", 256, 1, 27, largestIQ3S, openIQ3_S},
	}
}

// indices loads the k-th of a row's four indices, and the next. One load does for both, since loads are what limits
// the look-ups.
type indices func(row, k int) [2]gp

// byteIndices are in every step-th dword, n times.
func (b *block) byteIndices(n, step int) []indices {
	all := make([]indices, n)
	for i := range all {
		all[i] = func(row, k int) [2]gp {
			first, both := asm.GP64(), asm.GP64()
			asm.MOVWLZX(b.inPanel(row/lanes, b.dwordAt(i*step)).Offset(row%lanes*4+k), both.As32())
			asm.MOVBLZX(both.As8(), first.As32())
			asm.SHRL(imm(8), both.As32())
			return [2]gp{first, both}
		}
	}
	return all
}

// wideIndices joins the low and high bytes of n dwords' indices on the stack, well ahead of their use.
func (b *block) wideIndices(n int, bytes indexBytes) []indices {
	all := make([]indices, n)
	for i := range all {
		low, high := bytes(i)
		low = inRegister(low)
		pairs := [2]mem{b.spill(applyAny(asm.VPUNPCKLBW, low, high)), b.spill(applyAny(asm.VPUNPCKHBW, low, high))}
		all[i] = func(row, k int) [2]gp {
			first, both := asm.GP64(), asm.GP64()
			asm.MOVL(pairs[row/2%2].Offset(row/4*16+row%2*8+2*k), both.As32())
			asm.MOVWLZX(both.As16(), first.As32())
			asm.SHRL(imm(16), both.As32())
			return [2]gp{first, both}
		}
	}
	return all
}

func (b *block) entry(index gp) mem {
	return mem{Base: b.table, Index: index, Scale: 4, Disp: levelBytes}
}

// entries fetches each row's k-th and next entries. An insertion from memory is one instruction where a broadcast and a
// blend are two, but it reaches only four lanes.
func (b *block) entries(load indices, k int) (all [2]vec) {
	if zmm {
		first, second := b.maskedEntries(load, k, 0), b.maskedEntries(load, k, 1)
		return [2]vec{joined(first[0], second[0].AsY()), joined(first[1], second[1].AsY())}
	}
	high := [2]vec{asm.XMM(), asm.XMM()}
	for row := range lanes {
		for i, index := range load(row, k) {
			switch entry := b.entry(index); {
			case row == 0:
				all[i] = broadcast(entry)
			case row < lanes/2:
				asm.VPINSRD(imm(row), entry, all[i].AsX(), all[i].AsX())
			case row == lanes/2:
				asm.VMOVD(entry, high[i])
			default:
				asm.VPINSRD(imm(row-lanes/2), entry, high[i], high[i])
			}
		}
	}
	for i := range all {
		asm.VINSERTI128(imm(1), high[i], all[i], all[i])
	}
	return all
}

// maskedEntries fills the first 8 lanes of 512-bit vectors from one panel.
func (b *block) maskedEntries(load indices, k, panel int) (all [2]vec) {
	for row := range lanes {
		for i, index := range load(panel*lanes+row, k) {
			if row == 0 {
				all[i] = broadcast(b.entry(index))
			} else {
				asm.VBROADCASTSS(b.entry(index), b.rowMasks[row], all[i])
			}
		}
	}
	return all
}

// eights fetches groups of 8 values, in order, from a codebook of 8 values an entry.
func (b *block) eights(loads []indices) func(index, group int) vec {
	var pair [2]vec
	return func(index, group int) vec {
		if group%2 == 0 {
			pair = b.entries(loads[index], group)
		}
		return pair[group%2]
	}
}

// fours fetches groups of 8 values from a codebook of 4 values an entry.
func (b *block) fours(loads []indices) func(index, group int) vec {
	return func(index, group int) vec {
		pair := b.entries(loads[2*index+group/2], group%2*2)
		return or(pair[0], shift(pair[1], 4))
	}
}

// nibbles makes a tile of the nibbles themselves.
func nibbles(fetch func(group int) vec, finish func(vec) vec) tile {
	var packed vec
	mask := inRegister(eachByte(15))
	return tile{codes: func(j int) op {
		if j%2 == 0 {
			packed = fetch(j / 2)
		}
		return finish(and(shift(packed, -j%2*4), mask))
	}}
}

// signedLevels makes a tile of the levels that the nibbles and their signs name.
func (b *block) signedLevels(fetch func(index, group int) vec, index int, signs op) tile {
	signs, table := inRegister(signs), repeated(at(b.table, 0))
	return nibbles(
		func(group int) vec { return or(fetch(index, group), and(shift(signs, 3-group), eachByte(0x88))) },
		func(nibble vec) vec { return lookUp(table, nibble) })
}

// fewSignedLevels is signedLevels for a codebook of up to four magnitudes. Its signs go in the nibbles' third bits, so
// each byte's top bit stays clear, and then VPSHUFB ignores the other nibble without a mask.
func (b *block) fewSignedLevels(fetch func(index, group int) vec, index int, signs op) tile {
	if zmm {
		return b.signedLevels(fetch, index, signs)
	}
	signs, table := inRegister(signs), repeated(at(b.table, 0))
	var packed vec
	return tile{codes: func(j int) op {
		if j%2 == 0 {
			packed = or(fetch(index, j/2), and(shift(signs, 2-j/2), eachByte(0x44)))
		}
		return lookUp(table, shift(packed, -j%2*4))
	}}
}

// laneLevels is signedLevels for a codebook of 4 values an entry, where each look-up fills a lane.
func (b *block) laneLevels(loads []indices, index int, signs op) tile {
	if zmm {
		return b.signedLevels(b.fours(loads), index, signs)
	}
	signs, table := inRegister(signs), repeated(at(b.table, 0))
	var pair [2]vec
	return tile{codes: func(j int) op {
		if j%2 == 0 {
			pair = b.entries(loads[2*index+j/4], j%4)
		}
		return lookUp(table, or(pair[j%2], spreadBit(signs, j, 3)))
	}}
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

// oddPair is 2·field + 1 for two fields of the same width, as 16-bit numbers.
func oddPair(x op, first, second, width int) func() vec {
	return func() vec {
		x := inRegister(x)
		high := shift(x, 17-second)
		pair := blendWords(shift(x, 1-first), high)
		return or(and(pair, eachWord((1<<width-1)<<1)), eachWord(1))
	}
}

// signedEights gives the tiles of a codebook of 8 values an entry, by loads or by permutes.
func (b *block) signedEights(entries int, indices indexBytes) tileSource {
	if b.isa.permutes {
		return b.permutedEights(entries, indices)
	}
	loads := b.byteIndices(tilesPerBlock, 2)
	if entries > 256 {
		loads = b.wideIndices(tilesPerBlock, indices)
	}
	fetch := b.eights(loads)
	return func(index int, signs op) tile { return b.fewSignedLevels(fetch, index, signs) }
}

// signedFours is signedEights for a codebook of 4 values an entry.
func (b *block) signedFours(entries int, indices indexBytes) tileSource {
	if b.isa.permutes {
		return b.permutedFours(entries, indices)
	}
	loads := b.byteIndices(2*tilesPerBlock, 1)
	if entries > 256 {
		loads = b.wideIndices(2*tilesPerBlock, indices)
	}
	return func(index int, signs op) tile { return b.laneLevels(loads, index, signs) }
}

func openIQ2_XXS(b *block) func(int) tile {
	b.unit = b.takeUnit(0, 1.0/8)
	tiles := b.signedEights(256, func(i int) (low, high op) { return b.dword(2 * i), nil })
	return func(index int) tile {
		signs := b.dword(2*index + 1)
		return tiles(index, withParity(signs)).centred(oddPair(signs, 28, 28, 4), largestIQ2)
	}
}

// nibbleScales reads a tile's two scales from the 16 that begin at a dword.
func (b *block) nibbleScales(first, index int) func() vec {
	return oddPair(b.dword(first+index/4), index%4*8, index%4*8+4, 4)
}

func openIQ2_XS(b *block) func(int) tile {
	b.unit = b.takeUnit(0, 1.0/8)
	b.byHalves = true
	tiles := b.signedEights(512, func(i int) (low, high op) {
		// The product moves bit k to bit 8k.
		ninthBits := applyAny(asm.VPMULLD, bitsOf(b.dword(2*i+1), 28, 4), eachDword(0x00204081))
		return b.dword(2 * i), and(ninthBits, eachByte(1))
	})
	return func(index int) tile {
		t := tiles(index, withParity(b.dword(2*index+1)))
		return t.centred(b.nibbleScales(16, index), largestIQ2)
	}
}

func openIQ2_S(b *block) func(int) tile {
	b.unit = b.takeUnit(0, 1.0/8)
	b.byHalves = true
	tiles := b.signedEights(1024, func(i int) (low, high op) {
		return b.dword(i), byteField(b.dword(16+i/4), i%4*2, 2, 0)
	})
	return func(index int) tile {
		return tiles(index, b.dword(8+index)).centred(b.nibbleScales(18, index), largestIQ2)
	}
}

func openIQ3_XXS(b *block) func(int) tile {
	b.unit = b.takeUnit(0, 1.0/4)
	tiles := b.signedFours(256, func(i int) (low, high op) { return b.dword(i), nil })
	return func(index int) tile {
		signs := b.dword(16 + index)
		t := tiles(index, withParity(signs))
		return t.centred(oddPair(signs, 28, 28, 4), largestIQ3XXS).inStepsOfTwo()
	}
}

func openIQ3_S(b *block) func(int) tile {
	b.unit = b.takeUnit(0, 1)
	tiles := b.signedFours(512, func(i int) (low, high op) {
		return b.dword(i), spreadBit(b.dword(16+i/8), i%8, 0)
	})
	return func(index int) tile {
		t := tiles(index, b.dword(18+index))
		return t.centred(oddPair(b.dword(26), 4*index, 4*index, 4), largestIQ3S).inStepsOfTwo()
	}
}

// shiftedLevels makes a tile of the IQ1 table, which has the shift's sign as the top bit of its index. Its nibbles
// are 4·value + 4.5, so in eighths a value is 2·code − 9.
func shiftedLevels(fetch func(index, group int) vec, index int, scales func() vec) tile {
	t := nibbles(func(group int) vec { return fetch(index, group) }, func(v vec) vec { return v })
	return t.centred(scales, 9).inStepsOfTwo()
}

func openIQ1_S(b *block) func(int) tile {
	b.unit = b.takeUnit(0, 1.0/8)
	fetch := b.eights(b.wideIndices(tilesPerBlock, func(i int) (low, high op) {
		fields, first := inRegister(b.dword(8+i/2)), i%2*16
		high = and(applyAny(asm.VPSRAD, shift(fields, 16-first), imm(31)), eachByte(8))
		for k := range 4 {
			high = or(high, and(shift(fields, 8*k-first-3*k), eachDword(7<<(8*k))))
		}
		return b.dword(i), high
	}))
	return func(index int) tile {
		return shiftedLevels(fetch, index, oddPair(b.dword(8+index/2), index%2*16+12, index%2*16+12, 3))
	}
}

func openIQ1_M(b *block) func(int) tile {
	var scattered vec
	for k := range 4 {
		scattered = accumulate(or, scattered, and(shift(b.dword(12+k/2), 4*k-12-k%2*16), eachDword(15<<(4*k))))
	}
	b.unit = b.spill(mul(fromHalves(lowWords(scattered)), eachFloat(1.0/8)))
	b.byHalves = true
	fetch := b.eights(b.wideIndices(tilesPerBlock, func(i int) (low, high op) {
		return b.dword(i), byteField(b.dword(8+i/2), i%2*4, 4, 0)
	}))
	return func(index int) tile {
		first := index/2%2*16 + index%2*6
		return shiftedLevels(fetch, index, oddPair(b.dword(12+index/4), first, first+3, 3))
	}
}
