package expertcache

import (
	"slices"

	"strata/internal/engine/device"
)

// A long prefill needs memory that decoding does not: for its residual, and for a ring of buffers into which a layer's
// absent experts are read before they are chosen. It borrows the lendable places, whose experts later reads bring back.

// Lend empties places for a prefill, and returns its workspace, or nil if the loan is too small for that. With ring
// set, it also takes as much as a layer's absent experts need, as far as the loan goes. No expert may be pinned.
func (c *Cache) Lend(workspaceBytes int, ring bool) (workspace []byte) {
	used := 0
	if size := wholeLines(workspaceBytes); size <= len(c.loan) {
		workspace = c.loan[:size]
		used = size
	}
	if ring {
		size, count := 0, 0
		for i := range c.layers[:c.mainLayers] {
			l := &c.layers[i]
			size = max(size, l.size)
			count = max(count, l.op.Count()-len(l.places)+len(l.loanStart))
		}
		room := c.loan[used:min(used+count*size, len(c.loan))]
		c.ring = newBuffers(room, size)
		used += len(room)
	}
	for i := range c.layers {
		l := &c.layers[i]
		for n, start := range l.loanStart {
			if start < used {
				l.empty(len(l.places)-len(l.loanStart)+n, lent)
			}
		}
	}
	return workspace
}

// Reclaim ends the loan.
func (c *Cache) Reclaim() {
	c.Stream()
	c.ring = buffers{}
	for i := range c.layers {
		for place, entry := range c.layers[i].directory {
			if entry == lent {
				c.layers[i].directory[place] = free
			}
		}
	}
}

// Stream reads all absent experts of the given layers into the ring, in order and as its buffers come free, and gives
// up those of other layers. Nil layers are left out.
func (c *Cache) Stream(layers ...*device.Mixture) {
	for i := range c.layers {
		if l := &c.layers[i]; l.streamed && !slices.Contains(layers, l.op) {
			l.streamed = false
			c.settleUnneeded(l)
		}
	}
	for _, op := range layers {
		if op == nil || c.layers[op.Index].streamed {
			continue
		}
		l := &c.layers[op.Index]
		l.streamed = true
		for expert, place := range l.placeOf {
			if place < 0 && l.fetches[expert] == nil {
				c.waiting = append(c.waiting, c.newFetch(l, expert))
			}
		}
	}
	c.startWaiting()
}
