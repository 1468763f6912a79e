package vulkan

import (
	"cmp"
	"errors"
	"slices"

	"strata/internal/engine/device/vulkan/vk"
)

// The expert cache can give its VRAM back to the driver, and take it again, between any two steps. Banks go first. The
// loan goes last, since without it a long pass has no workspace and is sent no experts.
//
// Whichever slots are freed, each layer's coldest experts leave, and the others move to the slots that those had.

// CacheSize describes the expert cache. Its bytes count the whole loan.
type CacheSize struct {
	// Bytes is what it has now, and Full what it had when it was loaded.
	Bytes, Full int64
	// Loan and FullLoan are the parts of those that long passes borrow. While the loan is freed, passes must be short.
	Loan, FullLoan int64
	// Slots is how many of each layer's experts it has room for.
	Slots []int
}

// CacheSize describes the cache as it is now.
func (d *Device) CacheSize() CacheSize {
	c := &d.experts
	size := CacheSize{Full: c.stream.loanBytes, FullLoan: c.stream.loanBytes}
	if c.stream.loan != nil {
		size.Loan = c.stream.loanBytes
	}
	size.Bytes = size.Loan
	for _, b := range c.banks {
		size.Full += b.bytes
		size.Bytes += b.room.size
	}
	for _, l := range c.layers {
		size.Slots = append(size.Slots, len(l.seated()))
	}
	return size
}

// ResizeCache makes the cache as large as so many bytes allow, or as the driver does. While a pass has borrowed, only
// banks can be freed. It reports whether it is done, or should be called again after later steps.
func (d *Device) ResizeCache(bytes int64) (done bool, err error) {
	c, s := &d.experts, &d.experts.stream
	if c.host == nil {
		return true, d.err // no CPU could take the experts over
	}
	keepsLoan, banks := s.loanBytes <= bytes, c.banksWithin(bytes-s.loanBytes)
	if len(s.borrowers) > 0 {
		d.shrink(banks, true)
		return keepsLoan && banks == c.openBanks, d.err
	}
	if !keepsLoan {
		banks = c.banksWithin(bytes)
	}
	d.shrink(banks, keepsLoan)
	d.grow(bytes)
	return true, d.err
}

// shrink frees all but so many banks, and perhaps the loan.
func (d *Device) shrink(banks int, keepsLoan bool) {
	c := &d.experts
	var freed []*vk.Buffer
	for _, b := range c.banks[min(banks, c.openBanks):c.openBanks] {
		freed = append(freed, b.room.buffer)
	}
	if !keepsLoan {
		for _, part := range c.stream.loan {
			freed = append(freed, part.buffer)
		}
	}
	if len(freed) == 0 || !d.stopTransfers() {
		return
	}
	for _, l := range c.layers {
		d.vacate(l, func(slot region) bool { return slices.Contains(freed, slot.buffer) })
	}
	if d.settle() != nil {
		return
	}
	for c.openBanks > banks {
		c.openBanks--
		d.free(c.banks[c.openBanks].room.buffer)
		c.banks[c.openBanks].room = region{}
	}
	if !keepsLoan {
		d.freeLoan()
	}
	d.tellPolicy()
}

// stopTransfers leaves the GPU and the side idle, with no swap or streamed layer that counts on the slots as they are.
func (d *Device) stopTransfers() (ok bool) {
	c := &d.experts
	if d.settle() != nil {
		return false
	}
	if c.side.mover == nil { // all experts were in VRAM until now
		mover, err := d.newMover()
		if d.fail(err) {
			return false
		}
		c.side.mover = mover
	}
	d.forgetStreamed()
	d.finishTransfers()
	c.swaps = c.swaps[:0]
	return d.settle() == nil
}

// seated lists the experts that have a slot, which may be waiting to be filled.
func (l *expertLayer) seated() (experts []int) {
	for expert, slot := range l.slots {
		if slot.buffer != nil {
			experts = append(experts, expert)
		}
	}
	return experts
}

// hottestFirst sorts some of a layer's experts.
func (d *Device) hottestFirst(l *expertLayer, experts []int) {
	rates := d.expectedUses(l)
	slices.SortStableFunc(experts, func(a, b int) int { return cmp.Compare(rates[b], rates[a]) })
}

