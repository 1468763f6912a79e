package prefix

import (
	"time"

	"strata/internal/engine/device"
)

// Kind is why a save was made.
type Kind uint8

// The kinds of saves, from the least likely to be used again.
const (
	// Waypoint is somewhere in a long prompt, in case that is edited or the engine dies.
	Waypoint Kind = iota
	// End is where a prompt or an answer ends, and so where the next turn begins.
	End
	// Opening is where conversations part: after the tools or the system text, or at an observed fork.
	Opening
)

const (
	// fullWorth tokens make a save as valuable as any. Longer ones save more work but take as much more room.
	fullWorth = 8192
	// halfWorthAfter is slow, so that a conversation outlasts a coffee break's worth of title requests.
	halfWorthAfter = time.Hour
	// readWorth is the tokens that could be computed in the time that a file takes to read.
	readWorth = 16
)

// Turn is a request's place in its conversation, as far as resuming from each other's saves shows it.
type Turn struct {
	conversation *conversation
	number       int
	prompt       int // its length
}

type conversation struct{ latest int }

func firstTurn(prompt int) Turn { return Turn{new(conversation), 0, prompt} }

// First reports whether the request continues no earlier one.
func (t Turn) First() bool { return t.number == 0 }

// continuedAt tells a next turn from a request that merely begins with some of the same tokens.
func (s *save) continuedAt(length int) bool {
	return length >= min(s.length, s.turn.prompt)-2*device.MaxTentative
}

func (s *save) nextTurn(length, prompt int) Turn {
	switch number := s.turn.number + 1; {
	case s.kind == Opening || !s.continuedAt(length):
		return firstTurn(prompt)
	case s.turn.number < s.turn.conversation.latest:
		// Another request has gone on from here already, and neither branch supersedes the other.
		return Turn{&conversation{number}, number, prompt}
	default:
		return Turn{s.turn.conversation, number, prompt}
	}
}

// superseded spares the turn before the latest, since that may have been a side request that borrowed the history.
func (s *save) superseded() bool {
	return s.kind != Opening && s.turn.number < s.turn.conversation.latest-1
}

// value ranks saves for eviction. Side requests are short and have one turn, so they go before a conversation does.
func (s *save) value(now time.Time) float64 {
	value := float64(min(s.length, fullWorth))
	switch {
	case s.superseded():
		value /= 64
	case s.kind == Waypoint:
		value /= 8
	case !s.turn.First() && s.turn.number == s.turn.conversation.latest:
		value *= 2
	}
	return value / (1 + float64(now.Sub(s.used))/float64(halfWorthAfter))
}

// leastValuable returns the save to give up first among those that qualify, or nil.
func (c *Cache) leastValuable(qualifies func(*save) bool) (least *save) {
	now := time.Now()
	for _, s := range c.saves {
		if !s.busy && qualifies(s) && (least == nil || s.value(now) < least.value(now)) {
			least = s
		}
	}
	return least
}

// storable reports whether a save could go to the disk, and is likely enough to be used again.
func (c *Cache) storable(s *save) bool {
	return c.disk.usable() && s.snapshot != nil && !s.onDisk && !s.busy && !s.unstorable && !s.superseded() &&
		s.length > readWorth && c.runner.Model().SequenceBytes(s.length) <= c.options.Disk
}

// unstoredTokens is how many of a save's tokens would have to be computed again if the engine died now.
func (c *Cache) unstoredTokens(s *save) int {
	stored := 0
	c.root.search(s.tokens(), func(other *save, length int) {
		if other.onDisk {
			stored = max(stored, length)
		}
	})
	return s.length - stored
}

// worthWriting weighs the wear of writing a snapshot against the tokens that it secures. The model that this is made
// for writes one of 130 MiB for every 650 new tokens at most.
func (c *Cache) worthWriting(s *save) bool {
	m := c.runner.Model()
	tokensOfEqualSize := m.StateBytes * device.PagePositions / max(m.PageBytes, 1)
	return s.kind == Opening || c.unstoredTokens(s) > max(min(tokensOfEqualSize/8, 1024), 2*readWorth)
}
