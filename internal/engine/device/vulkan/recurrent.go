package vulkan

import "strata/internal/engine/device"

// DeltaNet implements device.Operations. A layer's state is its matrices, the convolution's ring and the journal.
func (d *Device) DeltaNet(x device.Buffer, op *device.DeltaNet, spans []device.Span) device.Buffer {
	cols := op.ValueHeads * op.Width
	out, dst := d.push(x.Rows, cols, forms{true, op.Width%runValues == 0})
	defer d.unwind(d.work.top)
	table := d.describe(spans).table
	input := d.grid(x)
	prepared := d.temporary(x.Rows, op.KeyHeads*op.Width+op.JournalCols(), onlyFloats)
	mixed := d.temporary(x.Rows, cols, onlyFloats)
	matrices := part(states, op.StateOffset, 4*cols*op.Width)
	history := ring{spans: table, source: input, offset: int(matrices.to), rows: op.HistoryRows(), cols: op.Channels()}
	journal := ring{
		spans: table, source: prepared, col: op.KeyHeads * op.Width,
		offset: int(history.state().to), rows: device.MaxTentative, cols: op.JournalCols(),
	}

	shape := constants{op.Width, op.KeyHeads, op.ValueHeads, op.Conv.Cols}
	d.dispatch("delta_prepare", shape, d.subgroups(2*op.KeyHeads+op.ValueHeads), x.Rows, 1).reads(history.state()).
		ring(history).out(prepared.floats).
		constant(d.vector(op.Conv)).constant(d.vector(op.DecayScale)).constant(d.vector(op.DecayBias))

	// Each row depends on the one before. To make a row quick, as many threads share it as fill a cache line.
	lanes := min(d.gpu.SubgroupSize, 16)
	shape[3] = lanes
	const passes = 4 // over a matrix, for a row
	d.dispatch("delta_scan", shape, ceilDiv(cols*lanes, groupThreads), len(spans), 1).
		costs(passes * x.Rows * cols * op.Width).
		writes(matrices).writes(history.state()).reads(journal.state()).
		ring(history).ring(journal).in(prepared.floats).out(mixed.floats).numbers(op.StateOffset)

	shape = constants{2: op.ValueHeads, 3: flag(op.SiluGate)}.byFours(op.Width, x.Cols)
	d.normTeams("delta_output", shape, dst, op.Width).writes(journal.state()).
		ring(journal).in(mixed.floats).constant(d.vector(op.Norm.Weight)).
		in(input.floats.from(4 * op.Channels())).numbers(x.Cols).float(op.Norm.Epsilon)
	return out
}

// subgroups is the number of workgroups that have at least n subgroups.
func (d *Device) subgroups(n int) int { return ceilDiv(n*d.gpu.SubgroupSize, groupThreads) }

// NGram implements device.Operations.
func (d *Device) NGram(residual, embeddings device.Buffer, op *device.NGram, spans []device.Span) {
	defer d.unwind(d.work.top)
	table := d.describe(spans).table
	dst := d.changing(residual)
	width := op.Value.Rows
	projected := d.project(d.grid(embeddings), op.Key, op.Value)
	normed := d.temporary(dst.rows, dst.cols, onlyFloats)
	d.dispatch("ngram_gate", constants{}, dst.cols/width, dst.rows, 1).
		out(dst.floats).in(projected.floats).out(normed.floats).
		constant(d.vector(op.KeyNorm.Weight)).
		constant(d.vector(op.QueryNorm.Weight)).
		constant(d.vector(op.ConvNorm.Weight)).
		float(op.KeyNorm.Epsilon).float(op.QueryNorm.Epsilon).float(op.ConvNorm.Epsilon).numbers(width)
	history := ring{spans: table, source: normed, offset: op.StateOffset, rows: op.HistoryRows(), cols: dst.cols}
	d.fill("ngram_convolve", constants{}, dst).reads(history.state()).
		ring(history).constant(d.vector(op.Conv)).numbers(op.Conv.Cols, op.Dilation)
	d.remember(history)
}

// Delay implements device.Operations.
func (d *Device) Delay(x device.Buffer, op *device.Delay, spans []device.Span) device.Buffer {
	out, dst := d.push(x.Rows, x.Cols, onlyFloats)
	last := ring{
		spans: d.describe(spans).table, source: d.grid(x),
		offset: op.StateOffset, rows: op.StateBytes() / 4 / op.Width, cols: op.Width,
	}
	d.fill("delay", constants{}, dst).reads(last.state()).ring(last)
	d.remember(last)
	return out
}
