package model

import (
	"slices"

	"strata/internal/engine/device"
	"strata/internal/sys/arena"
)

// Sequence is what the model remembers of the tokens that it has read.
type Sequence struct {
	runner *Runner
	tokens []int32
	firm   int // the tokens that can't be taken back
	state  device.Memory
	pages  []*Page
	memory []device.Memory // of those pages

	pictures device.Pictures
}

// NewSequence returns an empty sequence.
func (r *Runner) NewSequence() (*Sequence, error) {
	state, err := r.device.NewState(r.model.StateBytes)
	if err != nil {
		return nil, err
	}
	r.used += int64(r.model.StateBytes)
	return &Sequence{runner: r, state: state}, nil
}

// Tokens returns the tokens read so far, which the caller must not change.
func (s *Sequence) Tokens() []int32 { return s.tokens }

// Pages returns the pages that hold those tokens. The sequence goes on writing to the last, but only after them.
func (s *Sequence) Pages() []*Page { return s.pages[:Pages(len(s.tokens))] }

// Reserve makes room for n more tokens.
func (s *Sequence) Reserve(n int) error {
	for len(s.pages) < Pages(len(s.tokens)+n) {
		page, err := s.runner.NewPage()
		if err != nil {
			return err
		}
		s.add(page)
		s.tokens = slices.Grow(s.tokens, len(s.pages)*device.PagePositions-len(s.tokens))
	}
	return nil
}

func (s *Sequence) add(page *Page) {
	s.pages = append(s.pages, page)
	s.memory = append(s.memory, page.Memory)
}

// Rewind takes back tentative tokens, so that n are left.
func (s *Sequence) Rewind(n int) {
	if n < s.firm {
		panic("model: rewinding past tentative tokens")
	}
	s.tokens = s.tokens[:n]
}

// Free releases the sequence's memory.
func (s *Sequence) Free() {
	for _, page := range s.pages {
		page.Release()
	}
	s.state.Free()
	s.runner.used -= int64(s.runner.model.StateBytes)
}

// Page is a page of cache, which lasts until all who hold it have released it.
type Page struct {
	Memory  device.Memory
	runner  *Runner
	holders int
}

// NewPage returns a page that the caller holds.
func (r *Runner) NewPage() (*Page, error) {
	memory, err := r.device.NewPage(r.model.PageBytes)
	if err != nil {
		return nil, err
	}
	r.used += int64(r.model.PageBytes)
	return &Page{memory, r, 1}, nil
}

// Hold adds a holder.
func (p *Page) Hold() *Page {
	p.holders++
	return p
}

// Release removes one.
func (p *Page) Release() {
	p.holders--
	if p.holders == 0 {
		p.Memory.Free()
		p.runner.used -= int64(p.runner.model.PageBytes)
	}
}

// Snapshot is a copy, in RAM, of a sequence's recurrent state.
type Snapshot struct {
	Bytes  []byte
	runner *Runner
}

// NewSnapshot returns room for a snapshot.
func (r *Runner) NewSnapshot() (*Snapshot, error) {
	bytes, err := arena.Alloc(r.model.StateBytes)
	if err != nil {
		return nil, err
	}
	r.used += int64(len(bytes))
	return &Snapshot{bytes, r}, nil
}

// Free releases the snapshot's memory.
func (s *Snapshot) Free() {
	s.runner.used -= int64(len(s.Bytes))
	arena.Free(s.Bytes)
}

// Earliest is the fewest of the sequence's tokens that a snapshot taken now can be resumed with.
func (s *Sequence) Earliest() int { return s.runner.model.earliest(s.firm) }

// earliest is 0 for a model without recurrent state: attention alone can be resumed anywhere.
func (m *Model) earliest(firm int) int {
	if m.StateBytes == 0 {
		return 0
	}
	return firm
}

// Resume returns a sequence that has read tokens: at least earliest of those that the snapshot's sequence had. It
// shares that sequence's full pages.
func (r *Runner) Resume(snapshot *Snapshot, earliest int, tokens []int32, pages []*Page) (*Sequence, error) {
	s, err := r.NewSequence()
	if err != nil {
		return nil, err
	}
	full := len(tokens) / device.PagePositions
	for _, page := range pages[:full] {
		s.add(page.Hold())
	}
	s.tokens = slices.Clone(tokens)
	s.firm = earliest
	if err = s.Reserve(0); err == nil {
		err = s.state.Restore(snapshot.Bytes)
	}
	if err != nil {
		s.Free()
		return nil, err
	}
	if full < len(s.pages) {
		r.device.CopyPage(s.memory[full], pages[full].Memory)
	}
	return s, nil
}

// Checkpoint is all that it takes to resume a sequence at one of its lengths.
type Checkpoint struct {
	Tokens []int32
	// Earliest is the fewest of the tokens that it can be resumed with.
	Earliest int
	// Snapshot belongs to whoever has the checkpoint. The pages are the sequence's.
	Snapshot *Snapshot
	Pages    []*Page
}

// Checkpoint copies the sequence's present state.
func (s *Sequence) Checkpoint() (Checkpoint, error) {
	snapshot, err := s.runner.NewSnapshot()
	if err != nil {
		return Checkpoint{}, err
	}
	if err := s.state.Save(snapshot.Bytes); err != nil {
		snapshot.Free()
		return Checkpoint{}, err
	}
	return Checkpoint{s.tokens, s.Earliest(), snapshot, s.Pages()}, nil
}
