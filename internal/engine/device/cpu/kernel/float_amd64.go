package kernel

import "strata/internal/files/quant"

// floatKernel adds to out if resume is set. Its panels are inputStride columns long.
type floatKernel func(
	weights *byte, columns int, input *float32, inputStride int, out *float32, stride int, resume bool)

const (
	floatPanelRows = 2 * lanes
	// Several streams of reads bring a core more than one does.
	floatStreams = 4
)

// floatTiling is a family of kernels, and how a product is cut up for them.
type floatTiling struct {
	rows int
	// tileBytes of the weights stay in the cache while all tokens pass over them.
	tileBytes int
	// kernels are by type, for 1 token, 2 tokens and so on.
	kernels [quant.BF16 + 1][]floatKernel
}

var avx2Tiling = floatTiling{floatPanelRows, 16 << 10, [...][]floatKernel{
	quant.F32:  {mulF32By1, mulF32By2, mulF32By3, mulF32By4, mulF32By5, mulF32By6},
	quant.F16:  {mulF16By1, mulF16By2, mulF16By3, mulF16By4, mulF16By5, mulF16By6},
	quant.BF16: {mulBF16By1, mulBF16By2, mulBF16By3, mulBF16By4, mulBF16By5, mulBF16By6},
}}

var zmmTiling = floatTiling{2 * floatPanelRows, 64 << 10, [...][]floatKernel{
	quant.F32: {
		mulF32By1ZMM, mulF32By2ZMM, mulF32By3ZMM, mulF32By4ZMM, mulF32By5ZMM, mulF32By6ZMM,
		mulF32By7ZMM, mulF32By8ZMM,
	},
	quant.F16: {
		mulF16By1ZMM, mulF16By2ZMM, mulF16By3ZMM, mulF16By4ZMM, mulF16By5ZMM, mulF16By6ZMM,
		mulF16By7ZMM, mulF16By8ZMM,
	},
	quant.BF16: {
		mulBF16By1ZMM, mulBF16By2ZMM, mulBF16By3ZMM, mulBF16By4ZMM, mulBF16By5ZMM, mulBF16By6ZMM,
		mulBF16By7ZMM, mulBF16By8ZMM,
	},
}}

// streamKernels are for one token, in floatStreams streams and in half as many.
var streamKernels = [...][2]floatKernel{
	quant.F32:  {mulF32In4Streams, mulF32In2Streams},
	quant.F16:  {mulF16In4Streams, mulF16In2Streams},
	quant.BF16: {mulBF16In4Streams, mulBF16In2Streams},
}

func (k *avx2) MulFloat(out []float32, stride int, m Matrix, x []float32, tokens int) {
	// Assembly checks no bounds.
	_ = out[(tokens-1)*stride+m.Rows-1]
	_ = x[tokens*m.Cols-1]
	_ = m.Data[PackedBytes(m.Type, m.Rows, m.Cols)-1]

	done := 0
	if tokens == 1 {
		done = mulInStreams(out, m, x)
	} else if k.zmmFloats {
		done = zmmTiling.multiply(out, stride, m, 0, x, tokens)
	}
	done = avx2Tiling.multiply(out, stride, m, done, x, tokens)
	if done == m.Rows {
		return
	}
	kernels, lastPanel := avx2Tiling.kernels[m.Type], &m.Data[done*m.Type.RowBytes(m.Cols)]
	for t := 0; t < tokens; t += len(kernels) {
		n := min(len(kernels), tokens-t)
		kernels[n-1](lastPanel, m.Cols, &x[t*m.Cols], m.Cols, &k.ragged[0], floatPanelRows, false)
		k.copyRagged(out[t*stride+done:], stride, m.Rows-done, floatPanelRows, n)
	}
}

// mulInStreams multiplies one token by as many rows as fill the streams, and returns their number.
func mulInStreams(out []float32, m Matrix, x []float32) (done int) {
	rowBytes := m.Type.RowBytes(m.Cols)
	for i, kernel := range streamKernels[m.Type] {
		streams := floatStreams >> i
		rows := (m.Rows - done) / (streams * floatPanelRows) * floatPanelRows
		for row := done; row < done+rows; row += floatPanelRows {
			kernel(&m.Data[row*rowBytes], m.Cols, &x[0], rows*rowBytes, &out[row], rows, false)
		}
		done += streams * rows
	}
	return done
}

// multiply takes as many rows from first on as fill its kernels, and returns the row after them.
func (f *floatTiling) multiply(out []float32, stride int, m Matrix, first int, x []float32, tokens int) (end int) {
	kernels, size := f.kernels[m.Type], m.Type.BlockBytes()
	end = m.Rows - (m.Rows-first)%f.rows
	tile := m.Cols
	if tokens > len(kernels) {
		tile = f.tileBytes / (f.rows * size)
	}
	for col := 0; col < m.Cols; col += tile {
		for row := first; row < end; row += f.rows {
			weights := &m.Data[(row*m.Cols+col*floatPanelRows)*size]
			for t := 0; t < tokens; t += len(kernels) {
				kernel := kernels[min(len(kernels), tokens-t)-1]
				kernel(weights, min(tile, m.Cols-col), &x[t*m.Cols+col], m.Cols, &out[t*stride+row], stride, col > 0)
			}
		}
	}
	return end
}
