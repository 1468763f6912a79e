package vulkan

import (
	"slices"
	"time"

	"strata/internal/engine/device"
	"strata/internal/sys/clock"
)

// stream sends a long prefill the experts that have no slot. A prefill chooses nearly all of them, so each layer's are
// sent, but for the CPU's share, before its routing is known and while the layer before is computed. The halves of a
// ring take turns.
//
// The ring, the prefill's workspace and the mirror are a loan: between prefills they hold the lendable slots.
type stream struct {
	// loan is the two halves, the workspace's blocks and the mirror.
	loan      []region
	workspace stack
	mirror    region
	halves    [2]half
	// loanBytes and halfBytes are the sizes that the loan and a half have while they are allocated.
	loanBytes, halfBytes int64
	// borrowers has the rows of each pass that has borrowed. The last is the one that runs.
	borrowers []int
	costs     costs
	// sending is the half whose transfer has not been joined.
	sending *half
	// current and next are as Stream was told, until the next Finish.
	current, next *expertLayer
	// began is when Stream was told, and mixing is the time of the steps since the last mixture.
	began  clock.Time
	mixing time.Duration
}

type half struct {
	room region
	// table has the addresses of layer's experts, in their slots or in room. It is good if arrived is set.
	layer   *expertLayer
	table   region
	arrived bool
	// sent is the experts in room, until they are unpacked.
	sent shipment
}

// placeStream allocates the loan. If there is none, the device keeps the mirror for good.
func (d *Device) placeStream(inventory *device.Inventory) (err error) {
	s, absentBytes, mostExperts := &d.experts.stream, 0, 0
	for _, op := range inventory.MainMixtures() {
		fixed := ofLayer(d.config.Slots, op, op.Count()) - ofLayer(d.config.Lendable, op, 0)
		absentBytes = max(absentBytes, (op.Count()-fixed)*d.experts.layers[op.Index].slotBytes)
		mostExperts = max(mostExperts, op.Count())
	}
	if d.config.StreamRows == 0 || absentBytes == 0 {
		d.mirror.room, err = d.allocateMirror()
		return err
	}
	for i := range s.halves {
		if s.halves[i].table, err = d.allocate(8*int64(mostExperts), ram); err != nil {
			return err
		}
	}
	s.halfBytes = min(int64(absentBytes), d.limits.bufferBytes)
	err = d.allocateLoan()
	for _, part := range s.loan {
		s.loanBytes += part.size
	}
	return err
}

func (d *Device) allocateMirror() (region, error) {
	if d.config.Mirror == 0 {
		return region{}, nil
	}
	return d.allocate(min(d.config.Mirror, d.limits.bufferBytes), vram)
}

// allocateLoan allocates all of the loan, or none.
func (d *Device) allocateLoan() (err error) {
	s := &d.experts.stream
	s.halves[0].room, err = d.allocate(s.halfBytes, vram)
	if err == nil {
		s.halves[1].room, err = d.allocate(s.halfBytes, vram)
	}
	if err == nil {
		err = d.reserve(&s.workspace, d.config.PrefillWorkspace)
	}
	if err == nil {
		s.mirror, err = d.allocateMirror()
	}
	s.loan = slices.Concat([]region{s.halves[0].room, s.halves[1].room}, s.workspace.blocks, []region{s.mirror})
	s.loan = slices.DeleteFunc(s.loan, func(part region) bool { return part.buffer == nil })
	if err != nil {
		d.freeLoan()
	}
	return err
}

// freeLoan takes a loan that nobody has borrowed, and that has no experts in it.
func (d *Device) freeLoan() {
	s := &d.experts.stream
	d.freeAll(s.loan)
	s.loan = nil
	s.workspace = stack{}
	s.mirror = region{}
	for i := range s.halves {
		s.halves[i].room = region{}
	}
}

// isLendable reports whether a region lies in the loan.
func (s *stream) isLendable(r region) bool {
	return slices.ContainsFunc(s.loan, func(part region) bool { return part.buffer == r.buffer })
}

// Borrow implements device.Device.
func (d *Device) Borrow(rows int) bool {
	c, s := &d.experts, &d.experts.stream
	if s.loan == nil || rows < d.config.StreamRows || d.err != nil {
		return false
	}
	s.borrowers = append(s.borrowers, rows)
	s.mixing = 0
	if len(s.borrowers) > 1 {
		return true
	}
	if d.settle() == nil {
		d.finishTransfers()
	}
	for _, l := range c.layers {
		for expert, slot := range l.slots {
			if s.isLendable(slot) {
				l.addresses()[expert] = 0
			}
		}
	}
	if d.Mark() == 0 {
		d.work.blocks = slices.Concat(s.workspace.blocks, d.work.blocks)
	}
	d.mirror.room = s.mirror
	return true
}

