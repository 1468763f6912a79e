package kernel

import (
	"slices"
	"unsafe"

	"strata/internal/files/quant"
)

const (
	headsAtOnce = 3
	keysAtOnce  = 4
	wideStrip   = 4 * lanes
	// cachedTileBytes of the KV cache stay in the first-level cache while all heads pass over them.
	cachedTileBytes = 16 << 10
)

type (
	scoreKernel func(scores *float32, stride int, queries *float32, width int, rows **byte, fours int)
	mixKernel   func(out *float32, width int, weights *float32, stride int, rows **byte, n, offset int)
)

// attentionKernels are for one type of row, by the number of heads.
type attentionKernels struct {
	valueBytes         int
	score              [headsAtOnce]scoreKernel
	wideMix, narrowMix [headsAtOnce]mixKernel
	// The 512-bit kernels are by pairs of heads, and mix two wide strips.
	zmmScore [headsAtOnce]scoreKernel
	zmmMix   [headsAtOnce]mixKernel
}

var halfRowKernels = attentionKernels{
	valueBytes: 2,
	score:      [...]scoreKernel{scoreF16By1, scoreF16By2, scoreF16By3},
	wideMix:    [...]mixKernel{mix32F16By1, mix32F16By2, mix32F16By3},
	narrowMix:  [...]mixKernel{mix8F16By1, mix8F16By2, mix8F16By3},
	zmmScore:   [...]scoreKernel{scoreF16By2ZMM, scoreF16By4ZMM, scoreF16By6ZMM},
	zmmMix:     [...]mixKernel{mix64F16By2ZMM, mix64F16By4ZMM, mix64F16By6ZMM},
}

var floatRowKernels = attentionKernels{
	valueBytes: 4,
	score:      [...]scoreKernel{scoreF32By1, scoreF32By2, scoreF32By3},
	wideMix:    [...]mixKernel{mix32F32By1, mix32F32By2, mix32F32By3},
	narrowMix:  [...]mixKernel{mix8F32By1, mix8F32By2, mix8F32By3},
	zmmScore:   [...]scoreKernel{scoreF32By2ZMM, scoreF32By4ZMM, scoreF32By6ZMM},
	zmmMix:     [...]mixKernel{mix64F32By2ZMM, mix64F32By4ZMM, mix64F32By6ZMM},
}

// kernelsFor also gives the number of rows in a tile.
func kernelsFor(t quant.Type, width int) (kernels *attentionKernels, tileRows int) {
	kernels = &floatRowKernels
	if t == quant.F16 {
		kernels = &halfRowKernels
	}
	return kernels, max(1, cachedTileBytes/(width*kernels.valueBytes*keysAtOnce)) * keysAtOnce
}

// scoreFor gives the kernel for as many of some heads as one can take, and their number.
func (a *attentionKernels) scoreFor(heads int, zmm bool) (scoreKernel, int) {
	if pairs := min(headsAtOnce, heads/2); zmm && pairs > 0 {
		return a.zmmScore[pairs-1], 2 * pairs
	}
	n := min(headsAtOnce, heads)
	return a.score[n-1], n
}

// mixFor gives the kernels for as many of some columns as one can take, that number, and how many
// heads each kernel takes more than the one before.
func (a *attentionKernels) mixFor(cols, heads int, zmm bool) (kernels *[headsAtOnce]mixKernel, strip, together int) {
	switch {
	case zmm && cols >= 2*wideStrip && heads%2 == 0:
		return &a.zmmMix, 2 * wideStrip, 2
	case cols >= wideStrip:
		return &a.wideMix, wideStrip, 1
	}
	return &a.narrowMix, lanes, 1
}

// tile returns up to n rows from first on, as floats. An int8 tile is widened once for all heads.
func (k *avx2) tile(c Cached, first, n, offset, width int) (rows []*byte, rowOffset int) {
	rows = c.Rows[first:min(first+n, len(c.Rows))]
	if c.Type != quant.Q8_0 {
		return rows, offset
	}
	k.widened = slices.Grow(k.widened[:0], n*width)[:n*width]
	k.widenedRows = k.widenedRows[:0]
	widenRows(&k.widened[0], &rows[0], len(rows), offset, width/tileValues)
	for i := range rows {
		k.widenedRows = append(k.widenedRows, (*byte)(unsafe.Pointer(&k.widened[i*width])))
	}
	return k.widenedRows, 0
}

func (k *avx2) Score(scores []float32, stride int, queries []float32, width int, keys Cached) {
	if width%lanes != 0 {
		k.plain.Score(scores, stride, queries, width, keys)
		return
	}
	heads := len(queries) / width
	_ = scores[(heads-1)*stride+len(keys.Rows)-1]
	kernels, tileRows := kernelsFor(keys.Type, width)
	for first := 0; first < len(keys.Rows); first += tileRows {
		rows, _ := k.tile(keys, first, tileRows, 0, width)
		whole := len(rows) &^ (keysAtOnce - 1)
		for h := 0; h < heads; {
			kernel, n := kernels.scoreFor(heads-h, k.zmmFloats)
			out := scores[h*stride+first:]
			if whole > 0 {
				kernel(&out[0], stride, &queries[h*width], width, &rows[0], whole/keysAtOnce)
			}
			if whole < len(rows) {
				for i := range k.lastKeys {
					k.lastKeys[i] = rows[min(whole+i, len(rows)-1)]
				}
				kernel(&k.ragged[0], keysAtOnce, &queries[h*width], width, &k.lastKeys[0], 1)
				k.copyRagged(out[whole:], stride, len(rows)-whole, keysAtOnce, n)
			}
			h += n
		}
	}
}

func (k *avx2) Mix(out []float32, width int, weights []float32, stride int, values Cached, offset int) {
	if width%lanes != 0 {
		k.plain.Mix(out, width, weights, stride, values, offset)
		return
	}
	heads := len(out) / width
	_ = weights[(heads-1)*stride+len(values.Rows)-1]
	kernels, tileRows := kernelsFor(values.Type, width)
	for first := 0; first < len(values.Rows); first += tileRows {
		rows, offset := k.tile(values, first, tileRows, offset, width)
		for col := 0; col < width; {
			mix, strip, together := kernels.mixFor(width-col, heads, k.zmmFloats)
			colOffset := offset + col*kernels.valueBytes
			for h := 0; h < heads; h += together * headsAtOnce {
				kernel := mix[min(headsAtOnce, (heads-h)/together)-1]
				kernel(&out[h*width+col], width, &weights[h*stride+first], stride, &rows[0], len(rows), colOffset)
			}
			col += strip
		}
	}
}

// Delta keeps the state in strips of columns, each of which stays in the first-level cache through all the steps.
func (k *avx2) Delta(next, state []float32, steps []DeltaStep) {
	if len(steps) == 0 {
		return
	}
	n, col := len(steps[0].Key), 0
	_, _ = next[n*n-1], state[n*n-1]
	for n-col >= lanes {
		step, strip := deltaStrip32, wideStrip
		switch {
		case n-col < wideStrip:
			step, strip = deltaStrip8, lanes
		case n-col >= 2*wideStrip && k.zmmFloats:
			step, strip = deltaStrips64ZMM, 2*wideStrip
		}
		from := &state[col*n]
		for i := range steps {
			s := &steps[i]
			value, out := &s.Value[:n][col], &s.Out[:n][col]
			step(&next[col*n], from, start(s.Query, n), start(s.Key, n), n, value, out, s.Decay, s.Rate, s.Overlap)
			from = &next[col*n]
		}
		col += strip
	}
	k.deltaFrom(col, next, state, steps)
}
