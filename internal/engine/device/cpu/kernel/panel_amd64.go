package kernel

import (
	"slices"
	"unsafe"

	"strata/internal/files/quant"
)

// SIMD kernels read matrices in panels, where each vector lane is a row. Packing only moves bits, so it loses
// nothing and takes no extra room.
//
// A float panel holds its 16 rows column by column. A quantised panel holds its 8 rows block by block: each 16-bit
// field of the 8 blocks side by side, then each dword of the rest side by side.
//
// Experts reach the GPU in this layout too, where vulkan/shaders/unpack.comp undoes it.

// panelLayout says how a quantised type's block is taken apart.
type panelLayout struct {
	halves     []int // offsets of the 16-bit fields, which are at one end of the block
	firstDword int   // offset of the rest
	rearranged []rearrangement
}

// rearrangement moves the bits of every step-th dword from first to before end.
type rearrangement struct {
	*bitPermutation
	first, end, step int
}

var panelLayouts = map[quant.Type]panelLayout{
	quant.Q2_0:    {[]int{0}, 2, []rearrangement{{spreadPairs, 0, 4, 1}}},
	quant.Q4_0:    {[]int{0}, 2, nil},
	quant.Q4_1:    {[]int{0, 2}, 4, nil},
	quant.Q5_0:    {[]int{0}, 2, []rearrangement{{spreadBits, 0, 1, 1}}},
	quant.Q5_1:    {[]int{0, 2}, 4, []rearrangement{{spreadBits, 0, 1, 1}}},
	quant.Q8_0:    {[]int{0}, 2, nil},
	quant.IQ4_NL:  {[]int{0}, 2, nil},
	quant.Q2_K:    {[]int{80, 82}, 0, nil},
	quant.Q3_K:    {[]int{108}, 0, nil},
	quant.Q4_K:    {[]int{0, 2}, 4, nil},
	quant.Q5_K:    {[]int{0, 2}, 4, nil},
	quant.Q6_K:    {[]int{208}, 0, nil},
	quant.IQ4_XS:  {[]int{0, 2}, 4, nil},
	quant.IQ2_XXS: {[]int{0}, 2, []rearrangement{{spreadSevens, 1, 16, 2}}},
	quant.IQ2_XS:  {[]int{0}, 2, []rearrangement{{splitIndices, 0, 16, 2}}},
	quant.IQ2_S:   {[]int{0}, 2, []rearrangement{{spreadBits, 8, 16, 1}, {spreadPairs, 16, 18, 1}}},
	quant.IQ3_XXS: {[]int{0}, 2, []rearrangement{{spreadSevens, 16, 24, 1}}},
	quant.IQ3_S:   {[]int{0}, 2, []rearrangement{{spreadBits, 16, 26, 1}}},
	quant.IQ1_S:   {[]int{0}, 2, nil},
	quant.IQ1_M:   {nil, 0, []rearrangement{{spreadNibbles, 8, 12, 1}}},
}

const (
	lanes       = 8
	vectorBytes = 32
)

// panelCopier packs or unpacks one whole panel.
type panelCopier func(panel, rows *byte, rowBytes, blocks int)

// packer has a quantised type's assembly. Float types, and rows that don't fill a panel, go through packRow and
// unpackRow, which are also the reference for the assembly.
type packer struct{ pack, unpack panelCopier }

func (*avx2) Pack(m Matrix, rows []byte) {
	rowBytes := m.Type.RowBytes(m.Cols)
	for i := packers[m.Type].pack.copyPanels(m, rows); i < m.Rows; i++ {
		packRow(m, i, rows[i*rowBytes:][:rowBytes])
	}
}

func (*avx2) Unpack(rows []byte, m Matrix) {
	rowBytes := m.Type.RowBytes(m.Cols)
	for i := packers[m.Type].unpack.copyPanels(m, rows); i < m.Rows; i++ {
		unpackRow(rows[i*rowBytes:][:rowBytes], m, i)
	}
}

// copyPanels returns the number of rows that it copied. It makes a call for each panel, since Go can't interrupt
// assembly.
func (c panelCopier) copyPanels(m Matrix, rows []byte) int {
	whole := m.Rows / lanes * lanes
	if c == nil || whole == 0 {
		return 0
	}
	rowBytes, blocks := m.Type.RowBytes(m.Cols), m.Cols/m.Type.BlockValues()
	size := whole * rowBytes
	_, _ = m.Data[size-1], rows[size-1] // assembly checks no bounds
	for at := 0; at < size; at += lanes * rowBytes {
		c(&m.Data[at], &rows[at], rowBytes, blocks)
	}
	return whole
}

