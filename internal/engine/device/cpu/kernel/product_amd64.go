package kernel

import (
	"strata/internal/files/quant"
)

// avx2 is the Set of every x86 variant, since they differ only in their products. It falls back on plain for the ends
// of vectors, and for odd sizes that no real model has.
type avx2 struct {
	plain
	products *products
	// zmmProducts, if not nil, replaces products for several tokens, and zmmFloats widens float arithmetic.
	zmmProducts *products
	zmmFloats   bool
	// permuting, if not nil, replaces zmmProducts for the types that it has, and products for those in oneToken.
	permuting     *products
	oneToken      TypeSet
	tables        *unpackerTables
	row, expanded []byte
	// overflows marks the bundles that are too large for the expanded kernels' sums, which is rare.
	overflows []bool
	// ragged takes the results of a panel whose last rows are padding.
	ragged   [BundleTokens * lanes]float32
	lastKeys [keysAtOnce]*byte
	// widenedRows lists the rows of a tile of an int8 cache, as floats.
	widenedRows []*byte
	attention   attentionRoom
}

// Several streams of reads bring a core more than one does. Quantised kernels change stream only between blocks, and
// gain nothing from more than two, which is also the number of panels in a 512-bit vector.
const quantisedStreams = 2

// reusedBytes of weights stay in the second-level cache while several bundles pass over them.
const reusedBytes = 256 << 10

// quantisedKernel takes count tokens, or one token and count streams of panels, which are streamBytes apart. A 512-bit
// kernel takes count tokens and two streams.
type quantisedKernel func(
	weights *byte, panels, blocks int, input *byte, count int, out *float32, stride int, table *byte, streamBytes int)

type kernelsByType [quant.Q2_0 + 1]quantisedKernel

// products has an instruction set's kernels for one token and for any number, and the loop that measures its limit.
type products struct {
	one, many kernelsByType
	spin      func(rounds int)
	// expands is set if many tokens go faster by mulExpanded.
	expands bool
}

func (*avx2) Round(dst Rounded, token int, x []float32) {
	round := roundSmall
	if dst.Group == WideGroup {
		round = roundWide
	}
	dst, token = dst.bundle(token, len(x))
	_ = dst.trailer(token, len(x)-1)
	round(&dst.codes(token, 0)[0], &dst.trailer(token, 0)[0], dst.Tokens, &x[0], len(x)/int(dst.Group))
}

func (k *avx2) MulQuantised(out []float32, stride int, m Matrix, x Rounded) {
	// Assembly checks no bounds.
	_ = out[(x.Tokens-1)*stride+m.Rows-1]
	_ = x.Data[GroupFor(m.Type).Bytes(m.Cols*x.Tokens)-1]
	_ = m.Data[PackedBytes(m.Type, m.Rows, m.Cols)-1]

	first, step := 0, m.Rows
	if k.products.expands && k.zmmProducts == nil {
		first = k.mulExpanded(out, stride, m, x)
	}
	if x.Tokens > BundleTokens {
		step = max(1, reusedBytes/m.Type.RowBytes(m.Cols)/StripRows) * StripRows
	}
	for row := first; row < m.Rows; row += step {
		for token := 0; token < x.Tokens; token += BundleTokens {
			bundle, _ := x.bundle(token, m.Cols)
			k.mulBundle(out[token*stride+row:], stride, m.Strip(row, step), bundle)
		}
	}
}

func (k *avx2) mulBundle(out []float32, stride int, m Matrix, x Rounded) {
	tokens, input, table := x.Tokens, &x.Data[0], k.tables.loads[m.Type]
	kernel := k.products.many[m.Type]
	if tokens == 1 {
		kernel = k.products.one[m.Type]
	}
	blocks, rowBytes := m.Cols/m.Type.BlockValues(), m.Type.RowBytes(m.Cols)
	first, whole := 0, m.Rows/lanes*lanes
	rows := whole / (quantisedStreams * lanes) * lanes // in each stream
	switch zmm, zmmTable := k.zmmKernel(m.Type, tokens); {
	case rows > 0 && zmm != nil:
		zmm(&m.Data[0], rows/lanes, blocks, input, tokens, &out[0], stride, zmmTable, rows*rowBytes)
		first = quantisedStreams * rows
	case rows > 0 && tokens == 1:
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

// zmmKernel gives the 512-bit kernel for a product and its table, or nil.
func (k *avx2) zmmKernel(t quant.Type, tokens int) (quantisedKernel, *byte) {
	switch {
	case tokens == 1 && k.oneToken[t]:
		return k.permuting.one[t], k.tables.permutes[t]
	case tokens == 1 || k.zmmProducts == nil:
		return nil, nil
	case k.permuting != nil && k.permuting.many[t] != nil:
		return k.permuting.many[t], k.tables.permutes[t]
	}
	return k.zmmProducts.many[t], k.tables.loads[t]
}

func (k *avx2) copyRagged(out []float32, stride, rows, height, tokens int) {
	for t := range tokens {
		copy(out[t*stride:][:rows], k.ragged[t*height:])
	}
}
