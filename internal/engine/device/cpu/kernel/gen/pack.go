package main

import (
	"maps"
	"slices"
)

// Packing of quantised rows into panels, and its reverse. kernel/panel_amd64.go describes the layout and has the
// plain Go version that these kernels are tested against.

// quad is the number of dwords of each row that are transposed at a time: 16 bytes, of which every block has at least
// one.
const quad = 4

// packing says where a file has a block's fields, and which dwords have their bits rearranged.
type packing struct {
	halvesLast bool
	rearranged []rearrangement
}

// rearrangement applies to every step-th dword from first to before end.
type rearrangement struct {
	first, end, step int
	permutation      permutation
	// paired is for IQ2_XS: the dword and the one before it first exchange bytes, so that it has all the odd ones.
	paired bool
}

var packings = map[string]packing{
	"Q2_0":    {rearranged: []rearrangement{{0, 4, 1, spreadPairs, false}}},
	"Q5_0":    {rearranged: []rearrangement{{0, 1, 1, spreadBits, false}}},
	"Q5_1":    {rearranged: []rearrangement{{0, 1, 1, spreadBits, false}}},
	"Q2_K":    {halvesLast: true},
	"Q3_K":    {halvesLast: true},
	"Q6_K":    {halvesLast: true},
	"IQ2_XXS": {rearranged: []rearrangement{{1, 16, 2, spreadSevens, false}}},
	"IQ2_XS":  {rearranged: []rearrangement{{1, 16, 2, spreadSigns, true}}},
	"IQ2_S":   {rearranged: []rearrangement{{8, 16, 1, spreadBits, false}, {16, 18, 1, spreadPairs, false}}},
	"IQ3_XXS": {rearranged: []rearrangement{{16, 24, 1, spreadSevens, false}}},
	"IQ3_S":   {rearranged: []rearrangement{{16, 26, 1, spreadBits, false}}},
	"IQ1_M":   {rearranged: []rearrangement{{8, 12, 1, spreadNibbles, false}}},
}

// permutation moves the bits of a dword in steps, each of which gives a bit's destination. A step costs a shift and a
// mask for each distance that it moves bits by, so several simple steps are cheaper than their product.
type permutation []func(bit int) int

var (
	spreadPairs   = permutation{exchange(1, 3), exchange(2, 4)}
	spreadNibbles = permutation{exchange(3, 4), exchange(2, 3)}
	spreadBits    = permutation{exchange(0, 3), exchange(1, 4)}
	spreadSevens  = append(permutation{sevensToBytes}, spreadBits...)
	spreadSigns   = append(permutation{rotateBytes}, spreadBits...)
)

// exchange swaps two binary digits of each bit's position.
func exchange(i, j int) func(int) int {
	return func(bit int) int {
		differ := (bit>>i ^ bit>>j) & 1
		return bit ^ differ<<i ^ differ<<j
	}
}

// sevensToBytes gives each of four 7-bit fields a byte, whose top bit is one of the dword's last four.
func sevensToBytes(bit int) int {
	if bit >= 28 {
		return (bit-28)*8 + 7
	}
	return bit/7*8 + bit%7
}

// rotateBytes moves each byte's lowest bit to its top.
func rotateBytes(bit int) int { return bit/8*8 + (bit+7)%8 }

func (p permutation) apply(x vec) vec {
	for _, step := range p {
		x = moveBits(x, func(bit int) (from, to int) { return bit, step(bit) })
	}
	return x
}

func (p permutation) undo(x vec) vec {
	for _, step := range slices.Backward(p) {
		x = moveBits(x, func(bit int) (from, to int) { return step(bit), bit })
	}
	return x
}

// moveBits makes 32 moves within each lane, together for all that go the same distance.
func moveBits(x vec, move func(i int) (from, to int)) (moved vec) {
	masks := map[int]uint32{}
	for i := range 32 {
		from, to := move(i)
		masks[to-from] |= 1 << to
	}
	for _, distance := range slices.Sorted(maps.Keys(masks)) {
		moved = accumulate(or, moved, and(shift(x, distance), eachDword(masks[distance])))
	}
	return moved
}

// splitBytes returns the even and the odd bytes of each lane's 8, and joinBytes is its reverse.
func splitBytes(low, high vec) (even, odd vec) {
	pick := func(first int) vec {
		return or(pickBytes(low, first, first+2, noByte, noByte), pickBytes(high, noByte, noByte, first, first+2))
	}
	return pick(0), pick(1)
}

func joinBytes(even, odd vec) (low, high vec) {
	pick := func(first int) vec {
		return or(pickBytes(even, first, noByte, first+1, noByte), pickBytes(odd, noByte, first, noByte, first+1))
	}
	return pick(0), pick(2)
}

