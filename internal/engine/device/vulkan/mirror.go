package vulkan

import (
	"cmp"

	"strata/internal/engine/device"
)

// A prompt's rows choose far more positions than the frames hold, and each would bring its own over the bus. So VRAM
// has a mirror: a copy of one layer's keys and values for the pages that a prompt reads. A prefill goes a layer at a
// time, so each slice adds only its own positions to it. RAM still has the only lasting copy.

// mirrorRows of one sequence choose about as many positions between them as a long context has.
const mirrorRows = 64

type mirror struct {
	// room is absent if the mirror is part of a loan that nobody has borrowed.
	room region
	op   *device.Attention
	// pages says what room has, a page after another.
	pages []mirrored
}

// mirrored is the first positions of the page with a serial number.
type mirrored struct {
	serial    uint32
	positions int
}

// forget drops the positions that the spans overwrite, which earlier passes may have taken back.
func (m *mirror) forget(spans []device.Span) {
	for _, s := range spans {
		for n := s.Position / device.PagePositions; n*device.PagePositions < s.Position+s.Rows; n++ {
			for i := range m.pages {
				if held := &m.pages[i]; held.serial == s.Pages[n].(*memory).serial {
					held.positions = min(held.positions, max(s.Position-n*device.PagePositions, 0))
				}
			}
		}
	}
}

// fillMirror follows the store. It has attention find the long spans' pages in the mirror, as far as that has room, and
// reports whether they are all that the batch reads.
func (a *attentionCall) fillMirror() (complete bool) {
	m, size := &a.mirror, keyBytes(a.op)
	if m.op == a.op {
		m.forget(a.batch.spans)
	}
	var addresses map[*memory]uint64
	complete = true
	for _, s := range a.batch.spans {
		for n, end := 0, s.Position+s.Rows; n*device.PagePositions < end; n++ {
			page, place := s.Pages[n].(*memory), len(addresses)
			if _, shared := addresses[page]; shared {
				continue
			}
			if s.Rows < mirrorRows || (place+1)*size > int(m.room.size) {
				complete = false
				break
			}
			if addresses == nil {
				addresses = map[*memory]uint64{}
			}
			copied := a.mirrorPage(place, page, min(end-n*device.PagePositions, device.PagePositions))
			addresses[page] = copied.address() - uint64(a.op.PageOffset)
		}
	}
	if addresses != nil {
		a.mirrored = m.room.slice(0, len(addresses)*size)
		a.pages = a.stagePages(func(page *memory) uint64 { return cmp.Or(addresses[page], page.address()) })
	}
	return complete
}

// mirrorPage copies those of a page's first positions that a place in the mirror lacks, and returns the place.
func (a *attentionCall) mirrorPage(place int, page *memory, positions int) region {
	m, size := &a.mirror, keyBytes(a.op)
	if m.op != a.op {
		m.op = a.op
		m.pages = m.pages[:0]
	}
	if place == len(m.pages) {
		m.pages = append(m.pages, mirrored{})
	}
	held, dst, src := &m.pages[place], m.room.slice(place*size, size), page.slice(a.op.PageOffset, size)
	if held.serial != page.serial {
		*held = mirrored{serial: page.serial}
	}
	// Each key head's keys, and its values, are a run of their own. A whole page's runs lie end to end.
	runs, rowBytes := 2*a.op.KeyHeads, a.op.Cache.RowBytes(a.op.Width)
	if positions-held.positions == device.PagePositions {
		runs, rowBytes = 1, runs*rowBytes
	}
	for run := 0; run < runs && positions > held.positions; run++ {
		at, bytes := (run*device.PagePositions+held.positions)*rowBytes, (positions-held.positions)*rowBytes
		a.copy(dst.from(at), src.slice(at, bytes)).reads(a.cached()).costs(busByteWork * bytes)
	}
	held.positions = max(held.positions, positions)
	return dst
}
