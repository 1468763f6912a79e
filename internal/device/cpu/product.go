package cpu

import (
	"strata/internal/arena"
	"strata/internal/device"
	"strata/internal/device/cpu/kernel"
)

const (
	// floatTokens at a time are a whole number of the float kernels' groups.
	floatTokens = 48
	// minStripRows is the fewest that every kernel takes at full speed.
	minStripRows = 2 * kernel.StripRows
	// A strip that several tiles of tokens pass over has to stay in the cache. One that is used once has only to keep
	// its assembly call short, since Go can't interrupt it.
	reusedStripBytes, streamedStripBytes = 256 << 10, 1 << 20
)

// tile is some tokens' activations, in the forms that the matrices at hand need.
type tile struct {
	tokens int
	floats []float32
	blocks []kernel.Block
}

func (w *worker) multiply(out []float32, stride int, m kernel.Matrix, x tile) {
	if m.Type.IsFloat() {
		w.MulFloat(out, stride, m, x.floats, x.tokens)
	} else {
		w.MulQuantised(out, stride, m, x.blocks, x.tokens)
	}
}

// quantise fills the tile's blocks from its floats.
func (w *worker) quantise(x tile) {
	cols := len(x.floats) / x.tokens
	for t := range x.tokens {
		w.Quantise(x.blocks[t:], x.tokens, x.floats[t*cols:][:cols])
	}
}

// evenTile is the size of the fewest tiles of at most limit tokens that are all about the same.
func evenTile(tokens, limit int) int { return ceilDiv(tokens, ceilDiv(tokens, limit)) }

// stripRows sizes the next piece of work from what is left. Pieces shrink towards a job's end, so that most of the
// work is done in long runs and the workers still finish together.
func (d *Device) stripRows(leftBytes, rowBytes, limitBytes int) int {
	return max(1, min(leftBytes/(2*d.threads), limitBytes)/rowBytes/minStripRows) * minStripRows
}

// productJob multiplies one input by several matrices, which share its quantisation.
type productJob struct {
	x, out     grid
	blockRoom  arena.Scratch[kernel.Block]
	blocks     []kernel.Block
	tileTokens int
	pieces     []productPiece
}

type productPiece struct {
	strip              kernel.Matrix
	col, first, tokens int
}

// MatMul implements device.Operations.
func (d *Device) MatMul(x device.Buffer, matrices []*device.Weight) device.Buffer {
	cols := 0
	for _, m := range matrices {
		cols += m.Rows
	}
	out, dst := d.push(x.Rows, cols)
	d.multiply(dst, d.grid(x), matrices...)
	return out
}

// project is MatMul into a temporary.
func (d *Device) project(x device.Buffer, matrices ...*device.Weight) grid {
	return d.grid(d.MatMul(x, matrices))
}

func (d *Device) multiply(out, x grid, matrices ...*device.Weight) {
	j, rows := &d.product, x.rows()
	j.x, j.out, j.blocks, j.pieces = x, out, nil, j.pieces[:0]
	j.tileTokens = evenTile(rows, kernel.MaxTokens)
	leftBytes, limitBytes := 0, streamedStripBytes
	if rows > j.tileTokens {
		limitBytes = reusedStripBytes
	}
	for _, m := range matrices {
		leftBytes += int(m.StoredBytes())
		if !m.Type.IsFloat() && j.blocks == nil {
			j.blocks = j.blockRoom.Take(len(x.values) / kernel.BlockValues)
			d.run((*quantiseJob)(j), ceilDiv(rows, j.tileTokens))
		}
	}
	col := 0
	for _, m := range matrices {
		matrix, rowBytes, tokens := d.matrix(m, 0), m.Type.RowBytes(m.Cols), j.tileTokens
		if m.Type.IsFloat() {
			tokens = floatTokens
		}
		for row := 0; row < m.Rows; {
			strip := matrix.Strip(row, d.stripRows(leftBytes*ceilDiv(rows, tokens), rowBytes, limitBytes))
			for first := 0; first < rows; first += tokens {
				j.pieces = append(j.pieces, productPiece{strip, col, first, min(tokens, rows-first)})
			}
			row, col, leftBytes = row+strip.Rows, col+strip.Rows, leftBytes-strip.Rows*rowBytes
		}
	}
	d.run(j, len(j.pieces))
}

func (j *productJob) tile(first, tokens int) tile {
	x := tile{tokens: tokens, floats: j.x.values[first*j.x.cols:][:tokens*j.x.cols]}
	if j.blocks != nil {
		x.blocks = j.blocks[first*j.x.cols/kernel.BlockValues:]
	}
	return x
}

func (j *productJob) Do(w *worker, piece int) {
	p := &j.pieces[piece]
	w.multiply(j.out.values[p.first*j.out.cols+p.col:], j.out.cols, p.strip, j.tile(p.first, p.tokens))
}

type quantiseJob productJob

func (j *quantiseJob) Do(w *worker, piece int) {
	first := piece * j.tileTokens
	w.quantise((*productJob)(j).tile(first, min(j.tileTokens, j.x.rows()-first)))
}

// FeedForward implements device.Operations.
func (d *Device) FeedForward(x device.Buffer, op *device.FeedForward) device.Buffer {
	out, dst := d.push(x.Rows, op.Down.Rows)
	defer d.Release(d.Mark())
	d.finishFeedForward(dst, d.project(x, op.Gate, op.Up), op)
	return out
}

// finishFeedForward goes on from rows that begin with the results of Gate and Up.
func (d *Device) finishFeedForward(out, projected grid, op *device.FeedForward) {
	hidden := d.temporary(out.rows(), op.Gate.Rows)
	d.eachRow(rowJob{dst: hidden, x: projected, do: func(j *rowJob, w *worker, row int) {
		w.Silu(j.dst.row(row), j.x.row(row), j.x.row(row)[j.dst.cols:])
	}})
	d.multiply(out, hidden, op.Down)
}
