package vulkan

import (
	"errors"
	"fmt"
	"slices"

	"strata/internal/engine/device/vulkan/vk"
	"strata/internal/engine/experts"
)

// swapsAtOnce take the bus for about as long as a decode step.
const swapsAtOnce = 96

// swap is one that the policy has proposed. It moves on only between passes, and its bytes move on the side.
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
	uploading
)

// tendSwaps starts the next transfers, if the last have ended.
func (d *Device) tendSwaps() {
	c := &d.experts
	if d.config.Policy == nil || c.side.running() {
		return
	}
	if d.finishTransfers(); len(c.swaps) == 0 {
		for _, s := range d.config.Policy.Swaps(swapsAtOnce) {
			c.swaps = append(c.swaps, swap{Swap: s})
		}
	}
	if len(c.swaps) > 0 && d.err == nil {
		d.startTransfers()
	}
}

func (d *Device) startTransfers() {
	c := &d.experts
	var down, up []piece
	places := map[[2]int]int{}
	for i := range c.swaps {
		s, l := &c.swaps[i], c.layers[c.swaps[i].Layer]
		if l.addresses()[s.Out] != 0 && !c.holds(s.Layer, s.Out) {
			var free bool
			if s.place, free = c.guest.Reserve(s.Layer); free {
				s.step, places[[2]int{s.Layer, s.Out}] = readingBack, s.place
				down = l.appendPieces(down, s.Out, l.slots[s.Out])
				continue
			}
			// Another swap will free a place. If none will, the expert is left to the file.
			if slices.ContainsFunc(c.swaps[:i], func(other swap) bool { return other.Layer == s.Layer && c.holds(s.Layer, other.In) }) {
				continue
			}
		}
		s.step, l.addresses()[s.Out], l.slots[s.In], l.slots[s.Out] = uploading, 0, l.slots[s.Out], region{}
		up = l.appendPieces(up, s.In, l.slots[s.In])
	}
	// One goroutine, since the cores are the CPU's experts'.
	mover, after := c.side.mover, d.queue.Last()
	c.side.start(func() error {
		err := mover.move(down, download, after, func(pieces []piece) error {
			for _, p := range pieces {
				c.copiers[0].Put(p.bytes, p.layer, places[[2]int{p.layer, p.matrix}], p.weight, p.first)
			}
			return nil
		})
		if err != nil {
			return err
		}
		return mover.move(up, upload, after, func(pieces []piece) error { return c.fill(pieces, 1, func(*piece) {}) })
	})
}

// finishTransfers waits for the swaps' transfers, and notes what they have done. No queued command may read a table.
func (d *Device) finishTransfers() {
	c := &d.experts
	if c.side.done == nil {
		return
	}
	err := c.side.join()
	if d.failsGPU(err) {
		return
	}
	if err != nil {
		// Their slots stay empty until they are swapped again. A pass that needs one of them reads it for itself.
		d.config.Log.Warn(fmt.Sprintf("some experts could not be moved to the GPU: %v", err))
	}
	for i := range c.swaps {
		switch s, l := &c.swaps[i], c.layers[c.swaps[i].Layer]; {
		case s.step == readingBack:
			c.guest.Hold(s.Layer, s.place, s.Out)
			s.step = waiting
		case s.step == uploading && err == nil:
			if l.addresses()[s.In] = l.slots[s.In].address(); l.exclusive {
				c.guest.Drop(s.Layer, s.In)
			}
			d.counts.swaps.Add(1)
		}
	}
	c.swaps = slices.DeleteFunc(c.swaps, func(s swap) bool { return s.step == uploading })
	d.after = c.side.mover.queue.Last()
}

// failsGPU fails the device if a transfer's error is the driver's, rather than the drive's.
func (d *Device) failsGPU(err error) bool {
	_, drivers := errors.AsType[vk.Result](err)
	return drivers && d.fail(err)
}
