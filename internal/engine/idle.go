package engine

import (
	"slices"

	"strata/internal/model"
)

// idleSequences are those of finished requests, the oldest first. The next turn of a conversation begins with its last
// one, and then only the new tokens are computed.
type idleSequences struct {
	runner    *model.Runner
	sequences []*model.Sequence
}

func (idle *idleSequences) put(s *model.Sequence) { idle.sequences = append(idle.sequences, s) }

// take returns the sequence that has read the most of tokens, or a new one, and leaves at most keep idle.
func (idle *idleSequences) take(tokens []int32, keep int) (*model.Sequence, error) {
	best, most := -1, 0
	for i, s := range idle.sequences {
		// A few tokens in common are not worth the loss of another conversation.
		if n := s.Reusable(tokens); n > most && 2*n >= len(s.Tokens()) {
			best, most = i, n
		}
	}
	if best < 0 {
		idle.keepOnly(keep)
		return idle.runner.NewSequence()
	}
	s := idle.sequences[best]
	idle.sequences = slices.Delete(idle.sequences, best, best+1)
	s.Rewind(most)
	return s, nil
}

// keepOnly frees all but the newest n.
func (idle *idleSequences) keepOnly(n int) {
	for len(idle.sequences) > n {
		idle.sequences[0].Free()
		idle.sequences = slices.Delete(idle.sequences, 0, 1)
	}
}
