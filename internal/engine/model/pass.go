package model

import (
	"cmp"
	"context"
	"slices"

	"strata/internal/engine/device"
)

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
	// Embeddings go with the sequence's pictures. Each that has a pad among the tokens needs all of its own.
	Embeddings [][]float32
	// Outputs is how many of the last tokens' logits are wanted.
	Outputs int
	// Tentative is how many of the last tokens Rewind can take back, up to device.MaxTentative.
	Tentative int
	// Checkpoints are lengths of the sequence at which to copy its state, in ascending order. They lie strictly between
	// its lengths before and after the pass, and not after its first tentative token.
	Checkpoints []int
}

// Pass takes a batch of rows through the model, a layer at a time, so that each layer's experts are needed once however
// long the batch is. Only the residual is held for all rows: mixers work on slices of them.
//
// It runs in steps. Between two steps other passes may begin, which must end before this one goes on.
type Pass struct {
	batch
	runner *Runner
	given  []Part

	// By row.
	allTokens, rowParts []int32
	// outputs are the rows whose logits are wanted.
	outputs, outputParts []int32
	slices               []slice
	allSpans             []device.Span

	// The device's stack stood at mark before the residual was pushed.
	mark     int
	residual device.Buffer
	borrowed bool
	// The next step is the given one of its layer. The draft layer follows the model's, and the head is last.
	layer, step int
	logits      []float32
}

// slice is the rows that a mixer takes at once.
type slice struct {
	first, rows        int
	firstSpan, endSpan int
	// snapshot, if set, gets the state at the slice's end. Such a slice has one span.
	snapshot *Snapshot
}

// Begin starts a pass that extends each sequence, for which Reserve has made room. The sequences count the new tokens
// from now on, but until the pass has ended they can't be used. Those that it fails, or does not finish, can only be
// freed.
func (r *Runner) Begin(parts []Part) *Pass {
	p := r.sparePass()
	p.given = append(p.given, parts...)
	whole := true
	for i, part := range parts {
		p.allTokens = append(p.allTokens, part.Tokens...)
		for range part.Tokens {
			p.rowParts = append(p.rowParts, int32(i))
		}
		for row := len(p.allTokens) - part.Outputs; row < len(p.allTokens); row++ {
			p.outputs = append(p.outputs, int32(row))
			p.outputParts = append(p.outputParts, int32(i))
		}
		p.errs = append(p.errs, nil)
		whole = whole && len(part.Checkpoints) == 0 && len(p.allTokens) <= r.slicing.mixerRows()
	}

	first := 0
	for _, part := range parts {
		s := part.Sequence
		span := device.Span{
			First: first, Rows: len(part.Tokens), Position: len(s.tokens),
			Tentative: part.Tentative, Replay: len(s.tokens) - s.firm, State: s.state, Pages: s.memory,
			Pictures: s.pictures,
		}
		if whole {
			p.allSpans = append(p.allSpans, span)
		} else {
			p.cut(span, part.Checkpoints)
		}
		s.tokens = append(s.tokens, part.Tokens...)
		s.firm = len(s.tokens) - part.Tentative
		first += span.Rows
	}
	if whole {
		p.slices = append(p.slices, slice{rows: first, endSpan: len(parts)})
	}

	p.borrowed = p.Borrow(first)
	p.mark = p.Mark()
	return p
}

// cut divides a part into slices, which end at its checkpoints and are otherwise of even sizes.
func (p *Pass) cut(part device.Span, checkpoints []int) {
	most, done := p.runner.slicing.mixerRows(), 0
	for i := range len(checkpoints) + 1 {
		end := part.Rows
		if i < len(checkpoints) {
			end = checkpoints[i] - part.Position
		}
		for done < end {
			rows := evenShare(end-done, most)
			span := device.Span{
				Rows: rows, Position: part.Position + done, State: part.State, Pages: part.Pages,
				Pictures: part.Pictures,
			}
			if done == 0 {
				span.Replay = part.Replay
			}
			if done+rows == part.Rows {
				span.Tentative = part.Tentative
			}
			index := len(p.allSpans)
			p.slices = append(p.slices, slice{
				first: part.First + done, rows: rows, firstSpan: index, endSpan: index + 1,
			})
			p.allSpans = append(p.allSpans, span)
			done += rows
		}
		if i < len(checkpoints) {
			// Without memory for it, the checkpoint is left out.
			p.slices[len(p.slices)-1].snapshot, _ = p.runner.NewSnapshot()
		}
	}
}

// evenShare is the size of the fewest pieces of at most limit rows that are all about the same.
func evenShare(rows, limit int) int {
	pieces := (rows-1)/limit + 1
	return (rows-1)/pieces + 1
}

// feedRows is how many rows a feed-forward sublayer takes at once.
func (p *Pass) feedRows() int { return evenShare(len(p.allTokens), p.runner.slicing.feedRows()) }

