// Package prefix keeps what the model has computed for the beginnings of prompts, in RAM and in the state folder.
//
// It is a tree over token ids with a node for each page of cache, so prompts that begin alike share their pages. A
// recurrent state can't be run backwards, so a prefix can be resumed only where a save holds a snapshot of it.
//
// Invariants:
//   - A save is in RAM, on disk or both, and so are the pages of all its nodes.
//   - A page's contents up to its node's last token never change.
//   - A save that is being written or read stays where it is.
//   - Everything but file I/O runs on the engine's goroutine, which never waits for that I/O.
package prefix

import (
	"slices"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/model"
	"strata/internal/files/statedir"
)

// maxSaves bounds the bookkeeping for a model whose saves are tiny.
const maxSaves = 512

// Options configure a cache.
type Options struct {
	// RAM bounds the memory of saves and running sequences together.
	RAM int64
	// Disk bounds the files in Dir.
	Disk int64
	Dir  *statedir.Dir
	// Identity covers everything that a state's bytes depend on, apart from its tokens.
	Identity [32]byte
	// Wake is called from any goroutine when Collect has something to do. It must not block.
	Wake func()
}

// Cache is the saved prefixes of one runner.
type Cache struct {
	options Options
	runner  *model.Runner
	root    node
	saves   []*save
	disk    disk
}

// save is a place at which a sequence can be resumed.
type save struct {
	path []*node
	// It stands for any number of its tokens from earliest to length.
	earliest, length int
	kind             Kind
	turn             Turn
	used             time.Time

	snapshot *model.Snapshot // nil unless it is in RAM
	onDisk   bool
	busy     bool // being written or read
	// unstorable is set once a write has failed, and tooLarge while there is no memory to read it into.
	unstorable, tooLarge bool
}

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

// New returns a cache, which begins to read what earlier engines stored.
func New(runner *model.Runner, o Options) *Cache {
	c := &Cache{options: o, runner: runner}
	c.openDisk()
	return c
}

// Stats returns the cache's sizes.
func (c *Cache) Stats() contract.CacheStats {
	return contract.CacheStats{
		Saves: len(c.saves), RAM: c.runner.Used(), RAMLimit: c.options.RAM, Disk: c.disk.bytes, DiskLimit: c.options.Disk,
	}
}

// Match is what the cache has of a prompt. It lasts until the cache's next change.
type Match struct {
	// Length tokens need not be computed.
	Length int
	// Common tokens are shared with some earlier prompt. If that is more than Length, prompts have parted there.
	Common int

	save *save
}

// Find returns the best match for tokens.
func (c *Cache) Find(tokens []int32) (m Match) {
	worth := 0
	m.Common = c.root.search(tokens, func(s *save, length int) {
		w := length
		if s.snapshot == nil {
			if s.tooLarge || c.disk.reading && c.disk.silent() {
				return
			}
			w -= readWorth * s.filesToRead()
		}
		if w > worth {
			worth, m.save, m.Length = w, s, length
		}
	})
	return m
}

// Ready reports whether a match can be resumed now. If not, it is being read, and Find should be asked again after Collect.
func (c *Cache) Ready(m Match) bool {
	if c.disk.opening() {
		return false
	}
	if m.save == nil || m.save.snapshot != nil {
		return true
	}
	c.fetch(m.save)
	return false
}

// Resume returns a sequence that has read the matched part of a prompt, and the turn under which to save the rest.
func (c *Cache) Resume(m Match, tokens []int32) (*model.Sequence, Turn, error) {
	s := m.save
	if s == nil {
		sequence, err := c.runner.NewSequence()
		return sequence, firstTurn(len(tokens)), err
	}
	pages := make([]*model.Page, len(s.path))
	for i, n := range s.path {
		pages[i] = n.page
	}
	// Every opening on the way is still in use, though only a new conversation resumes from one.
	c.root.search(tokens, func(other *save, length int) {
		if other == s && s.continuedAt(length) || other.kind == Opening {
			c.touch(other)
		}
	})
	sequence, err := c.runner.Resume(s.snapshot, s.earliest, tokens[:m.Length], pages)
	return sequence, s.nextTurn(m.Length, len(tokens)), err
}

