package vulkan

import (
	"slices"
)

// The GPU and the CPU meet once in each layer that lacks some experts, and this file is all of how they do.
//
// One call submits two lists: the first ends with the routing, and the second has the experts that the GPU holds. The
// host waits for the first alone, computes the missed experts while the GPU runs the second, and leaves their sum for
// the next list to copy in. No shader waits for the host.

// handOff is a meeting that has begun.
type handOff struct {
	// x and sum are in RAM.
	x, sum region
	routed uint64 // the number of the first list
}

// beginHandOff follows the routing.
func (d *Device) beginHandOff(x grid) handOff {
	// Layers share this room: one's sum has been copied in by the time that the next has been routed.
	c, size := &d.experts, int(x.floats.size)
	if int(c.meeting.size) < 2*size {
		c.meeting = d.take(&d.exchange, 2*size)
	}
	h := handOff{x: c.meeting.slice(0, size), sum: c.meeting.slice(int(c.meeting.size)/2, size)}
	d.copy(h.x, x.floats)
	h.routed = d.cut()
	return h
}

// finishHandOff follows the GPU's experts, and returns where later commands find the sum of the others.
func (d *Device) finishHandOff(h handOff, r *routing, failed []error) region {
	d.flush()
	d.await(h.routed)
	if d.err != nil {
		return region{}
	}
	c, choices, table := &d.experts, r.rows*r.op.Used, view[uint64](r.table)
	c.missed = append(c.missed[:0], view[int32](r.told)[:choices]...)
	for i, expert := range c.missed {
		if table[expert] != 0 {
			c.missed[i] = -1
		}
	}
	if sum := view[float32](h.sum); slices.Max(c.missed) < 0 && !c.host.Predicts() {
		clear(sum)
	} else {
		c.host.Sum(sum, view[float32](h.x), r.op, c.missed, view[float32](r.told)[choices:], failed)
	}
	sum := d.take(&d.work, int(h.sum.size))
	d.copy(sum, h.sum)
	return sum
}
