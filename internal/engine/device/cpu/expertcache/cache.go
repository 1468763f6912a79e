// Package expertcache keeps routed experts in RAM, packed for the CPU's kernels, as a cache of the model's files.
//
// Each layer has a fixed number of places. An expert that has none is fetched: into the place of a less useful one, or
// else into a buffer. Reads run on other goroutines, many at once, while the caller computes what is present.
//
// Invariants:
//   - The cache's RAM begins with a directory, which names a place's expert only while the place holds all of it. So a
//     restarted engine can trust what it finds there, however the last one ended.
//   - Only the caller's goroutine changes the directory. Readers write only to the memory of a fetch that is not
//     cancelled.
//   - A pinned expert keeps its place.
package expertcache

import (
	"slices"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/engine/experts"
	"strata/internal/sys/arena"
	"strata/internal/sys/progress"
)

// What a directory's entry can be, besides 1 more than an expert's number.
const (
	free     = 0
	reserved = -1
	lent     = -2
)

// Config describes a cache. Layers are the inventory's mixtures.
type Config struct {
	// Places is how many of each layer's experts there is room for.
	Places []int
	// Lendable is how many of each layer's places a prefill may borrow. With nil, none.
	Lendable []int
	// Policy says which experts are worth keeping. With nil, the first ones keep their places.
	Policy *experts.Policy
	// Compute is paused, and Drive begun, while the caller waits for reads. Either may be nil.
	Compute, Drive *progress.Wait
}

// Cache serves one goroutine at a time, but for Reads.
type Cache struct {
	config Config
	layers []layer
	// mainLayers are those that a prefill uses.
	mainLayers int
	reader     *reader
	// loan is the memory of the lendable places, which go round the layers.
	loan []byte

	// waiting has the fetches that have no memory yet, the oldest first.
	waiting     []*fetch
	spare, ring buffers
	spareRoom   []byte
	starting    []*fetch
}

type layer struct {
	op   *device.Mixture
	size int // of a packed expert
	// By place.
	directory []int32
	places    [][]byte
	loanStart []int // of a lendable place within the loan; those come last
	// By expert.
	placeOf []int32 // or -1
	pins    []int32
	fetches []*fetch
	worth   []float32

	fetching int // counts the fetches
	streamed bool
}

// New returns a cache that has no memory until Load.
func New(inventory *device.Inventory, variant kernel.Variant, config Config) *Cache {
	c := &Cache{config: config, mainLayers: len(inventory.MainMixtures()), reader: newReader(variant, config.Drive)}
	for _, op := range inventory.Mixtures {
		count := op.Count()
		c.layers = append(c.layers, layer{
			op: op, size: PackedBytes(op), placeOf: slices.Repeat([]int32{-1}, count),
			pins: make([]int32, count), fetches: make([]*fetch, count), worth: make([]float32, count),
		})
	}
	return c
}

// Close cancels the reads, and frees the buffers.
func (c *Cache) Close() {
	for i := range c.layers {
		for _, f := range c.layers[i].fetches {
			if f != nil {
				f.cancel()
			}
		}
	}
	c.reader.close()
	arena.Free(c.spareRoom)
	c.spareRoom = nil
}

// Reads counts the experts that have been read since the load. Any goroutine may call it.
func (c *Cache) Reads() int64 { return c.reader.experts.Load() }

// Held returns an expert that has a place, or nil.
func (c *Cache) Held(layer, expert int) []byte {
	l := &c.layers[layer]
	if place := l.placeOf[expert]; place >= 0 {
		return l.places[place]
	}
	return nil
}

// Pin keeps an expert in its place, if it has one, until Unpin.
func (c *Cache) Pin(layer, expert int) { c.layers[layer].pins[expert]++ }

// Unpin undoes one Pin.
func (c *Cache) Unpin(layer, expert int) { c.layers[layer].pins[expert]-- }

// Reserve finds a place for the caller to fill with an expert: a free one, or that of an expert which is worth less.
func (c *Cache) Reserve(layer, expert int) (place int, room []byte, ok bool) {
	l := &c.layers[layer]
	c.appraise(l)
	place, ok = c.claim(l, l.worth[expert])
	if !ok {
		return 0, nil, false
	}
	return place, l.places[place], true
}

// Hold declares that a reserved place now has all of an expert.
func (c *Cache) Hold(layer, place, expert int) {
	l := &c.layers[layer]
	if l.placeOf[expert] >= 0 {
		l.directory[place] = free // it was read from the file meanwhile
		return
	}
	l.hold(place, expert)
}

// Drop frees an expert's place, if it has one.
func (c *Cache) Drop(layer, expert int) {
	if l := &c.layers[layer]; l.placeOf[expert] >= 0 {
		l.empty(int(l.placeOf[expert]), free)
	}
}

func (l *layer) hold(place, expert int) {
	l.directory[place] = int32(expert + 1)
	l.placeOf[expert] = int32(place)
}

// empty takes any expert out of a place, and leaves the given entry in the directory.
func (l *layer) empty(place int, entry int32) {
	if before := l.directory[place]; before > 0 {
		l.placeOf[before-1] = -1
	}
	l.directory[place] = entry
}

// appraise brings the worth of a layer's experts up to date.
func (c *Cache) appraise(l *layer) {
	if c.config.Policy != nil {
		c.config.Policy.Worth(l.op.Index, l.worth)
	}
}

// claim reserves a free place, or else that of the least useful expert, if that is worth less than the given worth.
func (c *Cache) claim(l *layer, worth float32) (place int, ok bool) {
	place = -1
	for i, entry := range l.directory {
		if entry == free {
			place = i
			break
		}
		if entry > 0 && c.config.Policy != nil && l.pins[entry-1] == 0 && l.worth[entry-1] < worth {
			place, worth = i, l.worth[entry-1]
		}
	}
	if place < 0 {
		return 0, false
	}
	l.empty(place, reserved)
	return place, true
}
