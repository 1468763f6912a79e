package draft

const (
	// lookupSlots keeps chains short in a context of 100,000 tokens.
	lookupSlots = 1 << 15
	// candidates is how many of the latest places after the same two tokens are compared. Older ones are rarely better,
	// and each costs a miss in the processor's cache.
	candidates = 24
	// longMatch is as sure a sign of copying as any longer one.
	longMatch = 32
)

// lookup finds where a text's end occurred before. A model that edits code mostly copies it.
type lookup struct {
	// The places that follow two tokens with the same hash form a chain: latest has its head, by the hash, and earlier
	// has the next link, by the place. 0 ends a chain.
	latest  [lookupSlots]int32
	earlier []int32
	// lastPlace is what find last returned, for a text of lastLength tokens. Its continuation wins ties, so that a copy
	// keeps to one source.
	lastPlace, lastLength int
}

// slotOf hashes the two tokens before a place.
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

// index adds the places that are new since the last call to their chains.
func (l *lookup) index(tokens []int32) {
	for place := len(l.earlier); place < len(tokens); place++ {
		l.earlier = append(l.earlier, 0)
		if place >= 2 {
			slot := slotOf(tokens, place)
			l.earlier[place] = l.latest[slot]
			l.latest[slot] = int32(place)
		}
	}
}

// find returns the place that follows the longest earlier match of the text's end, and the match's length, which is 0
// if there is none. Each call's text must extend the one before.
func (l *lookup) find(tokens []int32) (place, matched int) {
	l.index(tokens)
	if len(tokens) < 2 {
		return 0, 0
	}
	if l.lastPlace > 0 {
		place = l.lastPlace + len(tokens) - l.lastLength
		matched = matchAt(tokens, place)
	}
	candidate := int(l.latest[slotOf(tokens, len(tokens))])
	for i := 0; i < candidates && candidate > 0; i++ {
		if n := matchAt(tokens, candidate); n > matched {
			place, matched = candidate, n
		}
		candidate = int(l.earlier[candidate])
	}
	if matched < 2 {
		place, matched = 0, 0
	}
	l.lastPlace = place
	l.lastLength = len(tokens)
	return place, matched
}
