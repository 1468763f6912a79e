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
	d.run(&d.deltaNet, len(spans)*op.KeyHeads)
	return out
}

// deltaNetState is a layer's part of a sequence's state.
type deltaNetState struct {
	op       *device.DeltaNet
	matrices grid // by value head
	conv     convolution
	journal  ring
}

func (j *deltaNetJob) state(span *device.Span) deltaNetState {
	op := j.op
	all, size := state(span, op.StateOffset, op.StateBytes()), op.Width*op.Width
	matrices, history := op.ValueHeads*size, op.HistoryRows()*op.Channels()
	return deltaNetState{
		op, grid{all[:matrices], size},
		j.device.convolution(op.Conv, 1, all[matrices:][:history]),
		ring{all[matrices+history:], op.JournalCols()},
	}
}

// note is what updates a value head at a position: its key, its value, and its decay and rate.
func (s *deltaNetState) note(position, head int) (key, value, factors []float32) {
	op, row := s.op, s.journal.at(position)
	return row[head%op.KeyHeads*op.Width:][:op.Width], row[(op.KeyHeads+head)*op.Width:][:op.Width],
		row[(op.KeyHeads+op.ValueHeads)*op.Width+2*head:][:2]
}

func (j *deltaNetJob) Do(w *worker, piece int) {
	op, width := j.op, j.op.Width
	span, keyHead := &j.spans[piece/op.KeyHeads], piece%op.KeyHeads
	s, query := j.state(span), sized(&w.floats[0], width)
	norm, decayScale, decayBias := j.device.norm(op.Norm), j.device.floats(op.DecayScale), j.device.floats(op.DecayBias)
	// Tentative rows update copies of the matrices that never leave the cache.
	tentative := grid{sized(&w.floats[1], ceilDiv(op.ValueHeads, op.KeyHeads)*width*width), width * width}

	for h := keyHead; h < op.ValueHeads; h += op.KeyHeads {
		for position := span.Position - span.Replay; position < span.Position; position++ {
			key, value, factors := s.note(position, h)
			w.Delta(query, s.matrices.row(h), s.matrices.row(h), key, key, value, factors[0], factors[1])
		}
	}
	for i := range span.Rows {
		x, position := j.x.row(span.First+i), span.Position+i
		convolve := func(dst []float32, head int) { s.conv.step(w, dst, x[head*width:], head*width, position) }
		key, _, _ := s.note(position, keyHead)
		convolve(query, keyHead)
		convolve(key, op.KeyHeads+keyHead)
		w.Scale(query, query, inverseRoot((w.Dot(query, query)+unitEpsilon)*float32(width)))
		w.Scale(key, key, inverseRoot(w.Dot(key, key)+unitEpsilon))

		gates := x[op.Channels():]
		rates := gates[op.ValueHeads*width:]
		decays := rates[op.ValueHeads:]
		for h := keyHead; h < op.ValueHeads; h += op.KeyHeads {
			_, value, factors := s.note(position, h)
			convolve(value, 2*op.KeyHeads+h)
			factors[0] = float32(math.Exp(float64(decayScale[h]) * softplus(float64(decays[h]+decayBias[h]))))
			factors[1] = kernel.Logistic(rates[h])
			before, after := s.matrices.row(h), s.matrices.row(h)
			if firm := span.Rows - span.Tentative; i >= firm {
				if after = tentative.row(h / op.KeyHeads); i > firm {
					before = after
				}
			}
			out := j.out.row(span.First + i)[h*width:][:width]
			w.Delta(out, after, before, query, key, value, factors[0], factors[1])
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
