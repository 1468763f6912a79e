package model

import (
	"context"
	"slices"

	"strata/internal/device"
)

// RowReader gives the values of rows of the n-gram table.
type RowReader interface {
	// Read decodes the rows, one after another, into dst.
	Read(dst []float32, rows []int64) error
}

// Runner runs a model on a device that has loaded its weights. It serves one goroutine at a time.
type Runner struct {
	model *Model
	table RowReader
	pass  pass
	rows  []int64
}

// NewRunner returns a runner. The table may be nil if the model has none.
func NewRunner(m *Model, d device.Device, table RowReader) *Runner {
	return &Runner{model: m, table: table, pass: pass{Device: d}}
}

// Part is the next tokens of one sequence.
type Part struct {
	Sequence *Sequence
	Tokens   []int32
	// Outputs is how many of the last tokens' logits are wanted.
	Outputs int
}

// Forward extends each sequence, for which Reserve has made room, and returns the wanted logits: a row of Vocab
// numbers for each output, in order. They last until the next call. After an error the sequences can only be freed.
func (r *Runner) Forward(ctx context.Context, parts []Part) ([]float32, error) {
	p, ngrams := &r.pass, r.model.NGrams
	p.spans, p.tokens, p.outputs, r.rows = p.spans[:0], p.tokens[:0], p.outputs[:0], r.rows[:0]
	for _, part := range parts {
		s := part.Sequence
		span := device.Span{First: len(p.tokens), Rows: len(part.Tokens), Position: len(s.tokens), State: s.state, Pages: s.pages}
		p.spans, p.tokens, s.tokens = append(p.spans, span), append(p.tokens, part.Tokens...), append(s.tokens, part.Tokens...)
		for row := len(p.tokens) - part.Outputs; row < len(p.tokens); row++ {
			p.outputs = append(p.outputs, int32(row))
		}
		if ngrams != nil {
			r.rows = ngrams.AppendRows(r.rows, s.tokens, span.Position)
		}
	}
	if ngrams != nil {
		size := len(r.rows) * ngrams.Table.Shape[0]
		p.ngrams = slices.Grow(p.ngrams[:0], size)[:size]
		if err := r.table.Read(p.ngrams, r.rows); err != nil {
			return nil, err
		}
	}
	return r.model.forward(ctx, p)
}
