package model

import (
	"context"

	"strata/internal/engine/device"
	"strata/internal/sys/progress"
)

// layer mixes positions and then transforms each by itself.
type layer struct {
	ngram       *device.NGram // comes first, in the one layer that has it
	mixer, feed sublayer
}

type sublayer struct {
	connection connection
	block      block
}

// pass is one batch's way through the model.
type pass struct {
	device.Device
	wait    *progress.Wait
	spans   []device.Span
	tokens  []int32
	ngrams  []float32 // each row's n-gram embedding
	outputs []int32   // the rows whose logits are wanted
	lookups int64     // of routed experts, so far
}

func (s *sublayer) forward(p *pass, residual device.Buffer) {
	defer p.Release(p.Mark())
	x, gates := s.connection.read(p, residual)
	s.connection.write(p, residual, s.block(p, x), gates)
}

func (m *Model) forward(ctx context.Context, p *pass) ([]float32, error) {
	defer p.Release(p.Mark())
	p.wait.Begin(int64(len(m.layers)))
	defer p.wait.End()
	residual := p.Embed(m.embedding, p.tokens, m.streams)
	for i := range m.layers {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		l := &m.layers[i]
		if l.ngram != nil {
			mark := p.Mark()
			p.NGram(residual, p.Upload(p.ngrams, l.ngram.Key.Cols), l.ngram, p.spans)
			p.Release(mark)
		}
		l.mixer.forward(p, residual)
		// After the last mixer, a row matters only for its own logits, or to a draft layer.
		if i < len(m.layers)-1 || m.draft != nil {
			l.feed.forward(p, residual)
		}
		p.wait.Advance(1)
	}
	if m.draft != nil {
		m.draft.follow(p, m, residual)
	}
	if len(p.outputs) == 0 {
		return nil, p.Finish()
	}
	if len(p.outputs) < residual.Rows {
		residual = p.Gather(residual, p.outputs)
	}
	if m.draft == nil {
		m.layers[len(m.layers)-1].feed.forward(p, residual)
	}
	x, _ := m.head.read(p, residual)
	return p.Read(p.MatMul(x, m.output))
}
