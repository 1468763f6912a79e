package vulkan

import (
	"cmp"
	"slices"

	"strata/internal/engine/device"
	"strata/internal/engine/device/vulkan/vk"
)

// stream sends a long prompt the experts that have no slot. A prompt chooses nearly all of them, so each layer's are
// sent whole, before its routing is known and while the layer before is computed. The ring's halves take turns.
type stream struct {
	halves [2]region
	// readBy is the last work that reads each half.
	readBy [2]vk.Point
	// layer is on its way, or nil. Its table has the experts in its slots and in the ring.
	layer *expertLayer
	table region
}

func (d *Device) placeStream(absentBytes int64) (err error) {
	for i := range d.experts.stream.halves {
		if d.config.StreamRows > 0 && err == nil {
			d.experts.stream.halves[i], err = d.allocate(min(absentBytes, d.limits.bufferBytes), vram)
		}
	}
	return err
}

func (d *Device) streams(l *expertLayer, rows int) bool {
	return d.config.StreamRows > 0 && rows >= d.config.StreamRows && !l.complete()
}

// send starts a layer's transfer. Experts that the ring has no room for are left to the CPU.
func (d *Device) send(l *expertLayer) {
	c, s := &d.experts, &d.experts.stream
	if s.table = d.take(&d.exchange, int(l.table.size)); d.err != nil {
		return
	}
	var pieces []piece
	room, table, fromFile := s.halves[l.index%2], view[uint64](s.table), 0
	copy(table, l.addresses())
	for expert, address := range table {
		if address == 0 && int(room.size) >= l.slotBytes {
			table[expert], pieces, room = room.address(), l.appendPieces(pieces, expert, room), room.from(l.slotBytes)
			fromFile += flag(!c.holds(l.index, expert))
		}
	}
	s.layer = l
	after := s.readBy[l.index%2]
	c.side.start(func() error {
		if fromFile > 0 {
			d.config.Drive.Begin(int64(fromFile))
			defer d.config.Drive.End()
		}
		return c.side.mover.move(pieces, upload, after, func(pieces []piece) error {
			defer d.config.Compute.Advance(0)
			return c.fill(pieces, len(c.copiers), func(p *piece) {
				whole := int64(flag(p.weight == l.op.Experts.Down && p.first == 0))
				d.counts.fileReads.Add(whole)
				d.config.Drive.Advance(whole)
				d.config.Compute.Advance(0)
			})
		})
	})
}

// awaitStream returns the table to route a layer by, and whether it has every expert.
func (d *Device) awaitStream(l *expertLayer) (table region, complete bool) {
	c, s := &d.experts, &d.experts.stream
	d.flush() // so that the GPU has work meanwhile
	if l.unprompted = false; s.layer != l {
		if s.layer != nil {
			d.endStream()
		} else if c.side.done != nil && (len(c.routed) == 0 || d.settle() == nil) {
			d.finishTransfers()
		}
		if d.passErr == nil && d.err == nil {
			d.send(l)
		}
	}
	if s.layer == nil {
		return l.table, false
	}
	s.layer = nil
	if err := c.side.join(); err != nil {
		d.failsGPU(err)
		d.passErr = cmp.Or(d.passErr, err)
		return l.table, false
	}
	d.after = c.side.mover.queue.Last()
	return s.table, !slices.Contains(view[uint64](s.table), 0)
}

// streamNext follows a layer's experts, and starts the next layer's transfer.
func (d *Device) streamNext(l *expertLayer) {
	c := &d.experts
	d.flush()
	c.stream.readBy[l.index%2] = d.queue.Last()
	if next := l.index + 1; next < len(c.layers) && !c.layers[next].unprompted && !c.layers[next].complete() && d.passErr == nil {
		d.send(c.layers[next])
	}
}

// endStream waits for a layer that was sent in vain: a prompt needs no experts of the last layer, or of a draft layer.
func (d *Device) endStream() {
	if s := &d.experts.stream; s.layer != nil {
		s.layer.unprompted, s.layer = true, nil
		d.failsGPU(d.experts.side.join())
	}
}

// Borrow implements device.Device.
func (d *Device) Borrow(int) bool { return false }

// Stream implements device.Device.
func (d *Device) Stream(_, _ *device.Mixture) {}

// Return implements device.Device.
func (d *Device) Return() {}
