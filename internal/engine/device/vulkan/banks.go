package vulkan

import (
	"cmp"
	"slices"
)

const (
	// The slots that are not lendable lie in about usualBanks allocations, of up to largestBank bytes. Windows moves
	// whole allocations in and out of VRAM, and finds room for smaller ones more easily.
	usualBanks, largestBank = 16, 256 << 20
)

// bank is an allocation of slots, and the unit in which the cache shrinks and grows. Each has about the same share of
// every layer's slots.
type bank struct {
	slots []int // by layer
	bytes int64
	room  region // absent while it is freed
}

// planBanks divides so many slots of each layer among banks of at most limit bytes.
func planBanks(layers []*expertLayer, counts []int, limit int64) (banks []bank) {
	type ranked struct {
		layer int
		depth float64 // within its layer's slots, from 0 to 1
	}
	var (
		slots []ranked
		total int64
	)
	for layer, count := range counts {
		for n := range count {
			slots = append(slots, ranked{layer, (float64(n) + 0.5) / float64(count)})
		}
		total += int64(count) * int64(layers[layer].slotBytes)
	}
	slices.SortStableFunc(slots, func(a, b ranked) int { return cmp.Compare(a.depth, b.depth) })
	limit = min(limit, largestBank, total/usualBanks)
	for _, s := range slots {
		size := int64(layers[s.layer].slotBytes)
		if len(banks) == 0 || banks[len(banks)-1].bytes+size > limit {
			banks = append(banks, bank{slots: make([]int, len(layers))})
		}
		b := &banks[len(banks)-1]
		b.slots[s.layer]++
		b.bytes += size
	}
	return banks
}

// banksWithin is how many of the first banks fit in so many bytes.
func (c *expertCache) banksWithin(bytes int64) int {
	for i, b := range c.banks {
		bytes -= b.bytes
		if bytes < 0 {
			return i
		}
	}
	return len(c.banks)
}

// openBanks allocates banks until count are open, and adds their slots to each layer's list.
func (d *Device) openBanks(count int, slots [][]region) (err error) {
	c := &d.experts
	for ; c.openBanks < count; c.openBanks++ {
		b := &c.banks[c.openBanks]
		if b.room, err = d.allocate(b.bytes, vram); err != nil {
			return err
		}
		rest := []region{b.room}
		for layer, l := range c.layers {
			slots[layer] = append(slots[layer], carve(rest, b.slots[layer], l.slotBytes)...)
		}
	}
	return nil
}

// lendableSlots divides the loan among the layers.
func (d *Device) lendableSlots() (slots [][]region) {
	loan := slices.Clone(d.experts.stream.loan)
	for _, l := range d.experts.layers {
		slots = append(slots, carve(loan, ofLayer(d.config.Lendable, l.op, 0), l.slotBytes))
	}
	return slots
}

// carve cuts up to count slots off the fronts of some regions.
func carve(regions []region, count, bytes int) (slots []region) {
	for i := range regions {
		for len(slots) < count && int(regions[i].size) >= bytes {
			slots = append(slots, regions[i].slice(0, bytes))
			regions[i] = regions[i].from(bytes)
		}
	}
	return slots
}
