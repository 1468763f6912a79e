package cpu

import (
	"cmp"
	"errors"
	"slices"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/expertcache"
	"strata/internal/engine/experts"
	"strata/internal/files/storage"
)

// CachedExperts computes routed experts from a cache in RAM, which reads the absent ones from the file. It serves a
// Partial, or a GPU that lacks some experts.
type CachedExperts struct {
	*expertcache.Cache
	device    *Device
	inventory *device.Inventory
	lookahead lookahead
	// InVRAM, if set, tells which experts need no prefetching.
	InVRAM func(layer, expert int) bool

	// Scratch space.
	distinct, finished []int32
	ready, pending     []expertPiece
}

// NewCachedExperts returns experts that d computes. It prefetches only if d has loaded the routers.
func NewCachedExperts(d *Device, inventory *device.Inventory, config expertcache.Config) *CachedExperts {
	return &CachedExperts{Cache: expertcache.New(inventory, d.variant, config), device: d, inventory: inventory}
}

// Sum sets each row of out to the weighted sum of its experts' results for that row of x. The experts and weights are
// op.Used for each row, and a negative expert is left out. Failed is as for Mixture.
func (c *CachedExperts) Sum(out, x []float32, op *device.Mixture, chosen []int32, weights []float32, failed []error) {
	d := c.device
	defer d.Release(d.Mark())
	j := d.beginExperts(op, grid{x, op.Router.Cols}, grid{out, op.Router.Cols})
	copy(j.experts, chosen)
	copy(j.weights, weights)
	clear(out)
	c.want(j, failed)
	c.add(j, failed)
}

// want groups the job's choices, and starts the reads for them.
func (c *CachedExperts) want(j *expertJob, failed []error) {
	for row, err := range failed {
		if err != nil {
			j.skipRow(row)
		}
	}
	j.group()
	c.distinct = c.distinct[:0]
	for _, group := range j.groups {
		c.distinct = append(c.distinct, int32(group.expert))
	}
	c.distinct = slices.Compact(c.distinct)

	decoding := j.x.rows() <= experts.DecodeRows
	c.Want(j.op.Index, c.distinct, decoding)
	if decoding {
		c.lookAhead(j)
	}
}

// add adds the wanted experts' results to the job's output.
func (c *CachedExperts) add(j *expertJob, failed []error) {
	var hung error
	for wave := range j.waves {
		c.pending = append(c.pending[:0], wave...)
		for len(c.pending) > 0 {
			hung = c.multiplyArrived(j, failed, hung)
		}
		j.addWave()
	}
}

// multiplyArrived computes the pending groups whose experts are in memory, or else waits for one. Once a read has hung,
// the others that are outstanding fail with it: on a dead drive they would each take as long.
func (c *CachedExperts) multiplyArrived(j *expertJob, failed []error, hung error) error {
	layer, pending := j.op.Index, c.pending[:0]
	c.ready, c.finished = c.ready[:0], c.finished[:0]
	before, expert := len(c.pending), -1
	var (
		packed []byte
		err    error
	)
	for _, group := range c.pending {
		// An expert's groups must share one answer, since the last of them releases it.
		if group.expert != expert {
			expert = group.expert
			if packed, err = c.Get(layer, expert); packed == nil {
				err = cmp.Or(err, hung)
			}
		}
		switch {
		case packed != nil:
			group.packed = packed
			c.ready = append(c.ready, group)
		case err != nil:
			j.failGroup(group, failed, err)
			if errors.Is(err, storage.ErrHung) {
				hung = err
			}
		default:
			pending = append(pending, group)
			continue
		}
		if group.last {
			c.finished = append(c.finished, int32(expert))
		}
	}
	c.pending = pending
	if len(pending) == before {
		c.Wait(len(pending))
		return hung
	}
	j.multiply(c.ready)
	c.Release(layer, c.finished)
	return hung
}
