package estimate

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/files/quant"
	"strata/internal/sys/arena"
	"strata/internal/sys/clock"
	"strata/internal/sys/progress"
)

// All threads do the same work at once, so that they share the memory's bandwidth and the processor's power as in a
// pass. Each times itself, in samples that are shorter than the system's time slices. So another busy program spoils
// only some samples, and the result is close to that of an idle PC.
const (
	samples, rounds = 5, 2
	// Arithmetic is judged by the fastest sample. Reading is not: the other threads may have been idle during that.
	fastest, median = 0, samples / 2
	// A sample has so many rows of weights: for one token, few, many, and packing.
	oneRows, fewRows, manyRows, packRows = 2048, 512, 256, 128
	// The plain kernels get a part of those.
	plainShare = 16
	// timedCols is Flash-Next's width, and normRows are more than a core's own caches hold.
	timedCols, normRows = 2560, 256
	// weightBytes is twice the largest desktop cache. Each sample takes the next part of it, and so reads from RAM.
	weightBytes = 256 << 20
	// mostSampleBytes is also the least that a thread has of them.
	mostSampleBytes = 4 << 20
)

// timer is one thread, which runs the engine's CPU device on weights that are noise.
type timer struct {
	device  *cpu.Device
	kernels kernel.Set
	weights []byte
	used    int
	input   device.Buffer
	stored  []byte
}

// MeasureCPU times the products of some types, in about 15 ms for each.
func MeasureCPU(threads int, types []quant.Type) (CPU, error) {
	threads = min(threads, runtime.NumCPU())
	each := max(weightBytes/threads, mostSampleBytes) &^ (noisePeriod - 1)
	weights, err := arena.Alloc(threads * each)
	if err != nil {
		return CPU{}, err
	}
	defer arena.Free(weights)
	timers := make([]*timer, threads)
	atOnce(threads, func(i int) { timers[i] = newTimer(weights[i*each:][:each]) })
	defer atOnce(threads, func(i int) { timers[i].device.Close() })

	never := math.Inf(1)
	c := CPU{Threads: threads, Products: map[quant.Type]Product{}, Value: never}
	// Attention and DeltaNet are estimated from the rates of F32.
	types = slices.Compact(slices.Sorted(slices.Values(append(slices.Clone(types), quant.F32))))
	for _, typ := range types {
		c.Products[typ] = Product{never, never, never, never}
	}
	for range rounds {
		for _, typ := range types {
			product := func(rows, tokens, rank int) float64 {
				return together(timers, rank, func(t *timer) float64 { return t.product(typ, rows, tokens) })
			}
			best := c.Products[typ]
			best.Many = min(best.Many, product(manyRows, manyTokens, fastest))
			best.Few = min(best.Few, product(fewRows, fewTokens, median))
			best.One = min(best.One, product(oneRows, 1, median))
			best.Pack = min(best.Pack, together(timers, median, func(t *timer) float64 { return t.pack(typ) }))
			c.Products[typ] = best
		}
		c.Value = min(c.Value, together(timers, fastest, (*timer).norm))
	}
	return c, nil
}

func atOnce(threads int, do func(thread int)) {
	var all sync.WaitGroup
	for thread := range threads {
		all.Go(func() { do(thread) })
	}
	all.Wait()
}

// together returns the seconds that all threads take for a unit of work. A sample gives one thread's, and rank
// says which of a thread's samples counts.
func together(timers []*timer, rank int, sample func(*timer) float64) float64 {
	counted := make([]float64, len(timers))
	atOnce(len(timers), func(i int) {
		var times [samples]float64
		for n := range times {
			times[n] = sample(timers[i])
		}
		slices.Sort(times[:])
		counted[i] = times[rank]
	})
	var rate float64
	for _, seconds := range counted {
		rate += 1 / seconds
	}
	return 1 / rate
}

func newTimer(weights []byte) *timer {
	variant := kernel.Variants()[0]
	wait := new(progress.Board).Add(progress.Compute, "timing the kernels", "products")
	t := &timer{device: cpu.New(variant, 1, wait), kernels: variant.New(), weights: weights}
	for period := range slices.Chunk(weights, noisePeriod) {
		copy(period, noise())
	}
	values := make([]float32, normRows*timedCols)
	for i := range values {
		values[i] = float32(i%61-30) / 16
	}
	t.input = t.device.Upload(values, timedCols)
	return t
}

const noisePeriod = 1 << 18

// noise has no float, of any size, that is denormal or not finite. Those are slow on some processors.
var noise = sync.OnceValue(func() (data []byte) {
	rng := rand.New(rand.NewPCG(1, 2))
	for len(data) < noisePeriod {
		data = binary.LittleEndian.AppendUint64(data, rng.Uint64()&0x87ff_87ff_87ff_87ff|0x3800_3800_3800_3800)
	}
	return data
})

// matrix gives about so many rows the bytes that were used longest ago.
func (t *timer) matrix(typ quant.Type, rows int) (*device.Weight, []byte) {
	if t.device.Variant().Name == kernel.Plain.Name {
		rows /= plainShare
	}
	rowBytes := typ.RowBytes(timedCols)
	rows = max(min(rows, mostSampleBytes/rowBytes)/kernel.StripRows, 1) * kernel.StripRows
	if t.used+rows*rowBytes > len(t.weights) {
		t.used = 0
	}
	data := t.weights[t.used:][:rows*rowBytes]
	t.used += (len(data) + 63) &^ 63
	w := &device.Weight{Type: typ, Rows: rows, Cols: timedCols, Count: 1}
	t.device.Adopt(w, data)
	return w, data
}

// product returns the seconds for each weight.
func (t *timer) product(typ quant.Type, rows, tokens int) float64 {
	w, _ := t.matrix(typ, rows)
	return t.time(func() { t.device.MatMul(t.device.Rows(t.input, 0, tokens), []*device.Weight{w}) }) / weightsIn(w)
}

// norm returns the seconds for each activation.
func (t *timer) norm() float64 {
	w := &device.Weight{Form: device.Vector, Type: quant.F32, Rows: 1, Cols: timedCols, Count: 1}
	t.device.Adopt(w, t.weights)
	norm := device.Norm{Weight: w, Width: timedCols, Epsilon: 1e-6}
	return t.time(func() { t.device.Norm(t.input, norm) }) / (normRows * timedCols)
}

// pack returns the seconds for each weight.
func (t *timer) pack(typ quant.Type) float64 {
	w, packed := t.matrix(typ, packRows)
	t.stored = append(t.stored[:0], packed...) // as after a read, it is in the cache
	m := kernel.Matrix{Type: typ, Rows: w.Rows, Cols: w.Cols, Data: packed}
	seconds := t.time(func() { t.kernels.Pack(m, t.stored) })
	copy(packed, t.stored) // packing has moved the exponents' bits
	return seconds / weightsIn(w)
}

func (t *timer) time(do func()) float64 {
	defer t.device.Release(t.device.Mark())
	began := clock.Now()
	do()
	return max(clock.Since(began).Seconds(), 1e-9)
}
