package ple

import (
	"math/bits"

	"strata/internal/sys/arena"
)

// rowCache is a fixed number of rows, outside the Go heap. Slots are used in order, so it takes RAM only as it fills.
// When it is full it evicts by the clock algorithm: the next row that has not been used since the hand last passed.
type rowCache struct {
	memory   []byte
	rowBytes int
	// buckets and cacheSlot.next hold a slot's index plus one, so that zero ends a chain.
	buckets    []int32
	shift      int
	slots      []cacheSlot
	data       []byte
	used, hand int
}

type cacheSlot struct {
	row    int64
	next   int32
	reused bool
}

const (
	cacheSlotBytes = 16
	bucketBytes    = 4
)

func newRowCache(tableRows int64, rowBytes, size int) (*rowCache, error) {
	slots := int(min(tableRows, int64(max(size/(rowBytes+cacheSlotBytes+bucketBytes), 1))))
	bucketBits := bits.Len(uint(slots)) - 1
	bucketsAt := slots * cacheSlotBytes
	dataAt := bucketsAt + bucketBytes<<bucketBits
	memory, err := arena.Alloc(dataAt + slots*rowBytes)
	if err != nil {
		return nil, err
	}
	return &rowCache{
		memory: memory, rowBytes: rowBytes, shift: 64 - bucketBits, data: memory[dataAt:],
		slots: arena.View[cacheSlot](memory[:bucketsAt]), buckets: arena.View[int32](memory[bucketsAt:dataAt]),
	}, nil
}

func (c *rowCache) free() {
	arena.Free(c.memory)
	*c = rowCache{}
}

// link returns what points to the row's slot, or the end of its chain.
func (c *rowCache) link(row int64) *int32 {
	const goldenRatio = 0x9E3779B97F4A7C15
	link := &c.buckets[uint64(row)*goldenRatio>>c.shift]
	for *link != 0 && c.slots[*link-1].row != row {
		link = &c.slots[*link-1].next
	}
	return link
}

func (c *rowCache) dataOf(slot int) []byte { return c.data[slot*c.rowBytes:][:c.rowBytes] }

// get returns a row's bytes, good until the next put, or nil.
func (c *rowCache) get(row int64) []byte {
	slot := int(*c.link(row)) - 1
	if slot < 0 {
		return nil
	}
	c.slots[slot].reused = true
	return c.dataOf(slot)
}

// put reports whether the row is new.
func (c *rowCache) put(row int64, data []byte) bool {
	if *c.link(row) != 0 {
		return false
	}
	slot := c.vacate()
	c.slots[slot] = cacheSlot{row: row}
	copy(c.dataOf(slot), data)
	*c.link(row) = int32(slot + 1)
	return true
}

func (c *rowCache) vacate() int {
	if c.used < len(c.slots) {
		c.used++
		return c.used - 1
	}
	for {
		slot := c.hand
		c.hand = (c.hand + 1) % len(c.slots)
		if s := &c.slots[slot]; s.reused {
			s.reused = false
		} else {
			*c.link(s.row) = s.next
			return slot
		}
	}
}