// Save keeps a checkpoint, which must have some tokens, and takes its snapshot over.
func (c *Cache) Save(checkpoint model.Checkpoint, kind Kind, turn Turn) {
	snapshot := checkpoint.Snapshot
	s := c.at(c.root.grow(checkpoint.Tokens), checkpoint.Earliest, kind)
	s.kind, s.turn, s.used = max(s.kind, kind), turn, time.Now()
	turn.conversation.latest = max(turn.conversation.latest, turn.number)
	if s.snapshot != nil || s.busy {
		snapshot.Free()
		return
	}
	for _, other := range c.saves {
		other.tooLarge = false
	}
	c.bringIn(s, snapshot, checkpoint.Pages)
	c.disk.stale = true
}

// at returns the save at a path's end, which is added if it is new.
func (c *Cache) at(path []*node, earliest int, kind Kind) *save {
	last := path[len(path)-1]
	if i := slices.IndexFunc(last.saves, func(s *save) bool { return s.earliest == earliest }); i >= 0 {
		return last.saves[i]
	}
	s := &save{path: path, earliest: earliest, length: last.start + len(last.tokens), kind: kind, turn: firstTurn((last.start + len(last.tokens)) / 2)}
	for _, n := range path {
		n.users++
	}
	last.saves, c.saves = append(last.saves, s), append(c.saves, s)
	return s
}

// bringIn puts a save in RAM. It takes over the snapshot, and holds those of the pages that it lacks.
func (c *Cache) bringIn(s *save, snapshot *model.Snapshot, pages []*model.Page) {
	s.snapshot = snapshot
	for i, n := range s.path {
		if n.inRAM++; n.inRAM == 1 {
			n.page = pages[i].Hold()
		}
	}
}

func (c *Cache) dropFromRAM(s *save) {
	s.snapshot.Free()
	s.snapshot = nil
	for _, n := range s.path {
		if n.inRAM--; n.inRAM == 0 {
			n.page.Release()
			n.page = nil
		}
	}
	c.forgetIfNowhere(s)
}

func (c *Cache) forgetIfNowhere(s *save) {
	if s.snapshot != nil || s.onDisk {
		return
	}
	this := func(other *save) bool { return other == s }
	s.last().saves, c.saves = slices.DeleteFunc(s.last().saves, this), slices.DeleteFunc(c.saves, this)
	for _, n := range s.path {
		n.leave()
	}
}

// Collect moves file I/O along. A save that it brings in stays in RAM at least until the next Tend.
func (c *Cache) Collect() { c.disk.serve() }

// Tend keeps the cache within its bounds, and starts writes. It is cheap if nothing is due.
func (c *Cache) Tend() {
	for len(c.saves) > maxSaves {
		s := c.leastValuable(func(*save) bool { return true })
		if s.onDisk {
			c.dropFromDisk(s)
		}
		if s.snapshot != nil {
			c.dropFromRAM(s)
		}
	}
	for c.runner.Used() > c.options.RAM {
		// What is on its way to the disk will leave RAM next, so others need not go in its place.
		if c.disk.spilling && c.mayWaitForDisk() {
			break
		}
		s := c.leastValuable(func(s *save) bool { return s.snapshot != nil })
		if s == nil || c.spill(s) {
			break
		}
		c.dropFromRAM(s)
	}
	c.storeNext(c.worthWriting)
}

// Shed frees some RAM at once, for when the system has refused more, but spares a match. It reports whether there was
// any to free.
func (c *Cache) Shed(spared Match) bool {
	s := c.leastValuable(func(s *save) bool { return s.snapshot != nil && s != spared.save })
	if s != nil {
		c.dropFromRAM(s)
	}
	return s != nil
}

// Close stores what is worth having after a restart, for at most the given time, and frees all memory.
func (c *Cache) Close(limit time.Duration) {
	c.flush(limit)
	for c.Shed(Match{}) {
		continue
	}
}
