package kernel

import (
	"sync"
	"unsafe"

	"golang.org/x/sys/cpu"

	"strata/internal/files/quant"
)

var simdVariants = sync.OnceValue(func() (variants []Variant) {
	// Every processor with these two also converts half-precision floats.
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA {
		return nil
	}
	tables := unpackerTables()
	for _, set := range []struct {
		name     string
		usable   bool
		products *products
	}{
		{"AVX-VNNI", cpu.X86.HasAVXVNNI || standIn, &productsAVXVNNI},
		{"AVX-512 VNNI", cpu.X86.HasAVX512VNNI && cpu.X86.HasAVX512VL || standIn, &productsAVX512VNNI},
		{"AVX2", true, &productsAVX2},
	} {
		if v := (Variant{set.name, func() Set { return &avx2{products: set.products, tables: tables} }}); set.usable && v.trusted() {
			variants = append(variants, v)
		}
	}
	return variants
})

// Pause tells the processor that the caller is waiting in a loop.
func Pause() { pause() }

// avx2 serves the VNNI variants too, which differ only in their products. It leaves to plain the ends of vectors, and
// the odd sizes that no real model has.
type avx2 struct {
	plain
	products *products
	tables   map[quant.Type][]byte
	row      []byte
	// ragged takes the results of a panel whose last rows are padding.
	ragged   [MaxTokens * lanes]float32
	lastKeys [keysAtOnce]*byte
	// widenedRows lists the rows of a tile of an int8 cache, as floats.
	widenedRows []*byte
}

// Several streams of reads bring a core more than one does. Quantised kernels change stream only between blocks, and
// gain nothing from more than two.
const quantisedStreams, floatStreams = 2, 4

// quantisedKernel takes count tokens, or one token and count streams of panels.
type quantisedKernel func(weights *byte, panels, blocks int, input *byte, count int, out *float32, stride int, table *byte, streamBytes int)

// products has, by type, the kernels for one token and for any number.
type products [quant.Q2_0 + 1][2]quantisedKernel

func (*avx2) Round(dst Rounded, token int, x []float32) {
	round := roundSmall
	if dst.Group == WideGroup {
		round = roundWide
	}
	_ = dst.trailer(token, len(x)-1)
	round(&dst.codes(token, 0)[0], &dst.trailer(token, 0)[0], dst.Tokens, &x[0], len(x)/int(dst.Group))
}

func (k *avx2) MulQuantised(out []float32, stride int, m Matrix, x Rounded) {
	// Assembly checks no bounds.
	tokens := x.Tokens
	_, _, _ = out[(tokens-1)*stride+m.Rows-1], x.Data[GroupFor(m.Type).Bytes(m.Cols*tokens)-1], [MaxTokens]struct{}{}[tokens-1]
	_ = m.Data[PackedBytes(m.Type, m.Rows, m.Cols)-1]

	kernel, table := k.products[m.Type][min(tokens-1, 1)], unsafe.SliceData(k.tables[m.Type])
	blocks, input := m.Cols/m.Type.BlockValues(), &x.Data[0]
	first, whole, rowBytes := 0, m.Rows/lanes*lanes, m.Type.RowBytes(m.Cols)
	if rows := whole / (quantisedStreams * lanes) * lanes; tokens == 1 && rows > 0 {
		kernel(&m.Data[0], rows/lanes, blocks, input, quantisedStreams, &out[0], rows, table, rows*rowBytes)
		first = quantisedStreams * rows
	}
	if first < whole {
		kernel(&m.Data[first*rowBytes], (whole-first)/lanes, blocks, input, tokens, &out[first], stride, table, 0)
	}
	if whole < m.Rows {
		kernel(&m.Data[whole*rowBytes], 1, blocks, input, tokens, &k.ragged[0], lanes, table, 0)
		k.copyRagged(out[whole:], stride, m.Rows-whole, lanes, tokens)
	}
}

func (k *avx2) copyRagged(out []float32, stride, rows, height, tokens int) {
	for t := range tokens {
		copy(out[t*stride:][:rows], k.ragged[t*height:])
	}
}

type floatKernel func(weights *byte, columns int, input *float32, inputStride int, out *float32, stride int, resume bool)

const (
	floatPanelRows = 2 * lanes
	floatTokens    = 6
	// floatTileBytes of a panel stay in the first-level cache while all tokens pass over them.
	floatTileBytes = 16 << 10
)

// floatKernels are for 1 to floatTokens tokens.
var floatKernels = [...][floatTokens]floatKernel{
	quant.F32:  {mulF32By1, mulF32By2, mulF32By3, mulF32By4, mulF32By5, mulF32By6},
	quant.F16:  {mulF16By1, mulF16By2, mulF16By3, mulF16By4, mulF16By5, mulF16By6},
	quant.BF16: {mulBF16By1, mulBF16By2, mulBF16By3, mulBF16By4, mulBF16By5, mulBF16By6},
}

// streamKernels are for one token, in floatStreams streams and in half as many.
var streamKernels = [...][2]floatKernel{
	quant.F32:  {mulF32In4Streams, mulF32In2Streams},
	quant.F16:  {mulF16In4Streams, mulF16In2Streams},
	quant.BF16: {mulBF16In4Streams, mulBF16In2Streams},
}

func (k *avx2) MulFloat(out []float32, stride int, m Matrix, x []float32, tokens int) {
	_, _, _ = out[(tokens-1)*stride+m.Rows-1], x[tokens*m.Cols-1], m.Data[PackedBytes(m.Type, m.Rows, m.Cols)-1]

	kernels, size := &floatKernels[m.Type], m.Type.BlockBytes()
	first, whole := 0, m.Rows/floatPanelRows*floatPanelRows
	for i := 0; tokens == 1 && i < len(streamKernels[m.Type]); i++ {
		streams := floatStreams >> i
		rows := (whole - first) / (streams * floatPanelRows) * floatPanelRows
		for row := first; row < first+rows; row += floatPanelRows {
			streamKernels[m.Type][i](&m.Data[row*m.Cols*size], m.Cols, &x[0], rows*m.Cols*size, &out[row], rows, false)
		}
		first += streams * rows
	}
	tile := m.Cols
	if tokens > floatTokens {
		tile = floatTileBytes / (floatPanelRows * size)
	}
	for col := 0; col < m.Cols; col += tile {
		for row := first; row < whole; row += floatPanelRows {
			weights := &m.Data[(row*m.Cols+col*floatPanelRows)*size]
			for t := 0; t < tokens; t += floatTokens {
				kernel := kernels[min(floatTokens, tokens-t)-1]
				kernel(weights, min(tile, m.Cols-col), &x[t*m.Cols+col], m.Cols, &out[t*stride+row], stride, col > 0)
			}
		}
	}
	for t := 0; whole < m.Rows && t < tokens; t += floatTokens {
		n := min(floatTokens, tokens-t)
		kernels[n-1](&m.Data[whole*m.Cols*size], m.Cols, &x[t*m.Cols], m.Cols, &k.ragged[0], floatPanelRows, false)
		k.copyRagged(out[t*stride+whole:], stride, m.Rows-whole, floatPanelRows, n)
	}
}
