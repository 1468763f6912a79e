package model

import (
	"cmp"
	"context"
	"math"
	"slices"

	"strata/internal/contract"
	"strata/internal/engine/device"
	"strata/internal/sys/progress"
)

// Runner runs a model on a device that has loaded its weights. It and its sequences serve one goroutine at a time.
type Runner struct {
	model   *Model
	device  device.Device
	wait    *progress.Wait
	slicing Slicing
	used    int64

	// Kept, so that a step allocates nothing.
	spare     []*Pass
	draft     batch
	ngrams    []float32
	logits    []float32
	proposals []Proposal
}

// Slicing bounds the rows that one operation is given, and with them the device's workspace. Zero is no bound.
type Slicing struct{ MixerRows, FeedRows int }

// mixerRows is never so few that a part's tentative rows would fall in two slices.
func (s Slicing) mixerRows() int { return max(cmp.Or(s.MixerRows, math.MaxInt), 2*contract.MaxWindow) }
func (s Slicing) feedRows() int  { return cmp.Or(s.FeedRows, math.MaxInt) }

// NewRunner returns a runner that reports each pass to wait, layer by layer.
func NewRunner(m *Model, d device.Device, wait *progress.Wait) *Runner {
	return &Runner{model: m, device: d, wait: wait, draft: batch{Device: d}}
}

// SetSlicing applies to the passes that begin later.
func (r *Runner) SetSlicing(s Slicing) { r.slicing = s }

// Model is the model that is being run.
func (r *Runner) Model() *Model { return r.model }

// Used is the memory, in bytes, of all sequences, pages and snapshots.
func (r *Runner) Used() int64 { return r.used }

// sparePass returns an empty pass, with an earlier one's room if there is one.
func (r *Runner) sparePass() *Pass {
	if len(r.spare) == 0 {
		return &Pass{batch: batch{Device: r.device}, runner: r}
	}
	p := r.spare[len(r.spare)-1]
	r.spare = r.spare[:len(r.spare)-1]
	*p = Pass{
		batch: batch{Device: r.device, errs: p.errs[:0], failed: p.failed}, runner: r, given: p.given[:0],
		allTokens: p.allTokens[:0], rowParts: p.rowParts[:0], outputs: p.outputs[:0], outputParts: p.outputParts[:0],
		slices: p.slices[:0], allSpans: p.allSpans[:0],
	}
	return p
}

// Forward runs a whole pass, and returns its logits, which last until the next call. It fails if any part does.
func (r *Runner) Forward(ctx context.Context, parts []Part) ([]float32, error) {
	p := r.Begin(parts)
	defer p.Close()
	if err := cmp.Or(p.Run(ctx), cmp.Or(p.errs...)); err != nil {
		return nil, err
	}
	r.logits = append(r.logits[:0], p.logits...)
	return r.logits, nil
}

// DraftToken is a token that may come Ahead positions after a sequence's next one, where Ahead < device.MaxTentative.
type DraftToken struct {
	Sequence *Sequence
	Token    int32
	Ahead    int
}

// Proposal is the draft layer's likeliest token.
type Proposal struct {
	Token       int32
	Probability float32
}

// Draft proposes what follows each token. A sequence's tokens must be given in order, from Ahead 0, and Reserve must
// have made room for them. The sequences stay as they were, even if a read fails. The result lasts until the next call.
func (r *Runner) Draft(tokens []DraftToken) ([]Proposal, error) {
	var among device.Shortlist
	for _, t := range tokens {
		among |= shortlist(t.Sequence.tokens, r.model.Vocab)
	}
	pairs, err := r.runDraftLayer(tokens, func(x device.Buffer) device.Buffer {
		return r.device.Likeliest(x, r.model.draft.output[0], among)
	})
	r.proposals = r.proposals[:0]
	for pair := range slices.Chunk(pairs, 2) {
		r.proposals = append(r.proposals, Proposal{int32(pair[0]), pair[1]})
	}
	return r.proposals, err
}

// DraftLogits is Draft with all the logits for a result, to compare them with a reference.
func (r *Runner) DraftLogits(tokens []DraftToken) ([]float32, error) {
	return r.runDraftLayer(tokens, func(x device.Buffer) device.Buffer {
		return r.device.MatMul(x, r.model.draft.output)
	})
}

func (r *Runner) runDraftLayer(tokens []DraftToken, head func(x device.Buffer) device.Buffer) ([]float32, error) {
	b := &r.draft
	*b = batch{
		Device: r.device, spans: b.spans[:0], tokens: b.tokens[:0], parts: b.parts[:0], errs: append(b.errs[:0], nil),
		failed: b.failed,
	}
	for i, t := range tokens {
		s := t.Sequence
		span := device.Span{
			First: i, Rows: 1, Position: len(s.tokens) + t.Ahead, State: s.state, Pages: s.memory, Pictures: s.pictures,
		}
		b.spans = append(b.spans, span)
		b.tokens = append(b.tokens, t.Token)
		b.parts = append(b.parts, 0)
	}
	r.wait.Begin(1)
	defer r.wait.End()
	defer b.Release(b.Mark())
	values, err := b.Read(head(r.model.draft.predict(b, r.model)))
	return values, cmp.Or(err, b.errs[0])
}