// transpose treats each half of four vectors as a 4 × 4 matrix of dwords.
func transpose(v [quad]vec) [quad]vec {
	low01, high01 := applyAny(asm.VPUNPCKLDQ, v[0], v[1]), applyAny(asm.VPUNPCKHDQ, v[0], v[1])
	low23, high23 := applyAny(asm.VPUNPCKLDQ, v[2], v[3]), applyAny(asm.VPUNPCKHDQ, v[2], v[3])
	return [quad]vec{
		applyAny(asm.VPUNPCKLQDQ, low01, low23), applyAny(asm.VPUNPCKHQDQ, low01, low23),
		applyAny(asm.VPUNPCKLQDQ, high01, high23), applyAny(asm.VPUNPCKHQDQ, high01, high23),
	}
}

// packer is at one block of a panel, and of each of its rows.
type packer struct {
	block
	packing
	rows []mem
}

func packKernels() {
	const signature = "(panel, rows *byte, rowBytes, blocks int)"
	for _, f := range quantisedFormats() {
		function("pack"+f.name, signature, func() { copyPanel(f, (*packer).packHalf, (*packer).packQuad) })
		function("unpack"+f.name, signature, func() { copyPanel(f, (*packer).unpackHalf, (*packer).unpackQuad) })
	}
}

func copyPanel(f blockFormat, copyHalf, copyQuad func(p *packer, field int)) {
	first, rowBytes := argument("rows"), argument("rowBytes")
	rows, bases := rowsAt(first, rowBytes, lanes)
	p := &packer{block{blockFormat: f, weights: argument("panel"), ahead: prefetchDistance}, packings[f.name], rows}
	// The rows are too short for the processor's own prefetcher, so the next panel's are fetched as one run.
	nextRows := address(mem{Base: first, Index: rowBytes, Scale: lanes})
	repeat(argument("blocks"), func() {
		for i := range f.halves {
			copyHalf(p, i)
		}
		quads := (f.dwords + quad - 1) / quad
		for i := range quads {
			p.prefetch(i, quads)
			prefetchShare(at(nextRows, 0), p.bytes(), i, quads)
			// The last quad may overlap the one before, so that it ends with the block.
			copyQuad(p, min(i*quad, f.dwords-quad))
		}
		advance(p.weights, p.bytes())
		advance(nextRows, p.bytes())
		for _, base := range bases {
			advance(base, p.bytes()/lanes)
		}
	})
}

func (p *packer) storedHalf(row, i int) mem {
	if p.halvesLast {
		return p.rows[row].Offset(4*p.dwords + 2*i)
	}
	return p.rows[row].Offset(2 * i)
}

func (p *packer) storedDword(row, i int) mem {
	if p.halvesLast {
		return p.rows[row].Offset(4 * i)
	}
	return p.rows[row].Offset(2*p.halves + 4*i)
}

func copyWord(from, to mem) {
	word := asm.GP32()
	asm.MOVWLZX(from, word)
	asm.MOVW(word.As16(), to)
}

func (p *packer) packHalf(i int) {
	for row := range lanes {
		copyWord(p.storedHalf(row, i), p.halfAt(i).Offset(2*row))
	}
}

func (p *packer) unpackHalf(i int) {
	for row := range lanes {
		copyWord(p.halfAt(i).Offset(2*row), p.storedHalf(row, i))
	}
}

// rearrangementOf returns one that does nothing for a dword that stays as it is.
func (p *packer) rearrangementOf(dword int) rearrangement {
	for _, r := range p.rearranged {
		if dword >= r.first && dword < r.end && (dword-r.first)%r.step == 0 {
			return r
		}
	}
	return rearrangement{}
}

func (p *packer) packQuad(first int) {
	var v [quad]vec
	for row := range v {
		v[row] = asm.YMM()
		asm.VBROADCASTI128(p.storedDword(row, first), v[row])
		asm.VINSERTI128(imm(1), p.storedDword(row+quad, first), v[row], v[row])
	}
	v = transpose(v)
	for i := range v {
		r := p.rearrangementOf(first + i)
		if r.paired {
			v[i-1], v[i] = splitBytes(v[i-1], v[i])
		}
		v[i] = r.permutation.apply(v[i])
	}
	for i := range v {
		asm.VMOVDQU(v[i], p.dwordAt(first+i))
	}
}

func (p *packer) unpackQuad(first int) {
	var v [quad]vec
	for i := range v {
		r := p.rearrangementOf(first + i)
		v[i] = r.permutation.undo(inRegister(p.dwordAt(first + i)))
		if r.paired {
			v[i-1], v[i] = joinBytes(v[i-1], v[i])
		}
	}
	for row, both := range transpose(v) {
		asm.VMOVDQU(both.AsX(), p.storedDword(row, first))
		asm.VEXTRACTI128(imm(1), both, p.storedDword(row+quad, first))
	}
}
