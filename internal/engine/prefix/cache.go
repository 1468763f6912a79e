// Package prefix keeps what the model has computed for the beginnings of prompts, in RAM and in the state folder.
//
// It is a tree over token ids with a node for each page of KV cache, so prompts that begin alike share their pages. A
// recurrent state can't be run backwards, so a prefix can be resumed only at a save: a place in the tree that has a
// snapshot of that state. In all tokens that the cache is given, a picture's pads are replaced by their keys.
//
// Invariants:
//   - A save is in RAM, on disk or both, and so are the pages of all its nodes.
//   - A page's contents up to its node's last token never change. What follows that token may be anything.
//   - A save that is being written or read is not evicted, from RAM or from the disk.
//   - Everything but file I/O runs on the step loop's goroutine, which waits for that I/O only in Close.
package prefix

import (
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
	// Wake is called, from any goroutine, when Collect, Ready or Tend has something new to do. It must not block.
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

// New returns a cache, which begins to list what earlier engines stored.
func New(runner *model.Runner, o Options) *Cache {
	c := &Cache{options: o, runner: runner}
	c.openDisk()
	return c
}

// Stats returns the cache's sizes.
func (c *Cache) Stats() contract.CacheStats {
	return contract.CacheStats{
		Saves: len(c.saves),
		RAM:   c.runner.Used(), RAMLimit: c.options.RAM,
		Disk: c.disk.bytes, DiskLimit: c.options.Disk,
	}
}

// SetRAM changes the bound on memory. The next Tend acts on it.
func (c *Cache) SetRAM(bytes int64) { c.options.RAM = bytes }

// Match is what the cache has of a prompt. It is valid until the cache's next change.
type Match struct {
	// Length tokens need not be computed.
	Length int
	// Common tokens are shared with some earlier prompt. If that is more than Length, prompts fork there.
	Common int

	save *save
}

// Find returns the match that spares the most work, counting the time to read a save from the disk.
func (c *Cache) Find(tokens []int32) (m Match) {
	bestGain := 0
	m.Common = c.root.search(tokens, func(s *save, length int) {
		gain := length
		if !s.inRAM() {
			if s.tooLarge || c.disk.readStalled() {
				return
			}
			gain -= tokensPerRead * s.filesToRead()
		}
		if gain > bestGain {
			bestGain = gain
			m.save = s
			m.Length = length
		}
	})
	return m
}

// Ready reports whether a match can be resumed now. If not, it starts reading the save, and the caller should ask Find
// again after the next wake-up and Collect.
func (c *Cache) Ready(m Match) bool {
	if c.disk.awaitingList() {
		return false
	}
	if m.save == nil || m.save.inRAM() {
		return true
	}
	c.fetch(m.save)
	return false
}

// Resume returns a sequence that holds the matched part of a prompt, and the turn under which to save the rest. The
// sequence gets the prompt's own tokens, with its pads.
func (c *Cache) Resume(m Match, keys, tokens []int32) (*model.Sequence, Turn, error) {
	s := m.save
	if s == nil {
		sequence, err := c.runner.NewSequence()
		return sequence, firstTurn(len(tokens)), err
	}
	pages := make([]*model.Page, len(s.path))
	for i, n := range s.path {
		pages[i] = n.page
	}
	// The openings that the prompt passes count as used too, since the next new conversation will resume from one.
	c.root.search(keys, func(other *save, length int) {
		if other == s && s.continuedAt(length) || other.kind == Opening {
			c.touch(other)
		}
	})
	sequence, err := c.runner.Resume(s.snapshot, s.earliest, tokens[:m.Length], pages)
	return sequence, s.nextTurn(m.Length, len(tokens)), err
}

// Save keeps a checkpoint, which must have some tokens, and takes its snapshot over.
func (c *Cache) Save(checkpoint model.Checkpoint, kind Kind, turn Turn) {
	s := c.findOrAdd(checkpoint.Tokens, checkpoint.Earliest, kind)
	s.kind = max(s.kind, kind)
	s.turn = turn
	s.used = time.Now()
	turn.conversation.latest = max(turn.conversation.latest, turn.number)
	c.disk.rescan = true
	if !s.inRAM() {
		// A request has found memory, so the saves that were refused some get another try.
		for _, other := range c.saves {
			other.tooLarge = false
		}
	}
	c.addToRAM(s, checkpoint.Snapshot, checkpoint.Pages)
}

// Collect takes in the results of file I/O. A save that has been read stays in RAM until the next Tend, unless memory
// is refused first.
func (c *Cache) Collect() { c.disk.runTasks() }

// Tend keeps the cache within its bounds, and starts writes. It is cheap if nothing is due.
func (c *Cache) Tend() {
	for len(c.saves) > maxSaves {
		s := c.leastValuable(func(*save) bool { return true })
		if s.onDisk {
			c.dropFromDisk(s)
		}
		if s.inRAM() {
			c.dropFromRAM(s)
		}
	}
	c.trimRAM()
	c.writeNext(c.worthWriting)
}

func (c *Cache) trimRAM() {
	for c.runner.Used() > c.options.RAM {
		// The save that is being spilled will leave RAM once it is written, so others need not go in its place.
		if c.disk.spilling && c.mayWaitForDisk() {
			return
		}
		s := c.leastValuable((*save).inRAM)
		if s == nil || c.spill(s) {
			return
		}
		c.dropFromRAM(s)
	}
}

// Shed frees one save's RAM at once, for when the system has refused more, but spares a match. It reports whether
// there was any to free.
func (c *Cache) Shed(spared Match) bool {
	s := c.leastValuable(func(s *save) bool { return s.inRAM() && s != spared.save })
	if s != nil {
		c.dropFromRAM(s)
	}
	return s != nil
}

// Close stores what is worth having after a restart. It takes no longer than limit, and gives up once no file has been
// written for the time of its patience. It frees all memory, except what an unfinished read or write still uses.
func (c *Cache) Close(limit, patience time.Duration) {
	c.flush(limit, patience)
	for c.Shed(Match{}) {
		continue
	}
}