func (k *avx2) Row(dst []float32, m Matrix, i int) {
	rowBytes := m.Type.RowBytes(m.Cols)
	k.row = slices.Grow(k.row[:0], rowBytes)[:rowBytes]
	unpackRow(k.row, m, i)
	m.Type.Decode(dst[:m.Cols], k.row)
}

func packRow(m Matrix, i int, row []byte) {
	height, size := PanelRows(m.Type), m.Type.BlockBytes()
	panel := m.Data[i/height*height*len(row):]
	if m.Type.IsFloat() {
		copyColumns(panel[floatLane(m.Type, i%height)*size:], height*size, row, size, size, m.Cols)
	} else {
		panelLayouts[m.Type].pack(panel, i%height, row, size)
	}
}

func unpackRow(row []byte, m Matrix, i int) {
	height, size := PanelRows(m.Type), m.Type.BlockBytes()
	panel := m.Data[i/height*height*len(row):]
	if m.Type.IsFloat() {
		copyColumns(row, size, panel[floatLane(m.Type, i%height)*size:], height*size, size, m.Cols)
	} else {
		panelLayouts[m.Type].unpack(row, panel, i%height, size)
	}
}

// floatLane is a row's place within a column. BF16 pairs rows i and i+8, so that a shift or a mask widens either.
func floatLane(t quant.Type, row int) int {
	if t == quant.BF16 {
		return row%lanes*2 + row/lanes
	}
	return row
}

// copyColumns copies n numbers of 2 or 4 bytes. It checks bounds only once, for speed.
func copyColumns(dst []byte, dstStride int, src []byte, srcStride, size, n int) {
	_, _ = dst[(n-1)*dstStride+size-1], src[(n-1)*srcStride+size-1]
	to, from := unsafe.Pointer(&dst[0]), unsafe.Pointer(&src[0])
	if size == 2 {
		for i := range n {
			*(*uint16)(unsafe.Add(to, i*dstStride)) = *(*uint16)(unsafe.Add(from, i*srcStride))
		}
		return
	}
	for i := range n {
		*(*uint32)(unsafe.Add(to, i*dstStride)) = *(*uint32)(unsafe.Add(from, i*srcStride))
	}
}

func (l panelLayout) pack(panel []byte, lane int, row []byte, blockBytes int) {
	for at := 0; at < len(row); at += blockBytes {
		block, fields := row[at:], panel[lanes*at:]
		for i, offset := range l.halves {
			*(*[2]byte)(fields[2*(i*lanes+lane):]) = [2]byte(block[offset:])
		}
		dwords := fields[2*lanes*len(l.halves)+4*lane:]
		copyColumns(dwords, vectorBytes, block[l.firstDword:], 4, 4, (blockBytes-2*len(l.halves))/4)
		for _, r := range l.rearranged {
			r.apply(&r.forward, dwords, vectorBytes)
		}
	}
}

func (l panelLayout) unpack(row, panel []byte, lane, blockBytes int) {
	for at := 0; at < len(row); at += blockBytes {
		block, fields := row[at:], panel[lanes*at:]
		for i, offset := range l.halves {
			*(*[2]byte)(block[offset:]) = [2]byte(fields[2*(i*lanes+lane):])
		}
		dwords := block[l.firstDword:]
		copyColumns(dwords, 4, fields[2*lanes*len(l.halves)+4*lane:], vectorBytes, 4, (blockBytes-2*len(l.halves))/4)
		for _, r := range l.rearranged {
			r.apply(&r.backward, dwords, 4)
		}
	}
}

// apply rearranges dwords that lie stride bytes apart.
func (r rearrangement) apply(table *permutationTable, dwords []byte, stride int) {
	for i := r.first; i < r.end; i += r.step {
		low := dwords[i*stride:]
		moved := table[0][low[0]] | table[1][low[1]] | table[2][low[2]] | table[3][low[3]]
		if r.bits == 64 {
			high := low[stride:]
			moved |= table[4][high[0]] | table[5][high[1]] | table[6][high[2]] | table[7][high[3]]
			le.PutUint32(high, uint32(moved>>32))
		}
		le.PutUint32(low, uint32(moved))
	}
}
