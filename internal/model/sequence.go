package model

import (
	"slices"

	"strata/internal/device"
)

// Sequence is what the model remembers of the tokens that it has read.
type Sequence struct {
	runner *Runner
	tokens []int32
	state  device.Memory
	pages  []device.Memory
}

// NewSequence returns an empty sequence.
func (r *Runner) NewSequence() (*Sequence, error) {
	state, err := r.pass.Alloc(r.model.StateBytes)
	if err != nil {
		return nil, err
	}
	return &Sequence{runner: r, state: state}, nil
}

// Tokens returns the tokens read so far, which the caller must not change.
func (s *Sequence) Tokens() []int32 { return s.tokens }

// Reserve makes room for n more tokens.
func (s *Sequence) Reserve(n int) error {
	for len(s.pages)*device.PagePositions < len(s.tokens)+n {
		page, err := s.runner.pass.Alloc(s.runner.model.PageBytes)
		if err != nil {
			return err
		}
		s.pages = append(s.pages, page)
		s.tokens = slices.Grow(s.tokens, len(s.pages)*device.PagePositions-len(s.tokens))
	}
	return nil
}

// Reusable returns how many of the given tokens the sequence could stand for. A recurrent state can't be run
// backwards, so in a model that has one, that is all that it has read or nothing.
func (s *Sequence) Reusable(tokens []int32) int {
	n := 0
	for n < min(len(tokens), len(s.tokens)) && tokens[n] == s.tokens[n] {
		n++
	}
	if n < len(s.tokens) && s.runner.model.StateBytes > 0 {
		return 0
	}
	return n
}

// Rewind forgets all but the first n tokens, where n comes from Reusable and is not 0.
func (s *Sequence) Rewind(n int) {
	s.tokens = s.tokens[:n]
	s.keepPages((n + device.PagePositions - 1) / device.PagePositions)
}

func (s *Sequence) keepPages(n int) {
	for _, page := range s.pages[n:] {
		page.Free()
	}
	s.pages = s.pages[:n]
}

// Free releases the sequence's memory.
func (s *Sequence) Free() {
	s.keepPages(0)
	s.state.Free()
}
