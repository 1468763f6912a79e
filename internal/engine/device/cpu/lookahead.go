package cpu

import (
	"cmp"
	"slices"

	"strata/internal/engine/device"
)

// A layer changes the residual only a little, so the next layer's router, applied to this layer's input, often names
// the experts that it will choose. Their reads then run beside the compute in between. A wrong prediction takes the
// drive's time from a right one, and the router's first choices come true more often than its last. So each rank's
// predictions are scored, and are acted on only while enough of them come true.

const (
	// leastPrecision is the share of right predictions from which prefetching saves more waiting than it causes.
	leastPrecision = 0.75
	// precisionMemory is about how many predictions a rank's score covers.
	precisionMemory = 128
	// While prefetching is off, one layer in probePeriod is predicted all the same, to see whether it should be on.
	probePeriod = 7
)

// precision counts predictions, and forgets the old ones.
type precision struct{ right, made float64 }

func (p precision) pays() bool { return p.made > 0 && p.right >= leastPrecision*p.made }

type prediction struct {
	expert int32
	rank   int
}

type lookahead struct {
	// predicted has the absent experts that are expected in layer.
	layer     *device.Mixture
	predicted []prediction
	ranks     []precision
	skipped   int
	// Scratch space.
	best, paying []int32
}

// score compares the last predictions with the experts that a layer chose, in ascending order.
func (a *lookahead) score(op *device.Mixture, chosen []int32) {
	if a.layer == op {
		for _, predicted := range a.predicted {
			p := &a.ranks[predicted.rank]
			p.made = p.made*(1-1.0/precisionMemory) + 1
			p.right *= 1 - 1.0/precisionMemory
			if _, found := slices.BinarySearch(chosen, predicted.expert); found {
				p.right++
			}
		}
	}
	a.layer = nil
	a.predicted = a.predicted[:0]
	a.paying = a.paying[:0]
}

// due reports whether to predict the next layer.
func (a *lookahead) due() bool {
	a.skipped++
	if !slices.ContainsFunc(a.ranks, precision.pays) && a.skipped < probePeriod {
		return false
	}
	a.skipped = 0
	return true
}

// predict notes an absent expert, unless another row has. One that is worth reading joins paying.
func (a *lookahead) predict(expert int32, rank int) {
	if slices.ContainsFunc(a.predicted, func(p prediction) bool { return p.expert == expert }) {
		return
	}
	for len(a.ranks) <= rank {
		a.ranks = append(a.ranks, precision{})
	}
	a.predicted = append(a.predicted, prediction{expert, rank})
	if a.ranks[rank].pays() {
		a.paying = append(a.paying, expert)
	}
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
		score := scores.row(row)
		d.caller.best(sized(&a.best, a.layer.Used), score)
		slices.SortFunc(a.best, func(p, q int32) int { return cmp.Compare(score[q], score[p]) })
		for rank, expert := range a.best {
			present := c.Held(next, int(expert)) != nil || c.InVRAM != nil && c.InVRAM(next, int(expert))
			if !present {
				a.predict(expert, rank)
			}
		}
	}
	if len(a.paying) > 0 {
		c.Prefetch(next, a.paying)
	}
}

// Predicts reports whether the routers are at hand. Then Sum should see every layer, even one that lacks no expert.
func (c *CachedExperts) Predicts() bool { return c.device.weights != nil }