// stepsIn is the number of steps of a layer, of the draft layer after them, or of the head after that.
func (p *Pass) stepsIn(layer int) int {
	m := p.runner.model
	switch {
	case layer == len(m.layers)-1 && m.draft == nil, layer == len(m.layers) && m.draft != nil:
		return len(p.slices)
	case layer < len(m.layers):
		return len(p.slices) + (len(p.allTokens)-1)/p.feedRows() + 1
	}
	return 1
}

// stages is the number of layers, with the draft layer and the head.
func (p *Pass) stages() int {
	if p.runner.model.draft != nil {
		return len(p.runner.model.layers) + 2
	}
	return len(p.runner.model.layers) + 1
}

// mixtureOf returns the experts that all rows use in a layer, or nil.
func (p *Pass) mixtureOf(layer int) *device.Mixture {
	if layers := p.runner.model.layers; layer < len(layers) && p.stepsIn(layer) > len(p.slices) {
		return layers[layer].mixture
	}
	return nil
}

// Done reports whether the pass has ended: with logits, or because every part has failed.
func (p *Pass) Done() bool { return p.layer == p.stages() || !slices.Contains(p.errs, nil) }

// Progress is the share of the work that is done.
func (p *Pass) Progress() float64 {
	layers := len(p.runner.model.layers)
	if p.layer >= layers {
		return 1
	}
	return (float64(p.layer) + float64(p.step)/float64(p.stepsIn(p.layer))) / float64(layers)
}

// Step runs one sublayer on some of the rows, and leaves the device ready for other passes. After an error the pass can
// only be closed.
func (p *Pass) Step() error {
	defer p.runner.wait.End()
	p.runner.wait.Begin(int64(len(p.runner.model.layers)))
	p.runner.wait.Advance(int64(min(p.layer, len(p.runner.model.layers))))
	return p.advance(true)
}

// Run runs all steps, and waits for the device only where it must.
func (p *Pass) Run(ctx context.Context) (err error) {
	defer p.runner.wait.End()
	p.runner.wait.Begin(int64(len(p.runner.model.layers)))
	for err == nil && !p.Done() {
		if err = ctx.Err(); err == nil {
			err = p.advance(p.borrowed)
		}
	}
	return err
}

func (p *Pass) advance(finish bool) (err error) {
	m := p.runner.model
	if p.layer == 0 && p.step == 0 {
		p.residual = p.Embed(m.embedding, p.allTokens, m.Streams)
	}
	if p.borrowed {
		p.Stream(p.mixtureOf(p.layer), p.mixtureOf(p.layer+1))
	}
	switch {
	case p.layer == p.stages()-1:
		p.layer++
		return p.head()
	case p.layer == len(m.layers):
		err = p.follow(&p.slices[p.step])
	case p.step < len(p.slices):
		err = p.mix(&m.layers[p.layer], &p.slices[p.step])
	default:
		first := (p.step - len(p.slices)) * p.feedRows()
		p.feed(&m.layers[p.layer], first, min(p.feedRows(), len(p.allTokens)-first))
	}
	p.step++
	if p.step == p.stepsIn(p.layer) {
		if p.layer < len(m.layers) {
			p.runner.wait.Advance(1)
		}
		p.layer++
		p.step = 0
	}
	if finish || p.Done() {
		err = cmp.Or(err, p.Finish())
	}
	return err
}

// Err is the failed read, if any, that has spoilt a part.
func (p *Pass) Err(part int) error { return p.errs[part] }

// Logits has a row of Vocab numbers for each output, in order, or nothing if every part has failed. They last until the
// device's next operation.
func (p *Pass) Logits() []float32 { return p.logits }

// ExpertLookups is how many routed experts the pass has chosen so far, over all its rows and layers.
func (p *Pass) ExpertLookups() int64 { return p.lookups }

// TakeCheckpoints hands over those of a part that has gone through the whole pass.
func (p *Pass) TakeCheckpoints(part int) (checkpoints []Checkpoint) {
	for i := range p.slices {
		s := &p.slices[i]
		if s.snapshot == nil || p.rowParts[s.first] != int32(part) {
			continue
		}
		length, sequence := p.allSpans[s.firstSpan].Position+s.rows, p.given[part].Sequence
		checkpoints = append(checkpoints, Checkpoint{
			Tokens: sequence.tokens[:length], Earliest: p.runner.model.earliest(length),
			Snapshot: s.snapshot, Pages: sequence.pages[:Pages(length)],
		})
		s.snapshot = nil
	}
	return checkpoints
}

// Close gives back the pass's memory, which may hold its logits.
func (p *Pass) Close() {
	for _, s := range p.slices {
		if s.snapshot != nil {
			s.snapshot.Free()
		}
	}
	p.Release(p.mark)
	if p.borrowed {
		p.Return()
	}
	clear(p.given) // or a spare pass would keep their embeddings
	p.runner.spare = append(p.runner.spare, p)
}
