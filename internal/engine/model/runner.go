package model

import (
	"context"
	"slices"

	"strata/internal/engine/device"
	"strata/internal/sys/progress"
)

// Runner runs a model on a device that has loaded its weights. It and its sequences serve one goroutine at a time.
type Runner struct {
	model *Model
	pass  pass
	used  int64
}

// NewRunner returns a runner that reports each pass to wait, layer by layer.
func NewRunner(m *Model, d device.Device, wait *progress.Wait) *Runner {
	return &Runner{model: m, pass: pass{Device: d, wait: wait}}
}

// Model is the model that is being run.
func (r *Runner) Model() *Model { return r.model }

// Used is the memory, in bytes, of all sequences, pages and snapshots.
func (r *Runner) Used() int64 { return r.used }

// ExpertLookups is how many routed experts the last pass chose, over all its rows and layers.
func (r *Runner) ExpertLookups() int64 { return r.pass.lookups }

// TableRows gives a sequence's rows of the n-gram table.
type TableRows interface {
	// Take decodes the next n rows into dst.
	Take(dst []float32, n int)
}

// Part is the next tokens of one sequence.
type Part struct {
	Sequence *Sequence
	Tokens   []int32
	Rows     TableRows // if the model has a table
	// Outputs is how many of the last tokens' logits are wanted.
	Outputs int
	// Tentative is how many of the last tokens Rewind can take back, up to device.MaxTentative.
	Tentative int
}

func (p *pass) reset() {
	p.spans, p.tokens, p.outputs, p.ngrams = p.spans[:0], p.tokens[:0], p.outputs[:0], p.ngrams[:0]
	p.lookups = 0
}

// Forward extends each sequence, for which Reserve has made room, and returns the wanted logits: a row of Vocab
// numbers for each output, in order. They last until the next pass. After an error the sequences can only be freed.
func (r *Runner) Forward(ctx context.Context, parts []Part) ([]float32, error) {
	p := &r.pass
	p.reset()
	for _, part := range parts {
		s := part.Sequence
		p.spans = append(p.spans, device.Span{
			First: len(p.tokens), Rows: len(part.Tokens), Position: len(s.tokens),
			Tentative: part.Tentative, Replay: len(s.tokens) - s.firm, State: s.state, Pages: s.memory,
		})
		p.tokens, s.tokens = append(p.tokens, part.Tokens...), append(s.tokens, part.Tokens...)
		s.firm = len(s.tokens) - part.Tentative
		for row := len(p.tokens) - part.Outputs; row < len(p.tokens); row++ {
			p.outputs = append(p.outputs, int32(row))
		}
		if ngrams := r.model.NGrams; ngrams != nil {
			rows, filled := len(part.Tokens)*ngrams.Heads(), len(p.ngrams)
			size := rows * ngrams.Table.Shape[0]
			p.ngrams = slices.Grow(p.ngrams, size)[:filled+size]
			part.Rows.Take(p.ngrams[filled:], rows)
		}
	}
	return r.model.forward(ctx, p)
}

// Guess is a token that may come Ahead positions after a sequence's next one, where Ahead < device.MaxTentative.
type Guess struct {
	Sequence *Sequence
	Token    int32
	Ahead    int
}

// Draft returns the draft layer's logits for what follows each guess. A sequence's guesses must be given in order,
// from Ahead 0, and Reserve must have made room for them. The sequences stay as they were.
func (r *Runner) Draft(guesses []Guess) ([]float32, error) {
	p := &r.pass
	p.reset()
	for i, g := range guesses {
		s := g.Sequence
		p.spans = append(p.spans, device.Span{First: i, Rows: 1, Position: len(s.tokens) + g.Ahead, State: s.state, Pages: s.memory})
		p.tokens = append(p.tokens, g.Token)
	}
	return r.model.draft.predict(p, r.model)
}
