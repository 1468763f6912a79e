package cpu

import (
	"strata/internal/engine/device"
	"strata/internal/sys/arena"
)

// blockBytes is the least that the stack grows by. A block takes RAM only as it is written.
const blockBytes = 32 << 20

// stack has the device's buffers, end to end in a few blocks.
type stack struct {
	blocks [][]byte
	// borrowed is set while the first block belongs to a prefill.
	borrowed bool
	top      height
	slots    []slot
}

type height struct{ block, offset int }

type slot struct {
	values []float32
	below  height
}

// take returns room for n numbers. Like the Go heap, it panics if the system has no memory left.
func (s *stack) take(n int) []float32 {
	size := roundUp(4*n, cacheLine)
	if s.top.block < len(s.blocks) && s.top.offset+size > len(s.blocks[s.top.block]) {
		// An empty block that is too small is replaced. Any other is passed over.
		if s.top.offset > 0 || s.borrowed && s.top.block == 0 {
			s.top = height{block: s.top.block + 1}
		}
	}
	if s.top.block == len(s.blocks) {
		s.blocks = append(s.blocks, nil)
	}
	block := &s.blocks[s.top.block]
	if s.top.offset+size > len(*block) {
		arena.Free(*block)
		*block = mustAlloc(max(size, blockBytes))
	}
	values := arena.View[float32]((*block)[s.top.offset:][:size])[:n]
	s.top.offset += size
	return values
}

func mustAlloc(size int) []byte {
	bytes, err := arena.Alloc(size)
	if err != nil {
		panic(err)
	}
	return bytes
}

func (s *stack) free() {
	if s.borrowed {
		s.blocks = s.blocks[1:]
	}
	for _, block := range s.blocks {
		arena.Free(block)
	}
	*s = stack{}
}

// grid is a buffer's values.
type grid struct {
	values []float32
	cols   int
}

func (g grid) row(i int) []float32 { return g.values[i*g.cols:][:g.cols] }
func (g grid) rows() int           { return len(g.values) / g.cols }

// window is some of the rows.
func (g grid) window(first, rows int) grid {
	return grid{g.values[first*g.cols:][:rows*g.cols], g.cols}
}

// Mark implements device.Device.
func (d *Device) Mark() int { return len(d.stack.slots) }

// Release implements device.Device.
func (d *Device) Release(mark int) {
	if s := &d.stack; mark < len(s.slots) {
		s.top = s.slots[mark].below
		s.slots = s.slots[:mark]
	}
}

// push adds a buffer, whose values are undefined, to the stack.
func (d *Device) push(rows, cols int) (device.Buffer, grid) {
	below := d.stack.top
	g := grid{d.stack.take(rows * cols), cols}
	return d.list(g, below), g
}

func (d *Device) list(g grid, below height) device.Buffer {
	d.stack.slots = append(d.stack.slots, slot{g.values, below})
	return device.Buffer{Slot: len(d.stack.slots) - 1, Rows: g.rows(), Cols: g.cols}
}

// temporary is push for values that stay inside an operation.
func (d *Device) temporary(rows, cols int) grid {
	_, g := d.push(rows, cols)
	return g
}

func (d *Device) grid(b device.Buffer) grid { return grid{d.stack.slots[b.Slot].values, b.Cols} }

// Rows implements device.Device.
func (d *Device) Rows(x device.Buffer, first, count int) device.Buffer {
	return d.list(d.grid(x).window(first, count), d.stack.top)
}
