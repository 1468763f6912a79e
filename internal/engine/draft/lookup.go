// Package draft guesses an answer's next tokens, and decides how many guesses are worth checking. Guesses only
// propose: the model samples every position as it would have, so nothing here can change an answer.
package draft

const (
	// lookupSlots keeps chains short in a context of 100,000 tokens.
	lookupSlots = 1 << 15
	// candidates are the latest places with the same two tokens. Older ones are rarely better, and each costs a miss.
	candidates = 24
	// longMatch is as sure a sign of copying as any longer one.
	longMatch = 32
)

// lookup finds where a text's end occurred before. A model that edits code mostly copies it.
type lookup struct {
	// latest and earlier chain the places that follow the same hash of two tokens. 0 ends a chain.
	latest  [lookupSlots]int32
	earlier []int32
	// following is where the last match would now have got to. It wins ties, so a copy stays on its source.
	following, length int
}

func slotOf(tokens []int32, place int) uint32 {
	return (uint32(tokens[place-2])*0x9e3779b1 + uint32(tokens[place-1])) * 0x85ebca6b >> 17
}

// matchAt counts the tokens before a place that equal those at the text's end.
func matchAt(tokens []int32, place int) (n int) {
	for n < min(place, longMatch) && tokens[place-1-n] == tokens[len(tokens)-1-n] {
		n++
	}
	return n
}

// find returns the place that follows the longest earlier match of the text's end, and the match's length, which is 0
// if there is none. Each call's text must extend the one before.
func (l *lookup) find(tokens []int32) (place, matched int) {
	for next := len(l.earlier); next < len(tokens); next++ {
		l.earlier = append(l.earlier, 0)
		if next >= 2 {
			slot := slotOf(tokens, next)
			l.earlier[next], l.latest[slot] = l.latest[slot], int32(next)
		}
	}
	if len(tokens) < 2 {
		return 0, 0
	}
	if l.following > 0 {
		place = l.following + len(tokens) - l.length
		matched = matchAt(tokens, place)
	}
	candidate := int(l.latest[slotOf(tokens, len(tokens))])
	for i := 0; i < candidates && candidate > 0; i, candidate = i+1, int(l.earlier[candidate]) {
		if n := matchAt(tokens, candidate); n > matched {
			place, matched = candidate, n
		}
	}
	if matched < 2 {
		place, matched = 0, 0
	}
	l.following, l.length = place, len(tokens)
	return place, matched
}
