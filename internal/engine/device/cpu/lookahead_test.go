package cpu

import (
	"testing"

	"strata/internal/engine/device"
)

func TestPrefetchingFollowsItsMeasuredHits(t *testing.T) {
	var a lookahead
	op := new(device.Mixture)
	// run makes ten predictions whenever they are due, of which so many come true. It counts those acted on.
	run := func(right int32) (predicted, prefetched int) {
		for range 700 {
			if !a.due() {
				continue
			}
			predicted++
			if a.pays() {
				prefetched++
			}
			a.layer = op
			var chosen []int32
			for expert := range int32(10) {
				a.predicted = append(a.predicted, expert)
				chosen = append(chosen, expert+10-right)
			}
			a.score(op, chosen)
		}
		return predicted, prefetched
	}
	if predicted, prefetched := run(3); predicted != 700/probePeriod || prefetched > 0 {
		t.Errorf("with 30%% right, %d layers were predicted and %d prefetched", predicted, prefetched)
	}
	if _, prefetched := run(9); prefetched < 350 || !a.pays() {
		t.Errorf("with 90%% right, %d layers were prefetched", prefetched)
	}
	if _, prefetched := run(3); prefetched > 100 || a.pays() {
		t.Errorf("with 30%% right again, %d layers were prefetched", prefetched)
	}
}
