package kernel

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"strata/internal/files/quant"
	"strata/internal/files/quant/quanttest"
	"strata/internal/sys/clock"
)

// agreesWith checks on this processor that a 512-bit variant's products have the same bits as the 256-bit one's.
func (v Variant) agreesWith(narrow Variant) bool {
	const rows, cols, tokens = 32, 256, 3
	rng, tested, reference := rand.New(rand.NewPCG(1, 2)), v.New(), narrow.New()
	x := quanttest.Floats(rng, tokens*cols)
	for _, t := range quant.Types() {
		m := packed(reference, t, rows, cols, quanttest.Weights(rng, t, rows*cols, 1))
		want := multiply(reference, m, x)
		if !slices.Equal(multiply(tested, m, x), want) || !slices.Equal(multiply(tested, m, x[:cols]), want[:rows]) {
			slog.Warn(fmt.Sprintf("the 512-bit %s kernel for %v gives wrong results, so 256-bit kernels are used",
				v.Name, t))
			return false
		}
	}
	return true
}

// fasterWidth times a float product, a quantised one and each codebook's at each width, in a few milliseconds.
// Some processors run 512-bit instructions at half the rate, and then gain little or lose.
func fasterWidth(narrow, wide Variant) Width {
	// A smaller gain could be lost to the lower clock that some processors keep for a while after such instructions.
	const worthwhile = 0.95
	const tokens = 24
	// The 256-bit kernels go first for the same reason.
	narrowFloat, narrowQuantised := productTime(narrow, quant.BF16, tokens), productTime(narrow, quant.Q4_K, tokens)
	wideFloat, wideQuantised := productTime(wide, quant.BF16, tokens), productTime(wide, quant.Q4_K, tokens)
	width := Width{
		Float:     wideFloat.Seconds() < worthwhile*narrowFloat.Seconds(),
		Quantised: wideQuantised.Seconds() < worthwhile*narrowQuantised.Seconds(),
	}
	for t := range signedCodebooks {
		width.OneToken[t] = wide.Width.OneToken[t] &&
			productTime(wide, t, 1).Seconds() < worthwhile*productTime(narrow, t, 1).Seconds()
	}
	return width
}

// productTime is the best time of a small product. The trials outlast the half millisecond that a processor may take to
// bring its 512-bit units up to speed.
func productTime(v Variant, t quant.Type, tokens int) time.Duration {
	const rows, cols, enough = 32, 512, 1500 * time.Microsecond
	// The upper bound is for a clock that stands still, as it does in tests with simulated time.
	const leastTrials, mostTrials = 3, 2000
	rng, k := rand.New(rand.NewPCG(1, 2)), v.New()
	m := packed(k, t, rows, cols, quanttest.Weights(rng, t, rows*cols, 1))
	product := prepareProduct(k, make([]float32, tokens*rows), m, quanttest.Floats(rng, tokens*cols))
	best, start := time.Hour, clock.Now()
	for trial := range mostTrials {
		if trial >= leastTrials && clock.Since(start) > enough {
			break
		}
		began := clock.Now()
		product()
		best = min(best, clock.Since(began))
	}
	return best
}
