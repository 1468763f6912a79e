package model

import (
	"slices"

	"strata/internal/engine/device"
)

// layer mixes positions and then transforms each by itself.
type layer struct {
	ngram       *device.NGram // comes first, in the one layer that has it
	mixer, feed sublayer
	// mixture is the feed-forward sublayer's, if that has experts.
	mixture *device.Mixture
	state   stateRange
}

// stateRange is a layer's bytes within a sequence's recurrent state.
type stateRange struct{ from, to int }

type sublayer struct {
	connection connection
	block      block
}

// batch is the rows that a sublayer is working on.
type batch struct {
	device.Device
	spans  []device.Span
	tokens []int32
	// parts has the index of each row's part, and errs each part's failed read.
	parts []int32
	errs  []error
	// lookups counts the routed experts that were chosen so far.
	lookups int64
	failed  []error // scratch space
}

func (s *sublayer) forward(b *batch, residual device.Buffer) {
	defer b.Release(b.Mark())
	x, gates := s.connection.read(b, residual)
	s.connection.write(b, residual, s.block(b, x), gates)
}

// mixture runs the experts. A read that fails spoils only the parts whose rows need it, and they need no more reads.
func (b *batch) mixture(x device.Buffer, op *device.Mixture) device.Buffer {
	b.lookups += int64(x.Rows * op.Used)
	b.failed = b.failed[:0]
	for _, part := range b.parts {
		b.failed = append(b.failed, b.errs[part])
	}
	y := b.Mixture(x, op, b.failed)
	for row, err := range b.failed {
		if err != nil {
			b.errs[b.parts[row]] = err
		}
	}
	return y
}

// The stages of a pass. Each works on some of the rows of the pass's residual.

// mix runs a layer's n-gram block and mixer on a slice.
func (p *Pass) mix(l *layer, s *slice) error {
	defer p.Release(p.Mark())
	residual := p.focus(s.first, s.rows, s)
	if p.layer == 0 {
		p.embedPictures(s, residual)
	}
	if l.ngram != nil {
		mark := p.Mark()
		p.NGram(residual, p.Upload(p.takeNGrams(s), l.ngram.Key.Cols), l.ngram, p.spans)
		p.Release(mark)
	}
	l.mixer.forward(&p.batch, residual)
	return p.capture(s, l.state)
}

// feed runs a layer's feed-forward sublayer on some rows.
func (p *Pass) feed(l *layer, first, rows int) {
	defer p.Release(p.Mark())
	l.feed.forward(&p.batch, p.focus(first, rows, nil))
}

// follow fills the draft layer's cache for a slice.
func (p *Pass) follow(s *slice) error {
	defer p.Release(p.Mark())
	m := p.runner.model
	m.draft.follow(&p.batch, m, p.focus(s.first, s.rows, s))
	return p.capture(s, m.draft.layer.state)
}

// head computes the wanted logits.
func (p *Pass) head() (err error) {
	if len(p.outputs) == 0 {
		return p.Finish()
	}
	m, residual := p.runner.model, p.residual
	if len(p.outputs) < residual.Rows {
		residual = p.Gather(residual, p.outputs)
	}
	// After the last mixer, a row matters only for its own logits, or to a draft layer.
	if m.draft == nil {
		p.parts = p.outputParts
		m.layers[len(m.layers)-1].feed.forward(&p.batch, residual)
	}
	x, _ := m.head.read(&p.batch, residual)
	p.logits, err = p.Read(p.MatMul(x, m.output))
	return err
}

// focus points the batch at some rows, and returns those of the residual. A mixer also needs their slice.
func (p *Pass) focus(first, rows int, s *slice) device.Buffer {
	p.tokens = p.allTokens[first:][:rows]
	p.parts = p.rowParts[first:][:rows]
	if s != nil {
		p.spans = p.allSpans[s.firstSpan:s.endSpan]
	}
	if rows == p.residual.Rows {
		return p.residual
	}
	return p.Rows(p.residual, first, rows)
}

// takeNGrams decodes a slice's rows of the n-gram table.
func (p *Pass) takeNGrams(s *slice) []float32 {
	table, values := p.runner.model.NGrams, p.runner.ngrams[:0]
	for _, span := range p.spans {
		rows, filled := span.Rows*table.Heads(), len(values)
		size := rows * table.Table.Shape[0]
		values = slices.Grow(values, size)[:filled+size]
		p.given[p.rowParts[s.first+span.First]].Rows.Take(values[filled:], rows)
	}
	p.runner.ngrams = values
	return values
}

// capture copies a layer's state into the checkpoint at a slice's end, if there is one. So a checkpoint in the middle
// of a pass is put together a layer at a time, and does not cut the pass in two.
func (p *Pass) capture(s *slice, state stateRange) error {
	if s.snapshot == nil || state.from == state.to {
		return nil
	}
	return p.allSpans[s.firstSpan].State.SaveAt(s.snapshot.Bytes[state.from:state.to], state.from)
}
