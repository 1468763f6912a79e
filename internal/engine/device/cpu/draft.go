package cpu

import (
	"strata/internal/engine/device"
	"strata/internal/text/sample"
)

// Delay implements device.Operations.
func (d *Device) Delay(x device.Buffer, op *device.Delay, spans []device.Span) device.Buffer {
	out, dst := d.push(x.Rows, x.Cols)
	for s := range spans {
		span := &spans[s]
		last := newRing(state(span, op.StateOffset, op.StateBytes()), op.Width)
		for i := range span.Rows {
			copy(dst.row(span.First+i), last.at(span.Position+i-1))
			copy(last.at(span.Position+i), d.grid(x).row(span.First+i))
		}
	}
	return out
}

// Fuse implements device.Operations.
func (d *Device) Fuse(embedding, hidden device.Buffer, projection *device.Weight) device.Buffer {
	out, dst := d.push(hidden.Rows, hidden.Cols)
	defer d.Release(d.Mark())
	width, streams := embedding.Cols, hidden.Cols/embedding.Cols
	joined := d.temporary(hidden.Rows*streams, 2*width)
	for i := range joined.rows() {
		copy(joined.row(i), d.grid(embedding).row(i/streams))
		copy(joined.row(i)[width:], d.grid(hidden).values[i*width:])
	}
	d.multiply(grid{dst.values, width}, joined, projection)
	return out
}

// Likeliest implements device.Operations. It tries every token.
func (d *Device) Likeliest(x device.Buffer, output *device.Weight, _ device.Shortlist) device.Buffer {
	out, dst := d.push(x.Rows, 2)
	defer d.Release(d.Mark())
	logits := d.project(x, output)
	for row := range x.Rows {
		token, probability := sample.Likeliest(logits.row(row))
		dst.row(row)[0] = float32(token)
		dst.row(row)[1] = probability
	}
	return out
}
