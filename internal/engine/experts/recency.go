package experts

// An expert that was read from the drive can stay in RAM at no cost, so RAM goes by recency as well as by rates. How
// much a recent use promises differs from model to model. Too high a weight makes the cache an LRU, which gives up hot
// experts for cold ones, so the weight is fitted to each layer's own routing.

const (
	// recencyTime is about how many tokens the fit covers.
	recencyTime = 256
	// With a weight of leastRecency, recency only breaks ties.
	leastRecency = 0.02
)

type recency struct {
	// clock counts decoded tokens, and usedAt has its value at each expert's last use, or 0.
	clock  int64
	usedAt []int64
	// The sums of a least-squares fit of an expert's uses beyond its expected rate to its freshness.
	excess, squares float32
}

func newRecency(experts int) recency { return recency{usedAt: make([]int64, experts)} }

// freshness is 1 / (n + 1) for an expert that was last used n tokens ago.
func (r *recency) freshness(expert int) float32 {
	if r.usedAt[expert] == 0 {
		return 0
	}
	return 1 / float32(r.clock-r.usedAt[expert]+1)
}

// weight is the uses a token that a freshness of 1 adds.
func (r *recency) weight() float32 { return max(r.excess/(r.squares+leastRate), leastRecency) }

// observe notes the experts of a decode step's rows.
func (r *recency) observe(rows int, chosen []int32, expected func(expert int) float32) {
	tokens := float32(rows)
	r.excess *= 1 - tokens/recencyTime
	r.squares *= 1 - tokens/recencyTime
	// A count's noise grows with its rate, so the rare experts, whose places are at stake, weigh most.
	weighted := func(expert int) float32 { return r.freshness(expert) / (expected(expert) + usualRate) }
	for expert := range r.usedAt {
		r.excess -= weighted(expert) * tokens * expected(expert)
		r.squares += weighted(expert) * tokens * r.freshness(expert)
	}
	for _, expert := range chosen {
		r.excess += weighted(int(expert))
	}
	r.clock += int64(rows)
	for _, expert := range chosen {
		r.usedAt[expert] = r.clock
	}
}
