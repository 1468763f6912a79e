package cpu

import (
	"slices"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/files/quant"
	"strata/internal/sys/arena"
)

const (
	// floatTokens at a time are a whole number of the float kernels' groups.
	floatTokens = 48
	// quantisedTokens at a time share the unpacking of their weights, which then takes a few percent of the time.
	quantisedTokens = 5 * kernel.BundleTokens
	// minStripRows is the fewest that every kernel takes at full speed.
	minStripRows = 2 * kernel.StripRows
	// A strip that several tiles of tokens pass over has to stay in the cache. One that is used once has only to keep
	// its assembly call short, since Go can't interrupt it.
	reusedStripBytes, streamedStripBytes = 256 << 10, 2 << 20
)

// groups are the two ways of rounding activations.
var groups = [2]kernel.Group{kernel.SmallGroup, kernel.WideGroup}

// forms says what some matrices need their input as.
type forms struct {
	floats  bool
	rounded [len(groups)]bool
}

func groupIndex(t quant.Type) int { return slices.Index(groups[:], kernel.GroupFor(t)) }

func formsFor(matrices ...*device.Weight) (f forms) {
	for _, m := range matrices {
		if m.Type.IsFloat() {
			f.floats = true
		} else {
			f.rounded[groupIndex(m.Type)] = true
		}
	}
	return f
}

// tile is some tokens' activations, in the forms that the matrices at hand need.
type tile struct {
	tokens  int
	floats  []float32
	rounded [len(groups)][]byte
}

// newTile has the worker's scratch space for its rounded forms.
func (w *worker) newTile(f forms, tokens, cols int) tile {
	x := tile{tokens: tokens}
	for i, group := range groups {
		if f.rounded[i] {
			x.rounded[i] = sized(&w.rounded[i], group.Bytes(tokens*cols))
		}
	}
	return x
}

// round fills in a token's rounded forms.
func (w *worker) round(x *tile, token int, values []float32) {
	for i, data := range x.rounded {
		if data != nil {
			w.Round(kernel.Rounded{Group: groups[i], Tokens: x.tokens, Data: data}, token, values)
		}
	}
}

func (w *worker) multiply(out []float32, stride int, m kernel.Matrix, x tile) {
	if m.Type.IsFloat() {
		w.MulFloat(out, stride, m, x.floats, x.tokens)
		return
	}
	i := groupIndex(m.Type)
	w.MulQuantised(out, stride, m, kernel.Rounded{Group: groups[i], Tokens: x.tokens, Data: x.rounded[i]})
}

// evenTile is the size of the fewest tiles of at most limit tokens that are all about the same.
func evenTile(tokens, limit int) int { return ceilDiv(tokens, ceilDiv(tokens, limit)) }

// stripRows sizes the next piece of work from what is left. Pieces shrink towards a job's end, so that most of the
// work is done in long runs and the workers still finish together.
func (d *Device) stripRows(leftBytes, rowBytes, limitBytes int) int {
	return max(1, min(leftBytes/(2*d.threads), limitBytes)/rowBytes/minStripRows) * minStripRows
}

// productJob multiplies one input by several matrices, which share its rounding.
type productJob struct {
	x, out  grid
	room    [len(groups)]arena.Scratch[byte]
	rounded [len(groups)][]byte
	pieces  []productPiece
}

type productPiece struct {
	strip              kernel.Matrix
	col, first, tokens int
}

// MatMul implements device.Operations.
func (d *Device) MatMul(x device.Buffer, matrices []*device.Weight) device.Buffer {
	out, dst := d.push(x.Rows, totalRows(matrices))
	d.multiply(dst, d.grid(x), matrices...)
	return out
}

func totalRows(matrices []*device.Weight) (rows int) {
	for _, m := range matrices {
		rows += m.Rows
	}
	return rows
}

// multiplyAlone is multiply for one worker, within a piece of another job.
func (d *Device) multiplyAlone(w *worker, out, x grid, matrices ...*device.Weight) {
	input := w.newTile(formsFor(matrices...), x.rows(), x.cols)
	input.floats = x.values
	for t := range input.tokens {
		w.round(&input, t, x.row(t))
	}
	col := 0
	for _, m := range matrices {
		rows := max(1, streamedStripBytes/m.Type.RowBytes(m.Cols)/minStripRows) * minStripRows
		for row := 0; row < m.Rows; row += rows {
			w.multiply(out.values[col+row:], out.cols, d.matrix(m, 0).Strip(row, rows), input)
		}
		col += m.Rows
	}
}

// project is MatMul into a temporary.
func (d *Device) project(x device.Buffer, matrices ...*device.Weight) grid {
	return d.grid(d.MatMul(x, matrices))
}

func (d *Device) multiply(out, x grid, matrices ...*device.Weight) {
	j, rows := &d.product, x.rows()
	j.x = x
	j.out = out
	j.pieces = j.pieces[:0]
	leftBytes, limitBytes := 0, streamedStripBytes
	if rows > kernel.BundleTokens {
		limitBytes = reusedStripBytes
	}
	for _, m := range matrices {
		leftBytes += int(m.StoredBytes())
	}
	needed := formsFor(matrices...)
	for i, group := range groups {
		j.rounded[i] = nil
		if needed.rounded[i] {
			j.rounded[i] = j.room[i].Take(group.Bytes(len(x.values)))
		}
	}
	if slices.Contains(needed.rounded[:], true) {
		d.run((*roundJob)(j), ceilDiv(rows, kernel.BundleTokens))
	}
	col := 0
	for _, m := range matrices {
		matrix, rowBytes, tokens := d.matrix(m, 0), m.Type.RowBytes(m.Cols), quantisedTokens
		if m.Type.IsFloat() {
			tokens = floatTokens
		}
		for row := 0; row < m.Rows; {
			strip := matrix.Strip(row, d.stripRows(leftBytes*ceilDiv(rows, tokens), rowBytes, limitBytes))
			for first := 0; first < rows; first += tokens {
				j.pieces = append(j.pieces, productPiece{strip, col, first, min(tokens, rows-first)})
			}
			row += strip.Rows
			col += strip.Rows
			leftBytes -= strip.Rows * rowBytes
		}
	}
	d.run(j, len(j.pieces))
}

func (j *productJob) tile(first, tokens int) tile {
	x := tile{tokens: tokens, floats: j.x.values[first*j.x.cols:][:tokens*j.x.cols]}
	for i, data := range j.rounded {
		if data != nil {
			x.rounded[i] = data[groups[i].Bytes(first*j.x.cols):]
		}
	}
	return x
}

func (j *productJob) Do(w *worker, piece int) {
	p := &j.pieces[piece]
	w.multiply(j.out.values[p.first*j.out.cols+p.col:], j.out.cols, p.strip, j.tile(p.first, p.tokens))
}

type roundJob productJob

func (j *roundJob) Do(w *worker, piece int) {
	first := piece * kernel.BundleTokens
	x := (*productJob)(j).tile(first, min(kernel.BundleTokens, j.x.rows()-first))
	for t := range x.tokens {
		w.round(&x, t, j.x.row(first+t))
	}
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
