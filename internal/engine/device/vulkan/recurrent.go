package vulkan

import "strata/internal/engine/device"

// DeltaNet implements device.Operations. A layer's state is its matrices, the convolution's ring and the journal.
func (d *Device) DeltaNet(x device.Buffer, op *device.DeltaNet, spans []device.Span) device.Buffer {
	cols := op.ValueHeads * op.Width
	out, dst := d.push(x.Rows, cols, forms{true, op.Width%runValues == 0})
	defer d.unwind(d.work.top)
	table, input := d.describe(spans).table, d.grid(x)
	prepared, mixed := d.temporary(x.Rows, op.KeyHeads*op.Width+op.JournalCols(), onlyFloats), d.temporary(x.Rows, cols, onlyFloats)
	matrices := part(states, op.StateOffset, 4*cols*op.Width)
	history := ring{table, input, 0, int(matrices.to), op.HistoryRows(), op.Channels()}
	journal := ring{table, prepared, op.KeyHeads * op.Width, int(history.state().to), device.MaxTentative, op.JournalCols()}

	shape := constants{op.Width, op.KeyHeads, op.ValueHeads}
	d.dispatch("delta_prepare", shape, d.subgroups(2*op.KeyHeads+op.ValueHeads), x.Rows, 1).reads(history.state()).ring(history).
		out(prepared.floats).constant(d.vector(op.Conv)).constant(d.vector(op.DecayScale)).constant(d.vector(op.DecayBias)).numbers(op.Conv.Cols)

	// Rows follow one another, so a team is as wide as a cache line allows, to make each short.
	lanes := min(d.gpu.SubgroupSize, 16)
	shape[3] = lanes
	const passes = 4 // over a matrix, for a row
	d.dispatch("delta_scan", shape, ceilDiv(cols*lanes, groupThreads), len(spans), 1).costs(passes * x.Rows * cols * op.Width).
		writes(matrices).writes(history.state()).reads(journal.state()).
		ring(history).ring(journal).in(prepared.floats).out(mixed.floats).numbers(op.StateOffset)

	d.normTeams("delta_output", dst, op.Width, op.ValueHeads, flag(op.SiluGate)).writes(journal.state()).ring(journal).
		in(mixed.floats).constant(d.vector(op.Norm.Weight)).in(input.floats.from(4 * op.Channels())).numbers(x.Cols).float(op.Norm.Epsilon)
	return out
}

// subgroups is the number of workgroups that have at least n subgroups.
func (d *Device) subgroups(n int) int { return ceilDiv(n*d.gpu.SubgroupSize, groupThreads) }

// NGram implements device.Operations.
func (d *Device) NGram(residual, embeddings device.Buffer, op *device.NGram, spans []device.Span) {
	defer d.unwind(d.work.top)
	table, dst, width := d.describe(spans).table, d.changing(residual), op.Value.Rows
	projected, normed := d.project(d.grid(embeddings), op.Key, op.Value), d.temporary(dst.rows, dst.cols, onlyFloats)
	d.dispatch("ngram_gate", constants{}, dst.cols/width, dst.rows, 1).out(dst.floats).in(projected.floats).out(normed.floats).
		constant(d.vector(op.KeyNorm.Weight)).constant(d.vector(op.QueryNorm.Weight)).constant(d.vector(op.ConvNorm.Weight)).
		float(op.KeyNorm.Epsilon).float(op.QueryNorm.Epsilon).float(op.ConvNorm.Epsilon).numbers(width)
	history := ring{table, normed, 0, op.StateOffset, op.HistoryRows(), dst.cols}
	d.fill("ngram_convolve", constants{}, dst).reads(history.state()).ring(history).constant(d.vector(op.Conv)).numbers(op.Conv.Cols, op.Dilation)
	d.remember(history)
}

// Delay implements device.Operations.
func (d *Device) Delay(x device.Buffer, op *device.Delay, spans []device.Span) device.Buffer {
	out, dst := d.push(x.Rows, x.Cols, onlyFloats)
	last := ring{d.describe(spans).table, d.grid(x), 0, op.StateOffset, op.StateBytes() / 4 / op.Width, op.Width}
	d.fill("delay", constants{}, dst).reads(last.state()).ring(last)
	d.remember(last)
	return out
}
