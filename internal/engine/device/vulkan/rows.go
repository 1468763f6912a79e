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
	d.fill("gather", constants{}, dst).in(d.grid(x).floats).in(list)
	return out
}

// addition is an update of a residual. If a norm of the residual comes next, one dispatch does both.
type addition struct {
	residual, y grid
	gates       region
	family      int // which finds its command
}

// Add implements device.Operations.
func (d *Device) Add(residual, y device.Buffer) { d.addStreams(residual, y, region{}) }

// WriteStreams implements device.Operations.
func (d *Device) WriteStreams(residual, y, gates device.Buffer) {
	d.addStreams(residual, y, d.grid(gates).floats)
}

func (d *Device) addStreams(residual, y device.Buffer, gates region) {
	a := addition{d.changing(residual), d.grid(y), gates, d.newFamily()}
	d.fill("add", constants{}, a.residual).in(a.y.floats).in(gates).numbers(y.Cols).among(a.family)
	d.lastAdd = a
}

// Norm implements device.Operations.
func (d *Device) Norm(x device.Buffer, n device.Norm) device.Buffer {
	out, dst := d.push(x.Rows, x.Cols, forms{true, n.Width%runValues == 0})
	d.norm(dst, d.grid(x), n)
	return out
}

func powerOfTwo(atLeast int) int { return 1 << bits.Len(uint(max(atLeast, 1)-1)) }

// normTeams dispatches a shader that is built on shaders/norm.glsl, and has two constants of its own.
func (d *Device) normTeams(shader string, dst grid, width, third, fourth int) builder {
	lanes := min(max(4, powerOfTwo(ceilDiv(width, ownValues))), groupThreads)
	return d.folded(shader, constants{width, lanes, third, fourth}, dst.rows*dst.cols/width*lanes).output(dst)
}

func (d *Device) norm(dst, x grid, n device.Norm) {
	var a addition
	if d.joinsLastAdd(dst, x, n.Width) {
		last := len(d.list.notes) - 1
		a = d.lastAdd
		d.list.commands = d.list.commands[:last]
		d.list.notes = d.list.notes[:last]
	}
	b := d.normTeams("norm", dst, n.Width, x.cols/n.Width, 0).
		in(x.floats).constant(d.vector(n.Weight)).in(a.y.floats).in(a.gates).float(n.Epsilon)
	b.writes(a.residual.floats.extent())
}

// followsLastAdd reports whether the last command is an addition to x.
func (d *Device) followsLastAdd(x grid) bool {
	notes := d.list.notes
	return len(notes) > 0 && notes[len(notes)-1].family == d.lastAdd.family && d.lastAdd.residual == x
}

// joinsLastAdd reports whether a norm can do the last addition too. That one's inputs have been released, so the norm's
// output must not lie where they do.
func (d *Device) joinsLastAdd(dst, x grid, width int) bool {
	a := &d.lastAdd
	spares := func(r region) bool { return !dst.floats.overlaps(r) && !dst.runs.overlaps(r) }
	return d.followsLastAdd(x) && a.y.cols == width && spares(a.y.floats) && spares(a.gates)
}

// skipPast moves the work stack's top past a released region that still has to be read.
func (d *Device) skipPast(r region) {
	if s := &d.work; s.top.block < len(s.blocks) && s.blocks[s.top.block].buffer == r.buffer {
		s.top.offset = max(s.top.offset, roundUp(r.offset+r.size, alignment))
	}
}

// ReadStreams implements device.Operations.
func (d *Device) ReadStreams(residual device.Buffer, op *device.GatedRead) (x, gates device.Buffer) {
	rows, streams := residual.Rows, residual.Cols/op.Norm.Width
	x, mean := d.push(rows, op.Norm.Width, bothForms)
	gates, gateValues := d.push(rows, streams, onlyFloats)
	defer d.unwind(d.work.top)

	lowering := []*device.Weight{op.Down, op.Inject}[:1+flag(op.Inject != nil)]
	// The logits come first, so that the norm lies beyond what the residual was last given.
	logits := d.temporary(rows, residual.Cols, onlyFloats)
	if d.followsLastAdd(d.grid(residual)) {
		d.skipPast(d.lastAdd.y.floats)
	}
	normed := d.temporary(rows, residual.Cols, forms{true, formsFor(lowering...).runs && op.Norm.Width%runValues == 0})
	d.norm(normed, d.grid(residual), op.Norm)
	low := d.project(normed, lowering...)
	hidden := d.temporary(rows, op.Down.Rows, formsFor(op.Up))
	d.fill("streams_low", constants{}, hidden).in(low.floats).out(gateValues.floats).numbers(low.cols, streams)
	d.multiply(logits, hidden, op.Up)
	d.fill("streams_mean", constants{}, mean).in(logits.floats).in(normed.floats).numbers(streams)
	return x, gates
}

// FeedForward implements device.Operations.
func (d *Device) FeedForward(x device.Buffer, op *device.FeedForward) device.Buffer {
	out, dst := d.push(x.Rows, op.Down.Rows, onlyFloats)
	defer d.unwind(d.work.top)
	both := d.project(d.grid(x), op.Gate, op.Up)
	hidden := d.temporary(x.Rows, op.Gate.Rows, formsFor(op.Down))
	d.fill("glu", constants{}, hidden).in(both.floats)
	d.multiply(dst, hidden, op.Down)
	return out
}

// Fuse implements device.Operations.
func (d *Device) Fuse(embedding, hidden device.Buffer, projection *device.Weight) device.Buffer {
	out, dst := d.push(hidden.Rows, hidden.Cols, onlyFloats)
	defer d.unwind(d.work.top)
	width, streams := embedding.Cols, hidden.Cols/embedding.Cols
	joined := d.temporary(hidden.Rows*streams, 2*width, formsFor(projection))
	d.fill("join", constants{}, joined).in(d.grid(embedding).floats).in(d.grid(hidden).floats).numbers(streams)
	d.multiply(grid{floats: dst.floats, rows: joined.rows, cols: width}, joined, projection)
	return out
}
