package vulkan

import (
	"math"
	"time"

	"strata/internal/engine/device/vulkan/vk"
	"strata/internal/sys/clock"
)

// Measure takes a GPU's speeds, in about a second.
func Measure(gpu GPU) (Speeds, error) {
	d, err := Open(gpu, Config{})
	if err != nil {
		return Speeds{}, err
	}
	defer d.Close()
	// This is several times the largest GPUs' caches.
	bytes, passes := min(512<<20, d.limits.bufferBytes, gpu.Budget/4)&^(pieceBytes-1), 8
	if gpu.Kind == Software {
		bytes, passes = 16<<20, 1
	}
	const groups = 2048
	data, sums := d.take(&d.work, max(int(bytes), pieceBytes)), d.take(&d.work, 4*groups*groupThreads)
	if d.zero(data); d.settle() != nil {
		return Speeds{}, d.err
	}
	read := func(groups, count int) {
		d.dispatch("read", constants{}, groups, 1, 1).in(data).out(sums).numbers(count)
	}
	var s Speeds
	s.RoundTrip = fastest(200, func() {
		read(1, 0)
		d.fail(d.settle())
	})
	s.Memory = float64(passes) * float64(data.size) / fastest(4, func() {
		for range passes {
			read(groups, int(data.size/16))
		}
		d.fail(d.settle())
	}).Seconds()

	var pieces []piece
	for at := 0; at < min(int(data.size), 128<<20); at += pieceBytes {
		pieces = append(pieces, piece{region: data.slice(at, pieceBytes)})
	}
	bus := func(way direction) float64 {
		return float64(len(pieces)*pieceBytes) / fastest(3, func() {
			d.fail(d.front.move(pieces, way, vk.Point{}, func([]piece) error { return nil }))
		}).Seconds()
	}
	s.Upload, s.Download = bus(upload), bus(download)
	return s, d.err
}

// fastest is the least time of several runs. Many runs are timed in batches, which evens out their jitter.
func fastest(runs int, run func()) time.Duration {
	least, together := time.Duration(math.MaxInt64), max(1, runs/4)
	for range runs / together {
		start := clock.Now()
		for range together {
			run()
		}
		least = min(least, max(clock.Since(start), 1)/time.Duration(together))
	}
	return max(least, 1)
}
