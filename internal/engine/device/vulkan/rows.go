package vulkan

import (
	"math/bits"

	"strata/internal/engine/device"
)

// Embed implements device.Operations.
func (d *Device) Embed(table *device.Weight, tokens []int32, streams int) device.Buffer {
	out, dst := d.push(len(tokens), streams*table.Cols, onlyFloats)
	list, family := d.stageNumbers(tokens), d.newFamily()
	for _, s := range d.weights[table.Index].strips {
		d.dispatch("embed", typeConstants(table.Type), ceilDiv(table.Cols, runValues*groupThreads), len(tokens), 1).
			among(family).out(dst.floats).in(list).constant(s.address).constant(d.codebooks[table.Type]).
			numbers(s.first, s.rows, table.Cols, streams)
	}
	return out
}

// Gather implements device.Operations.
func (d *Device) Gather(x device.Buffer, rows []int32) device.Buffer {
	out, dst := d.push(len(rows), x.Cols, onlyFloats)
	list := d.stageNumbers(rows)
	d.fill("gather", constants{}.byFours(x.Cols), dst).in(d.grid(x).floats).in(list)
	return out
}

// SetStreams implements device.Operations.
func (d *Device) SetStreams(residual, y device.Buffer) {
	streams := residual.Cols / y.Cols
	rows := make([]int32, y.Rows*streams)
	for i := range rows {
		rows[i] = int32(i / streams)
	}
	list := d.stageNumbers(rows)
	dst := grid{floats: d.changing(residual).floats, rows: len(rows), cols: y.Cols}
	if y.Cols%4 == 0 {
		d.fill("gather", constants{}.byFours(y.Cols), dst).in(d.grid(y).floats).in(list)
		return
	}
	// The shader stores four numbers at once, and rows of this width may not be aligned for that.
	defer d.unwind(d.work.top)
	aligned := d.temporary(dst.rows, dst.cols, onlyFloats)
	d.fill("gather", constants{}, aligned).in(d.grid(y).floats).in(list)
	d.copy(dst.floats, aligned.floats)
}

func powerOfTwo(atLeast int) int { return 1 << bits.Len(uint(max(atLeast, 1)-1)) }

// activate multiplies the silu of each row's first half by its second.
func (d *Device) activate(dst, both grid) {
	d.fill("glu", constants{}.byFours(dst.cols), dst).in(both.floats)
}

// FeedForward implements device.Operations.
func (d *Device) FeedForward(x device.Buffer, op *device.FeedForward) device.Buffer {
	out, dst := d.push(x.Rows, op.Down.Rows, onlyFloats)
	defer d.unwind(d.work.top)
	both := d.project(d.grid(x), op.Gate, op.Up)
	hidden := d.temporary(x.Rows, op.Gate.Rows, formsFor(op.Down))
	d.activate(hidden, both)
	d.multiply(dst, hidden, op.Down)
	return out
}

// Fuse implements device.Operations.
func (d *Device) Fuse(embedding, hidden device.Buffer, projection *device.Weight) device.Buffer {
	out, dst := d.push(hidden.Rows, hidden.Cols, onlyFloats)
	defer d.unwind(d.work.top)
	width, streams := embedding.Cols, hidden.Cols/embedding.Cols
	joined := d.temporary(hidden.Rows*streams, 2*width, formsFor(projection))
	d.fill("join", constants{}.byFours(width), joined).
		in(d.grid(embedding).floats).in(d.grid(hidden).floats).numbers(streams)
	d.multiply(grid{floats: dst.floats, rows: joined.rows, cols: width}, joined, projection)
	return out
}
