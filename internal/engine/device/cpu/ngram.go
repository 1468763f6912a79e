package cpu

import (
	"math"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/kernel"
)

// leastAgreement keeps the gate's square root away from its infinite slope at 0.
const leastAgreement = 1e-6

// ngramJob has a piece for each stream of each span.
type ngramJob struct {
	device   *Device
	op       *device.NGram
	spans    []device.Span
	streams  int
	residual grid
	// projected has every stream's key, then the value.
	projected grid
}

// NGram implements device.Operations.
func (d *Device) NGram(residual, embeddings device.Buffer, op *device.NGram, spans []device.Span) {
	defer d.Release(d.Mark())
	streams := residual.Cols / op.Value.Rows
	d.ngram = ngramJob{d, op, spans, streams, d.grid(residual), d.project(embeddings, op.Key, op.Value)}
	d.run(&d.ngram, len(spans)*streams)
}

func (j *ngramJob) Do(w *worker, piece int) {
	d, op, width := j.device, j.op, j.op.Value.Rows
	span, first := &j.spans[piece/j.streams], piece%j.streams*width
	conv := d.convolution(op.Conv, op.Dilation, state(span, op.StateOffset, op.StateBytes()))
	a, b := sized(&w.floats[0], width), sized(&w.floats[1], width)
	for i := range span.Rows {
		stream, projected := j.residual.row(span.First + i)[first:][:width], j.projected.row(span.First+i)
		d.norm(op.KeyNorm).from(first).apply(w, a, projected[first:])
		d.norm(op.QueryNorm).from(first).apply(w, b, stream)
		agreement := float64(w.Dot(a, b) * inverseRoot(float32(width)))
		var logit float64
		if agreement != 0 {
			logit = math.Copysign(math.Sqrt(max(math.Abs(agreement), leastAgreement)), agreement)
		}
		w.Scale(a, projected[j.residual.cols:], kernel.Logistic(float32(logit)))
		w.AddScaled(stream, a, 1)
		d.norm(op.ConvNorm).from(first).apply(w, a, a)
		conv.step(w, b, a, first, span.Position+i)
		w.AddScaled(stream, b, 1)
	}
}
