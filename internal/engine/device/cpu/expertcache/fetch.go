package expertcache

import (
	"math"
	"slices"
)

// admissionMargin keeps a prefill from replacing an expert with one that is hardly more useful, at the cost of a copy.
const admissionMargin = 1.25

// buffers are equal pieces of memory, each with room for an expert.
type buffers struct {
	size int
	free [][]byte
}

func newBuffers(room []byte, size int) buffers {
	b := buffers{size: size}
	for ; size > 0 && len(room) >= size; room = room[size:] {
		b.free = append(b.free, room[:size])
	}
	return b
}

// give gives a fetch a buffer, if one is free and large enough.
func (b *buffers) give(f *fetch) bool {
	last := len(b.free) - 1
	if last < 0 || b.size < f.layer.size {
		return false
	}
	f.room = b.free[last]
	f.buffers = b
	b.free = b.free[:last]
	return true
}

func (c *Cache) newFetch(l *layer, expert int) *fetch {
	f := &fetch{layer: l, expert: expert, place: -1}
	l.fetches[expert] = f
	l.fetching++
	return f
}

// givePlace has a fetch read straight into a place, if there is one whose expert is worth less than worth.
func (c *Cache) givePlace(f *fetch, worth float32) bool {
	place, ok := c.claim(f.layer, worth)
	if ok {
		f.place = place
		f.room = f.layer.places[place]
	}
	return ok
}

// Want pins the given experts of a layer, which are distinct, and starts reading the absent ones. The caller must
// Release each. To be sure of progress, it must go through them in ascending order, a few at a time.
//
// An expert that a decode step has just chosen is likely to be chosen again, so it takes the place of the least useful.
func (c *Cache) Want(layer int, experts []int32, decoding bool) {
	l, absent := &c.layers[layer], false
	for _, expert := range experts {
		l.pins[expert]++
		absent = absent || l.placeOf[expert] < 0
	}
	if absent {
		c.appraise(l)
	}
	for _, expert := range experts {
		if l.placeOf[expert] >= 0 {
			continue
		}
		if l.fetches[expert] == nil {
			f := c.newFetch(l, int(expert))
			if decoding && c.givePlace(f, math.MaxFloat32) {
				c.starting = append(c.starting, f)
			} else {
				c.waiting = append(c.waiting, f)
			}
		}
		l.fetches[expert].wanted.Store(true)
	}
	c.settleUnneeded(l)
	if absent {
		c.startWaiting()
		c.reader.promote()
	}
}

// Prefetch starts reading experts that the next Want of a layer may name, behind all reads that are surely needed.
func (c *Cache) Prefetch(layer int, experts []int32) {
	l := &c.layers[layer]
	c.appraise(l)
	for _, expert := range experts {
		if l.placeOf[expert] >= 0 || l.fetches[expert] != nil {
			continue
		}
		if f := c.newFetch(l, int(expert)); c.givePlace(f, math.MaxFloat32) {
			c.starting = append(c.starting, f)
		} else {
			c.settle(f)
		}
	}
	c.startWaiting()
}

// Get returns a wanted expert, or the error of its read, or neither if it is still on its way.
func (c *Cache) Get(layer, expert int) ([]byte, error) {
	f := c.layers[layer].fetches[expert]
	switch {
	case f == nil || c.Held(layer, expert) != nil:
		return c.Held(layer, expert), nil
	case !f.done():
		return nil, nil
	case f.failure() != nil:
		return nil, f.failure()
	}
	return f.room, nil
}

// Wait blocks until some read has ended. The caller still waits for so many experts. The time is the drive's, so it
// does not count against the watchdog's limit on compute.
func (c *Cache) Wait(experts int) {
	defer c.config.Compute.Resume(c.config.Compute.Pause())
	c.config.Drive.Begin(int64(experts))
	defer c.config.Drive.End()
	<-c.reader.arrived
}

// Release ends the need for wanted experts, and lets other reads have their buffers.
func (c *Cache) Release(layer int, experts []int32) {
	l := &c.layers[layer]
	for _, expert := range experts {
		l.pins[expert]--
		if f := l.fetches[expert]; f != nil {
			f.wanted.Store(false)
			if !l.streamed || f.place >= 0 || f.buffers == &c.spare || f.failure() != nil {
				c.settle(f)
			}
		}
	}
	c.startWaiting()
}

// EndPass gives up the prefetches that no Want has followed.
func (c *Cache) EndPass() {
	for i := range c.layers {
		c.settleUnneeded(&c.layers[i])
	}
}

func (c *Cache) settleUnneeded(l *layer) {
	if l.fetching == 0 {
		return
	}
	for _, f := range l.fetches {
		if f != nil && !f.wanted.Load() && (!l.streamed || f.place >= 0) {
			c.settle(f)
		}
	}
}

// settle ends a fetch. An expert that has arrived stays in RAM if it has a place, or is worth one.
func (c *Cache) settle(f *fetch) {
	l, arrived := f.layer, f.done() && f.failure() == nil
	f.cancel()
	l.fetches[f.expert] = nil
	l.fetching--
	arrived = arrived && l.placeOf[f.expert] < 0
	switch {
	case f.place >= 0 && arrived:
		l.hold(f.place, f.expert)
	case f.place >= 0:
		l.directory[f.place] = free
	case f.buffers != nil:
		if arrived {
			c.admit(f)
		}
		f.buffers.free = append(f.buffers.free, f.room)
	}
}

// admit copies an expert from its buffer to a place, if it is worth one.
func (c *Cache) admit(f *fetch) {
	l := f.layer
	if place, ok := c.claim(l, l.worth[f.expert]/admissionMargin); ok {
		copy(l.places[place], f.room)
		l.hold(place, f.expert)
	}
}

// startWaiting gives out the free buffers, and starts the reads that have memory. Wanted experts come first, in
// ascending order, so the caller's next one never waits behind a later one. Only they get the spare buffers.
func (c *Cache) startWaiting() {
	if len(c.waiting) > 0 {
		order := func(f *fetch) int {
			if f.wanted.Load() {
				return f.expert
			}
			return math.MaxInt32
		}
		slices.SortStableFunc(c.waiting, func(a, b *fetch) int { return order(a) - order(b) })
		left := c.waiting[:0]
		for _, f := range c.waiting {
			switch {
			case f.cancelled:
			case f.layer.streamed && c.ring.give(f), f.wanted.Load() && (c.ring.give(f) || c.spare.give(f)):
				c.starting = append(c.starting, f)
			default:
				left = append(left, f)
			}
		}
		c.waiting = left
	}
	c.reader.start(c.starting)
	c.starting = c.starting[:0]
}