// Return implements device.Device. The lendable slots are filled again on the side, between the next passes.
func (d *Device) Return() {
	c, s := &d.experts, &d.experts.stream
	s.borrowers = s.borrowers[:len(s.borrowers)-1]
	if len(s.borrowers) > 0 {
		return
	}
	d.forgetStreamed()
	s.current, s.next = nil, nil
	d.work.blocks = slices.DeleteFunc(d.work.blocks, s.isLendable)
	d.mirror = mirror{}
	c.refill = true
}

// forgetStreamed empties the ring.
func (d *Device) forgetStreamed() {
	d.joinStream()
	for i := range d.experts.stream.halves {
		d.experts.stream.halves[i].layer = nil
	}
}

// Stream implements device.Device.
func (d *Device) Stream(current, next *device.Mixture) {
	s := &d.experts.stream
	s.current, s.next = d.incomplete(current), d.incomplete(next)
	s.began = clock.Now()
	d.sendAhead()
}

// rows is the length of the running prefill.
func (s *stream) rows() int { return s.borrowers[len(s.borrowers)-1] }

// endStep follows each Finish. A step that routed nothing was a mixer's.
func (s *stream) endStep(routed bool) {
	switch {
	case s.current == nil:
	case !routed:
		s.mixing += clock.Since(s.began)
	case s.mixing > 0:
		s.costs.mixerRow = s.mixing.Seconds() / float64(s.rows())
		s.mixing = 0
	}
	s.current, s.next = nil, nil
}

// incomplete returns a mixture's layer if VRAM lacks some of its experts, and otherwise nil.
func (d *Device) incomplete(op *device.Mixture) *expertLayer {
	if op == nil || d.experts.layers[op.Index].complete() {
		return nil
	}
	return d.experts.layers[op.Index]
}

// halfOf returns the half that has a layer, or is being sent it, or else nil.
func (s *stream) halfOf(l *expertLayer) *half {
	for i := range s.halves {
		if l != nil && s.halves[i].layer == l {
			return &s.halves[i]
		}
	}
	return nil
}

// sendAhead starts the transfer of the current layer or else of the next, unless one is running. It never waits.
func (d *Device) sendAhead() {
	s := &d.experts.stream
	if d.experts.side.running() {
		return
	}
	d.joinStream()
	for _, l := range [...]*expertLayer{s.current, s.next} {
		if l != nil && s.halfOf(l) == nil && d.err == nil {
			d.send(l)
			return
		}
	}
}

// send starts a layer's transfer, to a half that no queued command reads. Experts that it has no room for are left to
// the CPU.
func (d *Device) send(l *expertLayer) {
	c, s := &d.experts, &d.experts.stream
	h := &s.halves[0]
	if h.layer != nil && (h.layer == s.current || h.layer == s.next) {
		h = &s.halves[1]
	}
	h.layer = l
	h.arrived = false
	h.sent = shipment{}
	room, table := h.room, view[uint64](h.table)[:len(l.slots)]
	copy(table, l.addresses())
	for _, expert := range d.toSend(l, s.rows()) {
		if int(room.size) >= l.slotBytes {
			table[expert] = room.address()
			h.sent.add(l, expert, room.slice(0, l.slotBytes), c.pin(l, expert))
			room = room.from(l.slotBytes)
		}
	}
	s.sending = h
	after := d.queue.Last()
	c.side.start(func() error { return d.uploadOnSide(&h.sent, after, promptCopiers) })
}

// joinStream waits for the layer that is on its way, if any.
func (d *Device) joinStream() {
	if s := &d.experts.stream; s.sending != nil {
		s.sending.arrived = d.joinSide() == nil
		s.sending = nil
	}
}

// awaitStream returns the table to route the current layer by, and whether it has every expert. After a failed read
// that is the layer's own, so the CPU reads the experts that are really chosen, and fails only the rows that need them.
func (d *Device) awaitStream(l *expertLayer) (table region, complete bool) {
	s := &d.experts.stream
	d.flush() // so that the GPU has work meanwhile
	if s.halfOf(l) == nil {
		d.joinStream()
		d.sendAhead()
	}
	h := s.halfOf(l)
	if h == s.sending {
		d.joinStream()
	}
	d.sendAhead()
	if h == nil || !h.arrived {
		return l.table, false
	}
	d.unpack(&h.sent)
	h.sent = shipment{}
	table = h.table.slice(0, int(l.table.size))
	return table, !slices.Contains(view[uint64](table), 0)
}
