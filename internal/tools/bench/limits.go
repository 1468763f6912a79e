package bench

import (
	"slices"
	"sync"
	"time"

	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/sys/arena"
)

const (
	// streamBytes is several times the largest desktop cache.
	streamBytes = 768 << 20
	streamPiece = 4 << 20
	spinMadds   = 1 << 24
	limitTrials = 5
)

// Limits are the best rates that the machine showed with nothing else to do. They are zero without SIMD kernels.
type Limits struct {
	BytesPerSecond float64 `json:"bytes_per_s"`
	// Multiply-adds a second: of int8 with 32-bit sums, and of float32.
	IntMadds   float64 `json:"int8_madds_per_s"`
	FloatMadds float64 `json:"float_madds_per_s"`
}

// MeasureLimits takes about a second.
func MeasureLimits(threads int) (Limits, error) {
	k, ok := kernel.Variants()[0].New().(kernel.Limits)
	if !ok {
		return Limits{}, nil
	}
	data, err := arena.Alloc(streamBytes)
	if err != nil {
		return Limits{}, err
	}
	defer arena.Free(data)
	// Pages that were never written all share one of zeros.
	for i := 0; i < len(data); i += 4096 {
		data[i] = 1
	}
	spins := 64 * threads
	return Limits{
		streamBytes * bestRate(threads, streamBytes/streamPiece, func(i int) { k.Stream(data[i*streamPiece:][:streamPiece]) }),
		float64(spins) * spinMadds * bestRate(threads, spins, func(int) { k.Spin(false, spinMadds) }),
		float64(spins) * spinMadds * bestRate(threads, spins, func(int) { k.Spin(true, spinMadds) }),
	}, nil
}

// bestRate is how many times a second the threads can do all the pieces.
func bestRate(threads, pieces int, do func(piece int)) float64 {
	times := make([]time.Duration, limitTrials)
	for trial := range times {
		var all sync.WaitGroup
		began := time.Now()
		for thread := range threads {
			all.Go(func() {
				for piece := thread; piece < pieces; piece += threads {
					do(piece)
				}
			})
		}
		all.Wait()
		times[trial] = time.Since(began)
	}
	return 1 / slices.Min(times).Seconds()
}
