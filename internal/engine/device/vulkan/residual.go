package vulkan

import (
	"slices"

	"strata/internal/engine/device"
)

// A sublayer ends with an addition to the residual, perhaps of a mixture's sum, and the next begins with a norm. Each
// dispatch that waits for another costs a decode step about as much as one of these does. So a norm takes such commands
// off the end of the list, and does their work too.

const (
	// shaders/streams_finish.comp has a token's hidden values in shared memory, and its streams' sums in registers.
	mostFusedRank, mostFusedStreams = 1024, 8
	// mostRereadBytes take about as long over the bus as a dispatch takes to wait for another.
	mostRereadBytes = 32 << 10
)

// mixed is a mixture's result, and the parts that it is the sum of: see shaders/mixture.glsl.
type mixed struct {
	y, shared, scores, results grid
	weights, missed            region
	used                       int
	family                     int // which finds its command
}

func (m *mixed) inputs() [5]region {
	return [...]region{m.shared.floats, m.scores.floats, m.results.floats, m.weights, m.missed}
}

// rereadBytes is the CPU's sum again for each of a residual's streams after the first.
func (m *mixed) rereadBytes(residual grid) int64 {
	return m.missed.size * int64(residual.cols/max(m.y.cols, 1)-1)
}

func (b builder) mixture(m *mixed) builder {
	for _, r := range m.inputs() {
		b.in(r)
	}
	return b.numbers(m.scores.cols)
}

func (d *Device) combine(m mixed) {
	d.fill("combine", constants{4: m.used}.byFours(m.y.cols), m.y).mixture(&m).among(m.family)
	d.lastMixed = m
}

// addition is an update of a residual.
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
	d.fill("add", constants{}.byFours(y.Cols), a.residual).in(a.y.floats).in(gates).numbers(y.Cols).among(a.family)
	d.lastAdd = a
}

// joinable returns the addition to x that ends the list and the sum just before it, where a norm of groups of the given
// width can do them. The others are zero.
func (d *Device) joinable(x grid, width int) (a addition, m mixed) {
	fromEnd := func(back, family int) bool {
		notes := d.list.notes
		return family != 0 && len(notes) >= back && notes[len(notes)-back].family == family
	}
	if fromEnd(1, d.lastAdd.family) && d.lastAdd.residual == x && d.lastAdd.y.cols == width {
		a = d.lastAdd
	}
	// Each stream makes the sum for itself, which is quicker only for a few rows.
	cheap := x.rows <= d.tuning.FewRows && d.lastMixed.rereadBytes(x) <= mostRereadBytes
	if fromEnd(2, d.lastMixed.family) && d.lastMixed.y == a.y && cheap {
		m = d.lastMixed
	}
	return a, m
}

// Norm implements device.Operations.
func (d *Device) Norm(x device.Buffer, n device.Norm) device.Buffer {
	out, dst := d.push(x.Rows, x.Cols, forms{true, n.Width%runValues == 0})
	d.norm(dst, d.grid(x), n)
	return out
}

// normTeams dispatches a shader that is built on shaders/norm.glsl, whose two constants it sets.
func (d *Device) normTeams(shader string, c constants, dst grid, width int) builder {
	lanes := min(max(4, powerOfTwo(ceilDiv(width, ownValues))), groupThreads)
	c[0], c[1] = width, lanes
	return d.folded(shader, c, dst.rows*dst.cols/width*lanes).output(dst)
}

func (d *Device) norm(dst, x grid, n device.Norm) {
	// The inputs of those commands have been released, so the norm's output may lie where they do.
	overwrites := func(r region) bool { return dst.floats.overlaps(r) || dst.runs.overlaps(r) }
	a, m := d.joinable(x, n.Width)
	if overwrites(a.y.floats) || overwrites(a.gates) {
		a = addition{}
	}
	if inputs := m.inputs(); a.family == 0 || slices.ContainsFunc(inputs[:], overwrites) {
		m = mixed{}
	}
	d.list.drop(flag(a.family != 0) + flag(m.family != 0))

	c := constants{2: x.cols / n.Width, 3: flag(a.family != 0), 4: m.used}.byFours(n.Width)
	b := d.normTeams("norm", c, dst, n.Width).writes(a.residual.floats.extent()).writes(m.y.floats.extent()).
		in(x.floats).constant(d.vector(n.Weight)).in(a.y.floats).in(a.gates).float(n.Epsilon).mixture(&m)
	b.list.busBytes += m.rereadBytes(x)
}

// skipPast moves the work stack's top past a released region that still has to be read.
func (d *Device) skipPast(r region) {
	if s := &d.work; s.top.block < len(s.blocks) && s.blocks[s.top.block].buffer == r.buffer {
		s.top.offset = max(s.top.offset, roundUp(r.offset+r.size, alignment))
	}
}

// ReadStreams implements device.Operations.
func (d *Device) ReadStreams(residual device.Buffer, op *device.GatedRead) (x, gates device.Buffer) {
	rows, width, streams := residual.Rows, op.Norm.Width, residual.Cols/op.Norm.Width
	x, mean := d.push(rows, width, bothForms)
	gates, gateValues := d.push(rows, streams, onlyFloats)
	defer d.unwind(d.work.top)

	lowering := []*device.Weight{op.Down, op.Inject}[:1+flag(op.Inject != nil)]
	// The logits come first, so that they use the room that the norm has to leave alone.
	logits := d.temporary(rows, residual.Cols, onlyFloats)
	a, m := d.joinable(d.grid(residual), width)
	d.skipPast(a.y.floats)
	for _, r := range m.inputs() {
		d.skipPast(r)
	}
	normed := d.temporary(rows, residual.Cols, forms{true, formsFor(lowering...).runs && width%runValues == 0})
	d.norm(normed, d.grid(residual), op.Norm)
	low := d.project(normed, lowering...)

	rank := op.Up.Cols
	fits := rank%ownValues == 0 && rank <= mostFusedRank && streams <= mostFusedStreams
	if fits && rows <= d.tuning.FewRows && len(d.weights[op.Up.Index].strips) == 1 {
		d.finishStreams(mean, gateValues, low, normed, op.Up)
		return x, gates
	}
	hidden := d.temporary(rows, rank, formsFor(op.Up))
	d.fill("streams_low", constants{}, hidden).in(low.floats).out(gateValues.floats).numbers(low.cols, streams)
	d.multiply(logits, hidden, op.Up)
	d.fill("streams_mean", constants{streams}.byFours(width), mean).in(logits.floats).in(normed.floats)
	return x, gates
}

// finishStreams does the rest of a gated read of a few rows in one dispatch.
func (d *Device) finishStreams(mean, gates, low, normed grid, up *device.Weight) {
	tokens := streamedTokensFor(mean.rows)
	c := typeConstants(up.Type)
	c[3], c[4], c[5] = tokens, up.Cols, gates.cols
	b := d.dispatch("streams_finish", c, ceilDiv(mean.cols, runValues), ceilDiv(mean.rows, tokens), 1).
		costs(mean.rows*up.Rows*up.Cols).
		output(mean).in(low.floats).out(gates.floats).in(normed.floats).
		constant(d.weights[up.Index].strips[0].address).constant(d.codebooks[up.Type]).numbers(low.cols, mean.rows)
	b.note.madds = int64(mean.rows * up.Rows * up.Cols)
	b.note.weightBytes = up.StoredBytes()
}
