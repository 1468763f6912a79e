package chat

// stopFilter passes text on up to the first stop string to be completed, holding back what may be the start of one.
// It is the Knuth-Morris-Pratt search, so a byte costs the same however long the strings are.
type stopFilter struct {
	searches []stopSearch
	held     []byte

	stopped bool
	match   string
}

type stopSearch struct {
	text     string
	fallback []int // for each length matched, the next shorter one that also holds
	matched  int
}

func newStopFilter(stops []string) stopFilter {
	var f stopFilter
	for _, text := range stops {
		if text == "" {
			continue
		}
		s := stopSearch{text: text, fallback: make([]int, len(text)+1)}
		for i := 1; i < len(text); i++ {
			s.advance(text[i])
			s.fallback[i+1] = s.matched
		}
		s.matched = 0
		f.searches = append(f.searches, s)
	}
	return f
}

func (s *stopSearch) advance(b byte) {
	for s.matched > 0 && s.text[s.matched] != b {
		s.matched = s.fallback[s.matched]
	}
	if s.text[s.matched] == b {
		s.matched++
	}
}

// pass returns the text that is now known to come before any stop string.
func (f *stopFilter) pass(text string) string {
	if f.stopped {
		return ""
	}
	if len(f.searches) == 0 {
		return text
	}
	partial := len(f.held) // the bytes at the end of held that may begin a stop string
	for i := range len(text) {
		f.held = append(f.held, text[i])
		partial = 0
		for j := range f.searches {
			s := &f.searches[j]
			s.advance(text[i])
			partial = max(partial, s.matched)
			if s.matched == len(s.text) && s.matched > len(f.match) {
				f.stopped = true
				f.match = s.text
			}
		}
		if f.stopped {
			f.held = f.held[:len(f.held)-len(f.match)]
			return f.flush()
		}
	}
	sure := f.held[:len(f.held)-partial]
	f.held = f.held[len(sure):]
	return string(sure)
}

// flush returns what is held back, and starts the search afresh.
func (f *stopFilter) flush() string {
	held := string(f.held)
	f.held = nil
	for i := range f.searches {
		f.searches[i].matched = 0
	}
	return held
}
