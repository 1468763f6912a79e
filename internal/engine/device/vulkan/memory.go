package vulkan

import (
	"fmt"

	"strata/internal/engine/device/vulkan/vk"
	"strata/internal/sys/arena"
	"strata/internal/text/units"
)

// largestBuffer keeps every offset that a shader computes within 31 bits.
const largestBuffer = 1<<31 - alignment

// region is some bytes of a buffer. The zero region is absent, and has the address 0.
type region struct {
	buffer       *vk.Buffer
	offset, size int64
}

func (r region) address() uint64 {
	if r.buffer == nil {
		return 0
	}
	return r.buffer.Address + uint64(r.offset)
}

func (r region) slice(offset, size int) region {
	return region{r.buffer, r.offset + int64(offset), int64(size)}
}

func (r region) from(offset int) region { return r.slice(offset, int(r.size)-offset) }

func (r region) overlaps(other region) bool {
	return r.buffer == other.buffer && r.offset < other.offset+other.size && other.offset < r.offset+r.size
}

// view returns a region of RAM as values.
func view[T any](r region) []T { return arena.View[T](r.buffer.Bytes[r.offset:][:r.size]) }

// tier is where a buffer is.
type tier bool

const (
	vram tier = false
	ram  tier = true
)

// allocate makes a buffer, which lasts until free or Close.
func (d *Device) allocate(size int64, where tier) (region, error) {
	if size > d.limits.bufferBytes {
		return region{}, fmt.Errorf("%w: a buffer of %s is more than the %s that it allows; try a smaller --prefill",
			ErrOutOfMemory, units.Memory(size), units.Memory(d.limits.bufferBytes))
	}
	if len(d.buffers) >= d.gpu.MaxAllocations {
		return region{}, fmt.Errorf("%w: it allows only %d allocations", ErrOutOfMemory, d.gpu.MaxAllocations)
	}
	d.counts.allocations.Add(1)
	b, err := d.gpu.NewBuffer(roundUp(size, alignment), bool(where))
	if err != nil {
		return region{}, explain(fmt.Errorf("allocating %s: %w", units.Memory(size), err))
	}
	d.buffers[b] = struct{}{}
	return region{b, 0, size}, nil
}

// free ends a buffer that no queued command uses.
func (d *Device) free(b *vk.Buffer) {
	// Another buffer may get the same address. A recording that names this one would then be taken for a new list's.
	d.forgetRecordings()
	d.gpu.FreeBuffer(b)
	delete(d.buffers, b)
}

// freeAll frees the buffers that some regions lie in.
func (d *Device) freeAll(regions []region) {
	for _, r := range regions {
		if _, live := d.buffers[r.buffer]; live {
			d.free(r.buffer)
		}
	}
}

// stack hands out memory from a list of blocks. The same requests from the same top get the same addresses, which lets
// a step reuse the last one's recordings.
type stack struct {
	tier   tier
	growth int64 // the least size of a new block
	blocks []region
	top    height
}

type height struct {
	block  int
	offset int64
}

// reserve adds blocks of so many bytes in all.
func (d *Device) reserve(s *stack, bytes int64) error {
	for ; bytes > 0; bytes -= d.limits.bufferBytes {
		block, err := d.allocate(min(bytes, d.limits.bufferBytes), s.tier)
		if err != nil {
			return err
		}
		s.blocks = append(s.blocks, block)
	}
	return nil
}

// take returns bytes whose contents are undefined. If it can't, the device fails and the region has no buffer.
func (d *Device) take(s *stack, bytes int) region {
	size := int64(bytes)
	for d.err == nil {
		if s.top.block == len(s.blocks) {
			block, err := d.allocate(max(size, min(s.growth, d.limits.bufferBytes)), s.tier)
			if d.fail(err) {
				break
			}
			s.blocks = append(s.blocks, block)
		}
		if block := s.blocks[s.top.block]; s.top.offset+size <= block.size {
			r := region{block.buffer, s.top.offset, size}
			s.top.offset += roundUp(size, alignment)
			return r
		}
		s.top = height{block: s.top.block + 1}
	}
	return region{size: size}
}

// place allocates regions of the given sizes, in as few buffers as the device allows and with no room to spare.
func (d *Device) place(sizes []int64) (regions []region, err error) {
	// Windows moves whole allocations in and out of VRAM, and finds room for smaller ones more easily.
	limit := min(d.limits.bufferBytes, 512<<20)
	for len(sizes) > 0 {
		n, total := 1, roundUp(sizes[0], alignment)
		for ; n < len(sizes) && total+roundUp(sizes[n], alignment) <= limit; n++ {
			total += roundUp(sizes[n], alignment)
		}
		rest, err := d.allocate(total, vram)
		if err != nil {
			d.freeAll(regions)
			return nil, err
		}
		for _, size := range sizes[:n] {
			regions = append(regions, rest.slice(0, int(size)))
			rest = rest.from(int(roundUp(size, alignment)))
		}
		sizes = sizes[n:]
	}
	return regions, nil
}
