package prefix

import (
	"slices"
	"time"

	"strata/internal/engine/model"
)

// save is a place at which a sequence can be resumed.
type save struct {
	path []*node
	// It can be resumed with any number of its tokens from earliest to length.
	earliest, length int
	kind             Kind
	turn             Turn
	used             time.Time

	snapshot    *model.Snapshot // nil unless it is in RAM
	onDisk      bool            // from the moment that its write begins
	busy        bool            // it is being written or read
	writeFailed bool            // it is not tried again
	tooLarge    bool            // the memory to read it into was refused
}

func (s *save) inRAM() bool { return s.snapshot != nil }

func (s *save) last() *node { return s.path[len(s.path)-1] }

func (s *save) filesToRead() int {
	files := 1
	for _, n := range s.path {
		if n.page == nil {
			files++
		}
	}
	return files
}

func (s *save) tokens() (tokens []int32) {
	for _, n := range s.path {
		tokens = append(tokens, n.tokens...)
	}
	return tokens
}

// findOrAdd returns the save of some tokens. The caller must put a new one in RAM or on disk.
func (c *Cache) findOrAdd(tokens []int32, earliest int, kind Kind) *save {
	path := c.root.grow(tokens)
	last := path[len(path)-1]
	if i := slices.IndexFunc(last.saves, func(s *save) bool { return s.earliest == earliest }); i >= 0 {
		return last.saves[i]
	}
	// Turns are not stored, so a save from the disk takes its first half for the prompt that it came from.
	s := &save{path: path, earliest: earliest, length: len(tokens), kind: kind, turn: firstTurn(len(tokens) / 2)}
	for _, n := range path {
		n.users++
	}
	last.saves = append(last.saves, s)
	c.saves = append(c.saves, s)
	return s
}

// addToRAM takes over the snapshot, and holds those of the pages that the save's nodes lack.
func (c *Cache) addToRAM(s *save, snapshot *model.Snapshot, pages []*model.Page) {
	if s.inRAM() {
		snapshot.Free()
		return
	}
	s.snapshot = snapshot
	for i, n := range s.path {
		n.inRAM++
		if n.inRAM == 1 {
			n.page = pages[i].Hold()
		}
	}
}

func (c *Cache) dropFromRAM(s *save) {
	s.snapshot.Free()
	s.snapshot = nil
	for _, n := range s.path {
		n.inRAM--
		if n.inRAM == 0 {
			n.page.Release()
			n.page = nil
		}
	}
	c.forgetIfNowhere(s)
}

func (c *Cache) forgetIfNowhere(s *save) {
	if s.inRAM() || s.onDisk {
		return
	}
	s.last().saves = without(s.last().saves, s)
	c.saves = without(c.saves, s)
	for _, n := range s.path {
		n.users--
		if n.users == 0 {
			n.parent.children = without(n.parent.children, n)
		}
	}
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}
