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
	// Opening is where conversations fork: after the tools or the system text, or where two prompts did.
	Opening
)

const (
	// fullValueTokens make a save as valuable as any. Longer ones spare more work, but take as much more room.
	fullValueTokens = 8192
	// halfValueAfter is how long an unused save takes to lose half its value. It is long, so that a conversation that
	// pauses is not evicted by the short requests that come meanwhile.
	halfValueAfter = time.Hour
	// tokensPerRead could be computed in the time that one file takes to read.
	tokensPerRead = 16
)

// Turn is a request's place in its conversation. Clients don't name their conversations, so a request counts as the
// next turn of the one whose save it resumes.
type Turn struct {
	conversation *conversation
	number       int
	promptLength int
}

// conversation has the number of its latest turn that made a save.
type conversation struct{ latest int }

func firstTurn(promptLength int) Turn { return Turn{new(conversation), 0, promptLength} }

// First reports whether the request continues no earlier one.
func (t Turn) First() bool { return t.number == 0 }

// continuedAt reports whether a request that resumes a save at a length is a next turn, which repeats nearly all of the
// earlier prompt. Otherwise it merely begins with some of the same tokens.
func (s *save) continuedAt(length int) bool {
	return length >= min(s.length, s.turn.promptLength)-2*device.MaxTentative
}

func (s *save) nextTurn(length, promptLength int) Turn {
	switch number := s.turn.number + 1; {
	case s.kind == Opening || !s.continuedAt(length):
		return firstTurn(promptLength)
	case s.turn.number < s.turn.conversation.latest:
		// Another request has gone on from here already, and neither branch supersedes the other.
		return Turn{&conversation{number}, number, promptLength}
	default:
		return Turn{s.turn.conversation, number, promptLength}
	}
}

// superseded reports whether a save's conversation has gone on by two turns. One is not enough, since that may have
// been a side request, such as for a title, that only borrowed the history.
func (s *save) superseded() bool {
	return s.kind != Opening && s.turn.number < s.turn.conversation.latest-1
}

// value ranks saves for eviction. Side requests are short and have one turn, so they go before a conversation does.
func (s *save) value(now time.Time) float64 {
	value := float64(min(s.length, fullValueTokens))
	switch {
	case s.superseded():
		value /= 64
	case s.kind == Waypoint:
		value /= 8
	case !s.turn.First() && s.turn.number == s.turn.conversation.latest:
		value *= 2
	}
	// A stored save's date is in the future if the clock has been set back.
	unusedFor := max(now.Sub(s.used), 0)
	return value / (1 + float64(unusedFor)/float64(halfValueAfter))
}

// leastValuable returns the save to evict first among those that qualify, or nil.
func (c *Cache) leastValuable(qualifies func(*save) bool) (least *save) {
	now := time.Now()
	for _, s := range c.saves {
		if !s.busy && qualifies(s) && (least == nil || s.value(now) < least.value(now)) {
			least = s
		}
	}
	return least
}

// mayWaitForDisk reports whether RAM may stay over its bound while saves are written. A slow drive may cause an excess
// of a quarter, or else of one request's saves. A drive that has stalled may cause none.
func (c *Cache) mayWaitForDisk() bool {
	if c.disk.writeStalled() {
		return false
	}
	const savesOfARequest = 6
	inRAM := 0
	for _, s := range c.saves {
		if s.inRAM() {
			inRAM++
		}
	}
	return inRAM <= savesOfARequest || c.runner.Used() < c.options.RAM+c.options.RAM/4
}

// storable reports whether a save could go to the disk, and is likely enough to be used again.
func (c *Cache) storable(s *save) bool {
	if !c.disk.usable() || !s.inRAM() || s.onDisk || s.busy || s.writeFailed {
		return false
	}
	return !s.superseded() && s.length > tokensPerRead && c.runner.Model().SequenceBytes(s.length) <= c.options.Disk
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

// worthWriting weighs the drive's wear from writing a snapshot against the tokens that it would keep from being lost.
// Their pages must be an eighth of its size, so Flash-Next writes one of 130 MiB for every 650 new tokens at most.
func (c *Cache) worthWriting(s *save) bool {
	m := c.runner.Model()
	tokensOfEqualSize := m.StateBytes * device.PagePositions / max(m.PageBytes, 1)
	return s.kind == Opening || c.unstoredTokens(s) > max(min(tokensOfEqualSize/8, 1024), 2*tokensPerRead)
}

// worthWritingAtClose asks only that reading the save back be quicker than computing it.
func (c *Cache) worthWritingAtClose(s *save) bool {
	return s.kind == Opening || s.kind == End && c.unstoredTokens(s) > tokensPerRead
}
