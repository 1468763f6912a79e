package cpu

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"strata/internal/engine/device/cpu/kernel"
)

func TestBestBreaksTiesTowardsTheLowerIndex(t *testing.T) {
	rng, w := rand.New(rand.NewPCG(1, 2)), &worker{Set: kernel.Variants()[0].New()}
	levels := []float32{-2.5, -1, float32(math.Copysign(0, -1)), 0, 0, 1e-30, 1, 7}
	for range 500 {
		scores, order := make([]float32, 1+rng.IntN(70)), []int32(nil)
		for i := range scores {
			scores[i], order = levels[rng.IntN(len(levels))], append(order, int32(i))
		}
		slices.SortStableFunc(order, func(a, b int32) int { return cmp.Compare(scores[b], scores[a]) })
		got := make([]int32, 1+rng.IntN(len(scores)))
		w.best(got, scores)
		if want := slices.Sorted(slices.Values(order[:len(got)])); !slices.Equal(got, want) {
			t.Fatalf("the best of %v are %v, not %v", scores, want, got)
		}
	}
}
