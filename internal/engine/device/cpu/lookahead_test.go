package cpu

import (
	"slices"
	"testing"

	"strata/internal/engine/device"
)

func TestPrefetchingFollowsItsMeasuredHits(t *testing.T) {
	var a lookahead
	op := new(device.Mixture)
	// run predicts experts 0 to 9 whenever that is due. The first of them, as many as are sure, always come true, and
	// the others one time in three. It returns the layers that were predicted, and the last one's prefetches.
	run := func(sure int32) (predicted int, prefetched []int32) {
		for range 1400 {
			if !a.due() {
				continue
			}
			a.layer = op
			var chosen []int32
			for expert := range int32(10) {
				a.predict(expert, int(expert))
				if expert < sure || predicted%3 == 2 {
					chosen = append(chosen, expert)
				}
			}
			predicted++
			prefetched = slices.Clone(a.paying)
			a.score(op, chosen)
		}
		return predicted, prefetched
	}
	if predicted, prefetched := run(0); predicted != 1400/probePeriod || len(prefetched) > 0 {
		t.Errorf("with a third right, %d layers were predicted, and %v prefetched", predicted, prefetched)
	}
	if _, prefetched := run(4); !slices.Equal(prefetched, []int32{0, 1, 2, 3}) {
		t.Errorf("with four ranks right, %v were prefetched", prefetched)
	}
	if predicted, prefetched := run(0); predicted > 300 || len(prefetched) > 0 {
		t.Errorf("with a third right again, %d layers were predicted, and %v prefetched", predicted, prefetched)
	}
}
