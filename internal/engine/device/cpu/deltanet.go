package cpu

import (
	"math"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/kernel"
)

const (
	// unitEpsilon guards the division that gives queries and keys unit length.
	unitEpsilon = 1e-6
	// deltaRows at a time pass over a strip of a state, and share the first-level cache with it.
	deltaRows = 12
)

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

// deltaNetPiece is a key head of a span.
type deltaNetPiece struct {
	*deltaNetJob
	w       *worker
	span    *device.Span
	keyHead int

	matrices grid // by value head
	conv     convolution
	journal  ring
}

func (j *deltaNetJob) Do(w *worker, piece int) {
	op, span := j.op, &j.spans[piece/j.op.KeyHeads]
	all, size := state(span, op.StateOffset, op.StateBytes()), op.Width*op.Width
	matrices, history := op.ValueHeads*size, op.HistoryRows()*op.Channels()
	p := deltaNetPiece{
		j, w, span, piece % op.KeyHeads, grid{all[:matrices], size},
		j.device.convolution(op.Conv, 1, all[matrices:][:history]), newRing(all[matrices+history:], op.JournalCols()),
	}
	p.replay()
	firm := span.Rows - span.Tentative
	for first := 0; first < firm; first += deltaRows {
		p.advance(first, min(deltaRows, firm-first), false)
	}
	if span.Tentative > 0 {
		p.advance(firm, span.Tentative, true)
	}
}

// note is a tentative position's update of a value head: its key, its value, and its decay and rate.
func (p *deltaNetPiece) note(position, head int) (key, value, factors []float32) {
	op, row := p.op, p.journal.at(position)
	return row[p.keyHead*op.Width:][:op.Width], row[(op.KeyHeads+head)*op.Width:][:op.Width],
		row[(op.KeyHeads+op.ValueHeads)*op.Width+2*head:][:2]
}

// replay applies the last span's tentative rows that were kept.
func (p *deltaNetPiece) replay() {
	steps, unused := sized(&p.w.steps, p.span.Replay), sized(&p.w.floats[0], p.op.Width)
	for h := p.keyHead; h < p.op.ValueHeads; h += p.op.KeyHeads {
		for i := range steps {
			key, value, factors := p.note(p.span.Position-len(steps)+i, h)
			steps[i] = kernel.DeltaStep{
				Out: unused, Query: key, Key: key, Value: value, Decay: factors[0], Rate: factors[1],
			}
		}
		p.w.Delta(p.matrices.row(h), p.matrices.row(h), steps)
	}
}

// advance computes n of the span's rows from first on.
func (p *deltaNetPiece) advance(first, n int, tentative bool) {
	w, op, width := p.w, p.op, p.op.Width
	row, position := p.span.First+first, p.span.Position+first
	steps, scratch := sized(&w.steps, n), grid{sized(&w.floats[0], 3*n*width), width}
	convolve := func(dst []float32, i, head int) {
		p.conv.step(w, dst, p.x.row(row + i)[head*width:], head*width, position+i)
	}
	for i := range steps {
		s := &steps[i]
		s.Query, s.Key, s.Value = scratch.row(3*i), scratch.row(3*i+1), scratch.row(3*i+2)
		convolve(s.Query, i, p.keyHead)
		convolve(s.Key, i, op.KeyHeads+p.keyHead)
		w.Scale(s.Query, s.Query, inverseRoot((w.Dot(s.Query, s.Query)+unitEpsilon)*float32(width)))
		w.Scale(s.Key, s.Key, inverseRoot(w.Dot(s.Key, s.Key)+unitEpsilon))
		s.Overlap = w.Dot(s.Query, s.Key)
	}
	norm, decayScale, decayBias := p.device.norm(op.Norm), p.device.floats(op.DecayScale), p.device.floats(op.DecayBias)
	for h := p.keyHead; h < op.ValueHeads; h += op.KeyHeads {
		for i := range steps {
			s, rates := &steps[i], p.x.row(row + i)[op.Channels()+op.ValueHeads*width:]
			convolve(s.Value, i, 2*op.KeyHeads+h)
			s.Decay = float32(math.Exp(float64(decayScale[h]) * softplus(float64(rates[op.ValueHeads+h]+decayBias[h]))))
			s.Rate = kernel.Logistic(rates[h])
			s.Out = p.out.row(row + i)[h*width:][:width]
			if tentative {
				key, value, factors := p.note(position+i, h)
				copy(key, s.Key)
				copy(value, s.Value)
				factors[0], factors[1] = s.Decay, s.Rate
			}
		}
		next := p.matrices.row(h)
		if tentative {
			next = sized(&w.floats[1], len(next))
		}
		w.Delta(next, p.matrices.row(h), steps)
		for i := range steps {
			out, gate := steps[i].Out, p.x.row(row + i)[op.Channels()+h*width:]
			norm.apply(w, out, out)
			if op.SiluGate {
				w.Silu(out, gate, out)
			} else {
				w.Sigmoid(out, gate, out)
			}
		}
	}
}

func softplus(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }
