package vulkan

import (
	"fmt"
	"slices"

	"strata/internal/engine/experts"
)

// swapsAtOnce take the bus for about as long as a decode step.
const swapsAtOnce = 96

// swap is one that the policy has proposed, or with In equal to Out the refilling of an empty slot. It moves on only
// between passes, and its bytes move on the side.
//
// An outgoing expert that RAM lacks is first read back into the layer's spare place, while it still serves from VRAM.
// Then it leaves the table, and the incoming one is uploaded while the CPU computes both. Last, that one enters the
// table, and its place in RAM becomes the spare.
type swap struct {
	experts.Swap
	step  swapStep
	place int // that Out is read back to
}

type swapStep int

const (
	waiting swapStep = iota
	readingBack
	// readBack is not tried again, even if the expert has lost its place in RAM since.
	readBack
	uploading
)

// advanceSwaps starts the next transfers, if the last have ended.
func (d *Device) advanceSwaps() {
	c := &d.experts
	if c.side.running() {
		return
	}
	d.finishTransfers()
	if len(c.swaps) == 0 && c.refill {
		c.listEmptySlots()
	}
	if len(c.swaps) == 0 && d.config.Policy != nil {
		for _, s := range d.config.Policy.Swaps(swapsAtOnce) {
			c.swaps = append(c.swaps, swap{Swap: s})
		}
	}
	if len(c.swaps) > 0 && d.err == nil {
		d.startTransfers()
	}
}

// listEmptySlots takes a few at a time, so that a prefill that comes next does not wait for them all.
func (c *expertCache) listEmptySlots() {
	for layer, l := range c.layers {
		for expert, address := range l.addresses() {
			if address == 0 && l.slots[expert].buffer != nil && len(c.swaps) < swapsAtOnce {
				c.swaps = append(c.swaps, swap{Swap: experts.Swap{Layer: layer, In: expert, Out: expert}})
			}
		}
	}
	c.refill = len(c.swaps) == swapsAtOnce
}

func (d *Device) startTransfers() {
	c := &d.experts
	var down []piece
	for i := range c.swaps {
		s, l := &c.swaps[i], c.layers[c.swaps[i].Layer]
		slot := l.slots[s.Out]
		if s.step == waiting && l.addresses()[s.Out] != 0 && c.held(l, s.Out) == nil {
			// If RAM has no place that it is worth, the expert is left to the file.
			if place, room, ok := c.host.Reserve(s.Layer, s.Out); ok {
				s.step = readingBack
				s.place = place
				down = l.appendRows(down, s.Out, slot, room)
				continue
			}
		}
		s.step = uploading
		l.addresses()[s.Out] = 0
		l.slots[s.Out] = region{}
		l.slots[s.In] = slot
		c.swappedIn.add(l, s.In, slot, c.pin(l, s.In))
	}
	// One goroutine packs and copies, since the cores are busy with the CPU's experts.
	after := d.queue.Last()
	c.side.start(func() error {
		if err := c.side.mover.move(down, download, after, c.pack); err != nil {
			return err
		}
		return d.uploadOnSide(&c.swappedIn, after, 1)
	})
}

// pack puts pieces that have been read back in their experts' places.
func (c *expertCache) pack(pieces []piece) error {
	for i := range pieces {
		c.packer.Pack(pieces[i].inRAM(), pieces[i].bytes)
	}
	return nil
}

// finishTransfers waits for the swaps' transfers, and notes what they have done. No queued command may read a table.
func (d *Device) finishTransfers() {
	c := &d.experts
	if c.side.done == nil {
		return
	}
	err := d.joinSide()
	if d.err != nil {
		return
	}
	if err != nil {
		// Their slots stay empty until the next swap or refill. A pass that needs one of them reads it for itself.
		d.config.Log.Warn(fmt.Sprintf("some experts could not be moved to the GPU: %v", err))
		c.refill = false
	} else {
		d.unpack(&c.swappedIn)
	}
	c.swappedIn = shipment{}
	for i := range c.swaps {
		switch s, l := &c.swaps[i], c.layers[c.swaps[i].Layer]; {
		case s.step == readingBack:
			c.host.Hold(s.Layer, s.place, s.Out)
			s.step = readBack
		case s.step == uploading && err == nil:
			l.addresses()[s.In] = l.slots[s.In].address()
			if l.exclusive && !c.stream.isLendable(l.slots[s.In]) {
				c.host.Drop(s.Layer, s.In)
			}
			d.counts.swaps.Add(int64(flag(s.In != s.Out)))
		}
	}
	c.swaps = slices.DeleteFunc(c.swaps, func(s swap) bool { return s.step == uploading })
}
