package bench

import (
	"slices"
	"sync"
	"time"

	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/sys/arena"
	"strata/internal/sys/clock"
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
	// Multiply-adds a second: of int8 with the quickest instructions, and of float32.
	IntMadds   float64 `json:"int8_madds_per_s"`
	FloatMadds float64 `json:"float_madds_per_s"`
	// MatrixMadds are those of a GPU's cooperative matrices.
	MatrixMadds float64 `json:"matrix_madds_per_s,omitempty"`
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
	// Pages that were never written all map to one page of zeros, which would be read from the cache.
	for i := 0; i < len(data); i += 4096 {
		data[i] = 1
	}
	spins := 64 * threads
	stream := func(piece int) { k.Stream(data[piece*streamPiece:][:streamPiece]) }
	maddRate := func(float bool) float64 {
		return float64(spins) * spinMadds * bestRate(threads, spins, func(int) { k.Spin(float, spinMadds) })
	}
	return Limits{
		BytesPerSecond: streamBytes * bestRate(threads, streamBytes/streamPiece, stream),
		IntMadds:       maddRate(false),
		FloatMadds:     maddRate(true),
	}, nil
}

// Shares returns how close some work came to the limits, had it taken the given time: as a share of the time that its
// multiply-adds need at the least, and of that which its reads need.
func (l Limits) Shares(w Work, seconds float64) (compute, memory float64) {
	if l.BytesPerSecond == 0 {
		return 0, 0
	}
	least := w.IntMadds/l.IntMadds + w.FloatMadds/l.FloatMadds
	if w.MatrixMadds > 0 {
		least += w.MatrixMadds / l.MatrixMadds
	}
	return least / seconds, w.Bytes / l.BytesPerSecond / seconds
}

// bestRate is how many times a second the threads can do all the pieces.
func bestRate(threads, pieces int, do func(piece int)) float64 {
	times := make([]time.Duration, limitTrials)
	for trial := range times {
		var all sync.WaitGroup
		began := clock.Now()
		for thread := range threads {
			all.Go(func() {
				for piece := thread; piece < pieces; piece += threads {
					do(piece)
				}
			})
		}
		all.Wait()
		times[trial] = clock.Since(began)
	}
	return 1 / slices.Min(times).Seconds()
}
