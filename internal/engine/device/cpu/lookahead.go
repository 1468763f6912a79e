package cpu

import (
	"slices"

	"strata/internal/engine/device"
)

// A layer changes the residual only a little, so the next layer's router, applied to this layer's input, often names
// the experts that it will choose. Their reads then run beside the compute in between. A wrong prediction takes the
// drive's time from a right one, so predictions are scored, and are acted on only while enough of them come true.

const (
	// leastPrecision is the share of right predictions from which prefetching saves more waiting than it causes.
	leastPrecision = 0.6
	// precisionMemory is about how many predictions the score covers.
	precisionMemory = 512
	// While prefetching is off, one layer in probePeriod is predicted all the same, to see whether it should be on.
	probePeriod = 7
)

type lookahead struct {
	// predicted has the absent experts that are expected in layer.
	layer     *device.Mixture
	predicted []int32
	// right and made count predictions, and forget the old ones.
	right, made float64
	skipped     int
	best        []int32
}

func (a *lookahead) pays() bool { return a.made > 0 && a.right >= leastPrecision*a.made }

// score compares the last prediction with the experts that a layer chose, in ascending order.
func (a *lookahead) score(op *device.Mixture, chosen []int32) {
	if a.layer == op {
		for _, expert := range a.predicted {
			a.made = a.made*(1-1.0/precisionMemory) + 1
			a.right *= 1 - 1.0/precisionMemory
			if _, found := slices.BinarySearch(chosen, expert); found {
				a.right++
			}
		}
	}
	a.layer = nil
	a.predicted = a.predicted[:0]
}

// due reports whether to predict the next layer.
func (a *lookahead) due() bool {
	a.skipped++
	if !a.pays() && a.skipped < probePeriod {
		return false
	}
	a.skipped = 0
	return true
}

// lookAhead follows a decode step's Want.
func (c *CachedExperts) lookAhead(j *expertJob) {
	a, d, layers := &c.lookahead, c.device, c.inventory.MainMixtures()
	a.score(j.op, c.distinct)
	next := j.op.Index + 1
	if next >= len(layers) || !c.Predicts() || layers[next].Router.Cols != j.x.cols || !a.due() {
		return
	}
	defer d.Release(d.Mark())
	a.layer = layers[next]
	scores := d.temporary(j.x.rows(), a.layer.Router.Rows)
	d.multiply(scores, j.x, a.layer.Router)
	for row := range scores.rows() {
		d.caller.best(sized(&a.best, a.layer.Used), scores.row(row))
		for _, expert := range a.best {
			present := c.Held(next, int(expert)) != nil || c.InVRAM != nil && c.InVRAM(next, int(expert))
			if !present && !slices.Contains(a.predicted, expert) {
				a.predicted = append(a.predicted, expert)
			}
		}
	}
	if a.pays() {
		c.Prefetch(next, a.predicted)
	}
}

// Predicts reports whether the routers are at hand. Then Sum should see every layer, even one that lacks no expert.
func (c *CachedExperts) Predicts() bool { return c.device.weights != nil }
