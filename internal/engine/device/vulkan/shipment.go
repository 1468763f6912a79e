package vulkan

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"strata/internal/engine/device/cpu/expertcache"
	"strata/internal/engine/device/cpu/kernel"
)

// Experts cross the bus as the host has them, so the CPU only copies. One from the file is then ready for use. One from
// RAM is in the CPU's panels, and a shader puts it back in the file's layout. The transfer queue can't run shaders, so
// that happens on the compute queue, after the transfer and before any command reads the expert.

const (
	// promptCopiers goroutines copy faster than the bus carries, and leave cores for the CPU's experts.
	promptCopiers = 4
	// readsAtOnce are about the pieces of a staging chunk.
	readsAtOnce = 24
	// unpackBytes at a time fill a GPU, and may stay in its cache between the copy and the shader.
	unpackBytes = 16 << 20
)

// shipment is experts on their way to VRAM.
type shipment struct {
	// copies come from RAM, and reads from the file.
	copies, reads []piece
	// packed has the slots of the experts that come from RAM.
	packed []packedSlot
}

type packedSlot struct {
	region
	layer *expertLayer
}

// add lists an expert. Place is where RAM has it, or nil if it is in the file alone.
func (s *shipment) add(l *expertLayer, expert int, slot region, place []byte) {
	if place == nil {
		s.reads = l.appendRows(s.reads, expert, slot, nil)
		return
	}
	s.packed = append(s.packed, packedSlot{slot, l})
	for _, m := range l.op.Experts.Matrices() {
		at := 0
		for source := range slices.Chunk(expertcache.Matrix(l.op, m, place).Data, pieceBytes) {
			s.copies = append(s.copies, piece{region: slot.slice(at, len(source)), source: source})
			at += len(source)
		}
		slot = slot.from(int(heldBytes(m)))
	}
}

// appendRows lists the pieces of an expert that a slot has in the file's layout.
func (l *expertLayer) appendRows(pieces []piece, expert int, slot region, place []byte) []piece {
	for _, m := range l.op.Experts.Matrices() {
		pieces = appendRows(pieces, piece{region: slot, weight: m, matrix: expert, layer: l, place: place}, m.Rows)
		slot = slot.from(int(heldBytes(m)))
	}
	return pieces
}

// copyPieces fills the pieces that have a source, on so many goroutines.
func copyPieces(pieces []piece, goroutines int) {
	var (
		next   atomic.Int64
		others sync.WaitGroup
	)
	work := func() {
		for i := next.Add(1) - 1; i < int64(len(pieces)); i = next.Add(1) - 1 {
			copy(pieces[i].bytes, pieces[i].source)
		}
	}
	for range goroutines - 1 {
		others.Go(work)
	}
	work()
	others.Wait()
}

// readPieces fills the other pieces from the file, all at once, and calls read for each.
func readPieces(pieces []piece, read func(p *piece)) error {
	var readers errgroup.Group
	readers.SetLimit(readsAtOnce)
	for i := range pieces {
		if p := &pieces[i]; p.source == nil {
			readers.Go(func() error {
				err := p.weight.VisitRows(p.matrix, p.first, p.rows(), p.layer.access(), func(stored []byte) {
					copy(p.bytes, stored)
				})
				if err == nil {
					read(p)
				}
				return err
			})
		}
	}
	return readers.Wait()
}

// uploadCopies sends a shipment's experts from RAM, and waits for them.
func (d *Device) uploadCopies(s *shipment) {
	d.fail(d.front.move(s.copies, upload, d.queue.Last(), func(pieces []piece) error {
		copyPieces(pieces, promptCopiers)
		return nil
	}))
	d.after = d.front.queue.Last()
}

// unpack readies the experts of a shipment that has arrived.
func (d *Device) unpack(s *shipment) {
	if !d.experts.panels || len(s.packed) == 0 {
		return
	}
	slices.SortFunc(s.packed, func(a, b packedSlot) int { return cmp.Compare(a.address(), b.address()) })
	run := s.packed[0]
	for _, next := range s.packed[1:] {
		adjacent := next.layer == run.layer && next.buffer == run.buffer && next.offset == run.offset+run.size
		if adjacent && run.size+next.size <= min(unpackBytes, d.limits.bufferBytes) {
			run.size += next.size
			continue
		}
		d.unpackSlots(run.layer, run.region)
		run = next
	}
	d.unpackSlots(run.layer, run.region)
	d.flush() // products don't declare their reads of weights, and each list begins with a barrier
}

// unpackSlots takes some of a layer's slots that lie end to end.
func (d *Device) unpackSlots(l *expertLayer, slots region) {
	defer d.unwind(d.work.top)
	panels := d.take(&d.work, int(slots.size))
	d.copy(panels, slots)
	family, at := d.newFamily(), 0
	for _, m := range l.op.Experts.Matrices() {
		count := int(slots.size) / l.slotBytes
		d.dispatch("unpack", typeConstants(m.Type), ceilDiv(m.Rows, kernel.PanelRows(m.Type)), count, 1).among(family).
			in(panels.from(at)).out(slots.from(at)).numbers(l.slotBytes, m.Rows, m.Cols/m.Type.BlockValues())
		at += int(heldBytes(m))
	}
}