// vacate empties a layer's doomed slots.
func (d *Device) vacate(l *expertLayer, doomed func(slot region) bool) {
	s := &d.experts.stream
	lent := func(expert int) bool { return len(s.borrowers) > 0 && s.isLendable(l.slots[expert]) }
	safe := func(expert int) bool { return !doomed(l.slots[expert]) }
	seated := slices.DeleteFunc(l.seated(), lent)
	d.hottestFirst(l, seated)
	staying := len(seated) - len(slices.DeleteFunc(slices.Clone(seated), safe))
	moving, leaving := slices.DeleteFunc(slices.Clone(seated[:staying]), safe), seated[staying:]

	var (
		vacant    []region
		wantInRAM []int
	)
	for _, expert := range leaving {
		if safe(expert) {
			vacant = append(vacant, l.slots[expert])
		}
	}
	for i, expert := range moving {
		if s.isLendable(vacant[i]) { // which the next long pass overwrites
			wantInRAM = append(wantInRAM, expert)
		}
	}
	d.readBack(l, append(wantInRAM, leaving...))

	for _, expert := range leaving {
		l.addresses()[expert] = 0
		l.slots[expert] = region{}
	}
	for i, expert := range moving {
		if l.addresses()[expert] != 0 {
			d.copy(vacant[i], l.slots[expert])
			l.addresses()[expert] = vacant[i].address()
		}
		l.slots[expert] = vacant[i]
	}
}

// readBack gives RAM copies of those of some experts that only VRAM has. One that is worth no place there is left to
// the file.
func (d *Device) readBack(l *expertLayer, experts []int) {
	c := &d.experts
	var pieces []piece
	places := map[int]int{}
	for _, expert := range experts {
		if l.addresses()[expert] == 0 || c.held(l, expert) != nil {
			continue
		}
		if place, room, ok := c.host.Reserve(l.op.Index, expert); ok {
			places[expert] = place
			pieces = l.appendRows(pieces, expert, l.slots[expert], room)
		}
	}
	if d.err != nil || d.fail(d.front.move(pieces, download, d.queue.Last(), c.pack)) {
		return
	}
	for expert, place := range places {
		c.host.Hold(l.op.Index, place, expert)
	}
	d.config.Compute.Advance(0)
}

// grow allocates what fits in so many bytes, until the driver refuses. The new slots go to the hottest absent experts,
// and are filled on the side.
func (d *Device) grow(bytes int64) {
	c, s := &d.experts, &d.experts.stream
	wantsLoan := s.loan == nil && 0 < s.loanBytes && s.loanBytes <= bytes
	if !wantsLoan && c.banksWithin(bytes-d.CacheSize().Loan) <= c.openBanks || !d.stopTransfers() {
		return
	}
	tolerate := func(err error) {
		if !errors.Is(err, ErrOutOfMemory) {
			d.fail(err)
		}
	}
	slots, lendable := make([][]region, len(c.layers)), make([][]region, len(c.layers))
	if wantsLoan {
		tolerate(d.allocateLoan())
		lendable = d.lendableSlots()
	}
	tolerate(d.openBanks(c.banksWithin(bytes-d.CacheSize().Loan), slots))
	for layer, l := range c.layers {
		var absent []int
		for expert, slot := range l.slots {
			if slot.buffer == nil {
				absent = append(absent, expert)
			}
		}
		d.hottestFirst(l, absent)
		for n, slot := range slices.Concat(slots[layer], lendable[layer]) {
			l.slots[absent[n]] = slot
		}
	}
	c.refill = true
	d.tellPolicy()
}

func (d *Device) tellPolicy() {
	if d.config.Policy == nil {
		return
	}
	for _, l := range d.experts.layers {
		d.config.Policy.Seat(l.op.Index, l.seated())
	}
}

// Refilling reports whether empty slots are being filled. That goes on at each Finish, so a device that has no passes
// to run should be given some calls of that.
func (d *Device) Refilling() bool {
	c := &d.experts
	refills := slices.ContainsFunc(c.swaps, func(s swap) bool { return s.In == s.Out })
	return (c.refill || refills) && len(c.stream.borrowers) == 0 && d.err == nil
}
