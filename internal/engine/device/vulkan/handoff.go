package vulkan

import (
	"slices"
	"time"

	"strata/internal/engine/device/vulkan/vk"
	"strata/internal/engine/experts"
)

// The GPU and the CPU meet once in each layer that lacks some experts, and this file is all of how they do.
//
// One call submits two lists: the first ends with the routing, and the second has the experts that the GPU holds. The
// host waits for the first alone, computes the missed experts while the GPU runs the second, and leaves their sum for
// the next list. No shader waits for the host.
//
// In a decode step the host would be idle until the routing, and the GPU from the sum until the next submission. So the
// sum is put off: the host first lists the next layer, and submits it behind a gate that the sum opens. Only a sum that
// needs no read is put off, so it can't fail or take long, and the gate is shut only within one call of flush.

// awakeTime is many times the gap between two layers' sums, and far less than that between two requests.
const awakeTime = 2 * time.Millisecond

// handOff is a meeting that has begun.
type handOff struct {
	// x and sum are in RAM.
	x, sum region
	routed uint64 // the number of the first list
	routing
}

func (d *Device) newGate() (*vk.Gate, error) {
	q, err := d.newQueue(false)
	if err != nil {
		return nil, err
	}
	return vk.NewGate(q), nil
}

// inPlace reports whether shaders write and read RAM themselves. A copy is quicker only for many rows.
func inPlace(rows int) bool { return rows <= experts.DecodeRows }

// beginHandOff follows the routing.
func (d *Device) beginHandOff(x grid) handOff {
	// Layers share this room: one's sum has been read by the time that the next has been routed.
	c, size := &d.experts, int(x.floats.size)
	if int(c.meeting.size) < 2*size {
		c.meeting = d.take(&d.exchange, 2*size)
	}
	h := handOff{x: c.meeting.slice(0, size), sum: c.meeting.slice(int(c.meeting.size)/2, size)}
	if inPlace(x.rows) {
		dst := grid{floats: h.x, rows: x.rows, cols: x.cols}
		d.fill("gather", constants{}.byFours(x.cols), dst).in(x.floats).in(region{}).list.busBytes += h.x.size
	} else {
		d.copy(h.x, x.floats)
	}
	h.routed = d.cut()
	c.handingOff = true
	return h
}

// finishHandOff follows the GPU's experts, and returns where later commands find the sum of the others.
func (d *Device) finishHandOff(h handOff, r *routing, failed []error) region {
	h.routing = *r
	if inPlace(r.rows) && d.kind != Software { // which needs the cores itself
		d.config.CPU.StayAwake(awakeTime)
	}
	d.flush()
	d.experts.handingOff = false
	if inPlace(r.rows) && d.needsNoRead(r) {
		d.owed = h
	} else {
		d.sumMissed(&h, failed)
	}
	if inPlace(r.rows) {
		d.list.busBytes += h.sum.size
		return h.sum
	}
	sum := d.take(&d.work, int(h.sum.size))
	d.copy(sum, h.sum)
	return sum
}

// needsNoRead reports whether all of a layer's experts are in VRAM or RAM. That holds until the layer's sum is done.
func (d *Device) needsNoRead(r *routing) bool {
	for expert, address := range r.layer.addresses() {
		if address == 0 && d.experts.held(r.layer, expert) == nil {
			return false
		}
	}
	return r.table == r.layer.table
}

// submitWithSum submits what has been listed since a sum was put off, and computes the sum.
func (d *Device) submitWithSum() {
	h := d.owed
	d.owed = handOff{}
	// A profile waits for each list, and a submission waits for only one point.
	if !d.tuning.SubmitAhead || d.profile != nil || d.after.Queue != nil {
		d.sumMissed(&h, nil)
		d.submit()
		return
	}
	defer func() { d.fail(d.gate.Open()) }()
	d.after = d.gate.Next()
	d.submit()
	d.sumMissed(&h, nil)
}

// sumMissed waits for the routing, and computes the experts that the GPU lacks.
func (d *Device) sumMissed(h *handOff, failed []error) {
	d.await(h.routed)
	if d.err != nil {
		return
	}
	c, choices, table := &d.experts, h.rows*h.op.Used, view[uint64](h.table)
	c.missed = append(c.missed[:0], view[int32](h.told)[:choices]...)
	for i, expert := range c.missed {
		if table[expert] != 0 {
			c.missed[i] = -1
		}
	}
	if sum := view[float32](h.sum); slices.Max(c.missed) < 0 && !c.host.Predicts() {
		clear(sum)
	} else {
		c.host.Sum(sum, view[float32](h.x), h.op, c.missed, view[float32](h.told)[choices:], failed)
	}
}
