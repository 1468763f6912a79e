package vulkan

import (
	"slices"

	"strata/internal/engine/device"
)

// batch is the tables that tell a pass's shaders about its spans. They are staged once, and used by every layer.
type batch struct {
	// spans are those that the tables were made from. With none, there are no tables.
	spans        []device.Span
	table, pages region
	stamp        uint32
	rotations    []rotations
}

// spanEntry and pageEntry are as shaders/spans.glsl and shaders/attention.glsl read them.
type spanEntry struct {
	state                                    uint64
	first, rows, position, tentative, replay uint32
	firstPage, stamp, last                   uint32
}

type pageEntry struct {
	address       uint64
	serial, frame uint32
}

const spanBytes, pageBytes = 40, 16

func sameSpan(a, b device.Span) bool {
	sameRows := a.First == b.First && a.Rows == b.Rows && a.Position == b.Position
	samePages := len(a.Pages) == len(b.Pages) && (len(a.Pages) == 0 || &a.Pages[0] == &b.Pages[0])
	sameState := a.Tentative == b.Tentative && a.Replay == b.Replay && a.State == b.State
	return sameRows && samePages && sameState && slices.Equal(a.Pictures, b.Pictures)
}

// describe returns the tables for spans.
func (d *Device) describe(spans []device.Span) *batch {
	b := &d.batch
	if slices.EqualFunc(b.spans, spans, sameSpan) {
		return b
	}
	b.spans = append(b.spans[:0], spans...)
	b.rotations = b.rotations[:0]
	b.stamp++
	var entries []spanEntry
	entries, b.table = stage[spanEntry](d, len(spans), spanBytes)
	firstPage := 0
	for i, s := range spans {
		entries[i] = spanEntry{
			state: s.State.(*memory).address(),
			first: uint32(s.First), rows: uint32(s.Rows), position: uint32(s.Position),
			tentative: uint32(s.Tentative), replay: uint32(s.Replay),
			firstPage: uint32(firstPage), stamp: b.stamp, last: uint32(flag(i == len(spans)-1)),
		}
		firstPage += len(s.Pages)
	}
	b.pages = d.stagePages(func(page *memory) uint64 { return page.address() })
	return b
}

// stagePages lists an address for each of the batch's pages. The list is padded to a power of two, so that the
// command that copies it stays the same from step to step.
func (d *Device) stagePages(address func(page *memory) uint64) region {
	const least = 64
	count := 0
	for _, s := range d.batch.spans {
		count += len(s.Pages)
	}
	entries, staged := stage[pageEntry](d, powerOfTwo(max(count, least)), pageBytes)
	for _, s := range d.batch.spans {
		d.assignFrames(s.Pages)
		for _, page := range s.Pages {
			m := page.(*memory)
			entries[0] = pageEntry{address(m), m.serial, m.frame}
			entries = entries[1:]
		}
	}
	return staged
}

// rotations is a rope's cosines and sines for each row, at the position that is back positions before the row's own.
type rotations struct {
	rope *device.Rope
	back int
	region
}

// rotate computes rotations on the host, since a GPU's sine is too coarse at the angles of a long context.
func (d *Device) rotate(rope *device.Rope, back int) region {
	b := &d.batch
	for _, r := range b.rotations {
		if r.rope == rope && r.back == back {
			return r.region
		}
	}
	last := b.spans[len(b.spans)-1]
	pairs := len(rope.Frequencies)
	turns, staged := stage[[2]float32](d, max(1, (last.First+last.Rows)*pairs), 8)
	for _, s := range b.spans {
		for row := range s.Rows {
			at := s.Pictures.Locate(s.Position + row - back)
			for i := range pairs {
				cos, sin := rope.Turn(i, at)
				turns[(s.First+row)*pairs+i] = [2]float32{cos, sin}
			}
		}
	}
	b.rotations = append(b.rotations, rotations{rope, back, staged})
	return staged
}

// ring is a shader's Ring struct: cols columns of source, from col on. Each sequence keeps its latest rows of them in a
// ring buffer, at an offset in its state.
type ring struct {
	spans              region
	source             grid
	col                int
	offset, rows, cols int
}

func (b builder) ring(r ring) builder {
	return b.in(r.spans).in(r.source.floats.from(4*r.col)).numbers(r.source.cols, r.offset, r.rows, r.cols)
}

func (r ring) state() access { return part(states, r.offset, 4*r.rows*r.cols) }

// remember adds the source's rows to the ring buffers.
func (d *Device) remember(r ring) {
	d.folded("remember", constants{}, min(r.rows, r.source.rows)*r.cols).ring(r).writes(r.state())
}
