package main

// Unpackers that look up 64 codebook entries at once, with the byte permutes of AVX-512 VBMI.
//
// Their table (kernel/tables_amd64.go) has two vectors of levels, and then two planes of a byte for each entry: the
// magnitudes of the entry's first half of values, and of its second. A level is chosen by a byte whose low bits are a
// magnitude and whose bit 4 or 5 is a sign. Its other bits don't matter.

const (
	// pageEntries are what one permute chooses from.
	pageEntries = 128
	// A look-up waits for the one before it, so at most chainPages follow each other.
	chainPages   = 4
	levelVectors = 2
)

// tileSource gives the tiles of a codebook type. Its signs are spread as by kernel's spreadBits.
type tileSource func(index int, signs op) tile

// indexBytes gives the i-th dword of four indices: their low 8 bits, and the rest or nil.
type indexBytes func(i int) (low, high op)

// planes looks up each byte's entry in both planes.
func (b *block) planes(entries int, low, high op) (planes [2]vec) {
	low = inRegister(low)
	page := and(low, eachByte(pageEntries))
	if high != nil {
		page = keepBits(page, eachByte(0xfe), high)
	}
	pages := entries / pageEntries
	masks := make([]op, min(pages, chainPages))
	for p := range masks {
		masks[p] = asm.K()
		asm.VPCMPEQB(eachByte(p%2*pageEntries+p/2), page, masks[p])
	}
	// Each permute replaces the indices of its own page by their entries, and leaves the others.
	chain := func(first int) vec {
		x := convert(asm.VMOVDQA32, low)
		for p, mask := range masks {
			table := at(b.table, levelVectors*registerBytes()+first+p*pageEntries)
			asm.VPERMI2B(table.Offset(registerBytes()), inRegister(table), mask, x)
		}
		return x
	}
	for i := range planes {
		planes[i] = chain(i * entries)
	}
	if pages > chainPages {
		upper := asm.K()
		asm.VPTESTMB(eachByte(2), high, upper)
		for i, plane := range planes {
			asm.VMOVDQU8(chain(i*entries+chainPages*pageEntries), upper, plane)
		}
	}
	return planes
}

// permutedLevels makes a tile from vectors that have a magnitude in the low bits of each byte.
func (b *block) permutedLevels(signs op, bits int, magnitudes func(j int) vec) tile {
	signs = inRegister(signs)
	var moved [lanes / 2]op
	return tile{codes: func(j int) op {
		bit := j/2 + j%2*4
		if moved[bit/2] == nil {
			moved[bit/2] = shift(signs, 4-bit/2*2)
		}
		choice := keepBits(magnitudes(j), eachByte(1<<bits-1), moved[bit/2])
		return applyAny(asm.VPERMB, choice, at(b.table, bit%2*registerBytes()))
	}}
}

// spreadFields puts four neighbouring fields of each lane in the low bits of its four bytes.
func spreadFields(x vec, first, bits int) vec {
	var control [8]uint32
	for lane := range control {
		for i := range 4 {
			control[lane] |= uint32(lane%2*32+first+i*bits) << (8 * i)
		}
	}
	return applyAny(asm.VPMULTISHIFTQB, constant(control), x)
}

// permutedEights is for a codebook of 8 values an entry, with 2 bits for each.
func (b *block) permutedEights(entries int, indices indexBytes) tileSource {
	return func(index int, signs op) tile {
		low, high := indices(index)
		planes := b.planes(entries, low, high)
		return b.permutedLevels(signs, 2, func(j int) vec { return spreadFields(planes[j%2], j/2*8, 2) })
	}
}

// permutedFours is for a codebook of 4 values an entry, with 4 bits for each.
func (b *block) permutedFours(entries int, indices indexBytes) tileSource {
	return func(index int, signs op) tile {
		// The planes are interleaved, so that a word has a whole entry: of the even indices, and of the odd.
		var words [2]vec
		return b.permutedLevels(signs, 3, func(j int) vec {
			if j%4 == 0 {
				low, high := indices(2*index + j/4)
				planes := b.planes(entries, low, high)
				words[0] = keepBits(inRegister(shift(planes[1], 8)), eachWord(0xff00), planes[0])
				words[1] = keepBits(inRegister(shift(planes[0], -8)), eachWord(0xff), planes[1])
			}
			return spreadFields(words[j%2], j%4/2*16, 4)
		})
	}
}
