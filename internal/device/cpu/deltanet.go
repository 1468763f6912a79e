package cpu

import (
	"math"

	"strata/internal/device"
	"strata/internal/device/cpu/kernel"
)

// unitEpsilon guards the division that gives queries and keys unit length.
const unitEpsilon = 1e-6

// deltaNetJob has a piece for each key head of each span. The piece takes its value heads through all the span's rows,
// so their states stay in one core's cache.
type deltaNetJob struct {
	device *Device
	op     *device.DeltaNet
	spans  []device.Span
	x, out grid
}

// DeltaNet implements device.Operations.
func (d *Device) DeltaNet(x device.Buffer, op *device.DeltaNet, spans []device.Span) device.Buffer {
	out, dst := d.push(x.Rows, op.ValueHeads*op.Width)
	d.deltaNet = deltaNetJob{d, op, spans, d.grid(x), dst}
	d.pool.Run(&d.deltaNet, len(spans)*op.KeyHeads)
	return out
}

func (j *deltaNetJob) Do(w *worker, piece int) {
	op, width := j.op, j.op.Width
	span, keyHead := &j.spans[piece/op.KeyHeads], piece%op.KeyHeads
	states := state(span, op.StateOffset, op.StateBytes())
	conv := j.device.convolution(op.Conv, 1, states[op.ValueHeads*width*width:])
	norm, decayScale, decayBias := j.device.norm(op.Norm), j.device.floats(op.DecayScale), j.device.floats(op.DecayBias)
	scratch := grid{sized(&w.floats[0], 3*width), width}
	query, key, value := scratch.row(0), scratch.row(1), scratch.row(2)

	for i := range span.Rows {
		x := j.x.row(span.First + i)
		convolve := func(dst []float32, head int) { conv.step(w, dst, x[head*width:], head*width, span.Position+i) }
		convolve(query, keyHead)
		convolve(key, op.KeyHeads+keyHead)
		w.Scale(query, query, inverseRoot((w.Dot(query, query)+unitEpsilon)*float32(width)))
		w.Scale(key, key, inverseRoot(w.Dot(key, key)+unitEpsilon))

		gates := x[op.Channels():]
		rates := gates[op.ValueHeads*width:]
		decays := rates[op.ValueHeads:]
		for h := keyHead; h < op.ValueHeads; h += op.KeyHeads {
			convolve(value, 2*op.KeyHeads+h)
			decay := float32(math.Exp(float64(decayScale[h]) * softplus(float64(decays[h]+decayBias[h]))))
			out := j.out.row(span.First + i)[h*width:][:width]
			w.Delta(out, states[h*width*width:], query, key, value, decay, kernel.Logistic(rates[h]))
			norm.apply(w, out, out)
			if op.SiluGate {
				w.Silu(out, gates[h*width:], out)
			} else {
				w.Sigmoid(out, gates[h*width:], out)
			}
		}
	}
}

func softplus(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }
