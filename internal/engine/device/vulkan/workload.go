package vulkan

import (
	"bytes"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/files/quant"
	"strata/internal/files/quant/quanttest"
	"strata/internal/sys/arena"
	"strata/internal/sys/clock"
	"strata/internal/sys/progress"
)

const (
	// A pass is repeated leastRuns times and for leastTime, and its fastest run counts.
	leastRuns, leastTime = 3, 60 * time.Millisecond
	// distinctRows of a matrix are random, and the others repeat them.
	distinctRows = 64
)

// workloadShape is the size of a workload. Its other dimensions are Flash-Next's.
type workloadShape struct {
	width, hidden, experts int
	heads                  int // of attention; DeltaNet has twice as many, of half the width
	depth                  int // the positions that attention sees before a pass's own
}

// fullSize has 300 MB of weights, which is several times the largest GPUs' caches.
var fullSize = workloadShape{width: 2560, hidden: 640, experts: 64, heads: 24, depth: 2048}

// workload is what tunings are timed on: three layers of DeltaNet and one of attention, with random weights of the
// usual types. The layers share their experts.
type workload struct {
	workloadShape
	device.Inventory
	rng       *rand.Rand
	layers    []workloadLayer
	delta     *device.DeltaNet
	attention *device.Attention
	mixture   *device.Mixture
}

type workloadLayer struct {
	read    *device.GatedRead
	in, out *device.Weight
}

func newWorkload(s workloadShape) *workload {
	const layers, streams, rank, headWidth, keyHeads, used = 4, 4, 320, 256, 2, 10
	w := &workload{workloadShape: s, rng: rand.New(rand.NewPCG(1, 2))}
	w.Width, w.Streams = s.width, streams

	w.delta = &device.DeltaNet{KeyHeads: 2 * s.heads / 3, ValueHeads: 2 * s.heads, Width: headWidth / 2}
	w.delta.Conv = w.weight(device.Taps, quant.F32, w.delta.Channels(), 4, 1)
	w.delta.DecayBias = w.vector(w.delta.ValueHeads)
	w.delta.DecayScale = w.vector(w.delta.ValueHeads)
	w.delta.DecayScale.Source = bytes.NewReader(make([]byte, w.delta.DecayScale.StoredBytes())) // so none grows
	w.delta.Norm = device.Norm{Weight: w.vector(w.delta.Width), Width: w.delta.Width, Epsilon: 1e-6}
	w.attention = &device.Attention{
		Heads: s.heads, KeyHeads: keyHeads, Width: headWidth, Gated: true, Cache: quant.F16,
		Rope: &device.Rope{Frequencies: slices.Repeat([]float32{0.01}, 32), Magnitude: 1},
	}
	w.Attentions = append(w.Attentions, w.attention)

	feedForward := func(count int) device.FeedForward {
		return device.FeedForward{
			Gate: w.weight(device.Matrix, quant.IQ2_S, s.hidden, s.width, count),
			Up:   w.weight(device.Matrix, quant.IQ2_S, s.hidden, s.width, count),
			Down: w.weight(device.Matrix, quant.IQ4_NL, s.width, s.hidden, count),
		}
	}
	w.mixture = w.AddMixture(&device.Mixture{
		Router: w.matrix(quant.F32, s.experts, s.width), SharedGate: w.matrix(quant.F32, 1, s.width), Used: used,
		Experts: feedForward(s.experts), Shared: feedForward(1),
	})

	for i := range layers {
		mixerCols := w.delta.Channels() + w.delta.ValueHeads*(w.delta.Width+2)
		if i == layers-1 {
			mixerCols = w.attention.QueryCols() + 2*keyHeads*headWidth
		}
		read := &device.GatedRead{
			Norm: device.Norm{Weight: w.vector(streams * s.width), Width: s.width, Epsilon: 1e-6},
			Down: w.matrix(quant.BF16, rank, streams*s.width), Up: w.matrix(quant.BF16, streams*s.width, rank),
		}
		w.layers = append(w.layers, workloadLayer{
			read, w.matrix(quant.Q4_K, mixerCols, s.width), w.matrix(quant.Q6_K, s.width, s.heads*headWidth),
		})
	}
	return w
}

// weight makes count equal matrices.
func (w *workload) weight(form device.Form, t quant.Type, rows, cols, count int) *device.Weight {
	some := quanttest.Weights(w.rng, t, min(rows, distinctRows)*cols, float32(1/math.Sqrt(float64(cols))))
	return w.Add(device.Weight{Form: form, Type: t, Rows: rows, Cols: cols, Count: count, Source: repeated(some)})
}

func (w *workload) matrix(t quant.Type, rows, cols int) *device.Weight {
	return w.weight(device.Matrix, t, rows, cols, 1)
}

func (w *workload) vector(size int) *device.Weight {
	return w.weight(device.Vector, quant.F32, 1, size, 1)
}

// repeated is a file that has its bytes over and over.
type repeated []byte

func (r repeated) ReadAt(dst []byte, offset int64) (n int, _ error) {
	for n < len(dst) {
		n += copy(dst[n:], r[(int(offset)+n)%len(r):])
	}
	return n, nil
}

// passes are what to time.
type passes struct {
	rows []int // of each
	// handOff leaves an eighth of the experts to the CPU.
	handOff bool
}

// time opens a device, and gives the time of each pass.
func (w *workload) time(ctx context.Context, gpu GPU, p passes, wait *progress.Wait) ([]time.Duration, error) {
	wait.Expect(int64(len(p.rows)))
	config := Config{Compute: wait, GiveUp: impatient(ctx, gpu.Kind)}
	if p.handOff {
		config.Slots = []int{w.experts * 7 / 8}
		config.CPU = cpu.New(kernel.Variants()[0], cpu.DefaultThreads(), nil)
		defer config.CPU.Close()
	}
	d, err := Open(gpu, config)
	if err != nil {
		return nil, err
	}
	ram, err := arena.New(d.RAMBytes(&w.Inventory) + 1)
	if err != nil {
		d.Close()
		return nil, err
	}
	defer ram.Close()
	defer d.Close()
	if err := d.Load(ctx, &w.Inventory, ram.Bytes, func(int64) { wait.Advance(0) }); err != nil {
		return nil, err
	}
	span, err := w.newSequence(d, slices.Max(p.rows))
	if err != nil {
		return nil, err
	}
	var times []time.Duration
	for _, n := range p.rows {
		span.Rows = n
		took, err := w.timePass(ctx, d, span)
		if err != nil {
			return nil, err
		}
		times = append(times, took)
		wait.Advance(1)
	}
	return times, nil
}

// newSequence has room for so many rows after the depth. Its memory ends with the device.
func (w *workload) newSequence(d *Device, rows int) (span device.Span, err error) {
	span.Position = w.depth
	span.State, err = d.NewState(w.delta.StateBytes())
	for err == nil && len(span.Pages)*device.PagePositions < w.depth+rows {
		var page device.Memory
		page, err = d.NewPage(w.attention.PageBytes())
		span.Pages = append(span.Pages, page)
	}
	return span, err
}

func (w *workload) timePass(ctx context.Context, d *Device, span device.Span) (time.Duration, error) {
	defer d.Release(d.Mark())
	cols := w.Streams * w.Width
	residual := d.Upload(quanttest.Floats(rand.New(rand.NewPCG(3, 4)), span.Rows*cols), cols)
	// The first pass compiles the shaders.
	if err := w.pass(d, residual, span); err != nil {
		return 0, err
	}
	least, began := time.Duration(math.MaxInt64), clock.Now()
	for runs := 0; runs < leastRuns || clock.Since(began) < leastTime; runs++ {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		start := clock.Now()
		if err := w.pass(d, residual, span); err != nil {
			return 0, err
		}
		least = min(least, clock.Since(start))
	}
	return max(least, 1), nil
}

// pass leaves the residual as it is, so that every run does the same work.
func (w *workload) pass(d *Device, residual device.Buffer, span device.Span) error {
	spans := []device.Span{span}
	for i, l := range w.layers {
		mark := d.Mark()
		x, _ := d.ReadStreams(residual, l.read)
		mixed := d.MatMul(x, []*device.Weight{l.in})
		if i < len(w.layers)-1 {
			mixed = d.DeltaNet(mixed, w.delta, spans)
		} else {
			mixed = d.Attention(mixed, w.attention, spans)
		}
		d.MatMul(mixed, []*device.Weight{l.out})
		// The mixture takes x, whose rows differ more than the mixer's do, so that they choose different experts.
		d.Mixture(x, w.mixture, make([]error, span.Rows))
		d.Release(mark)
	}
	return d.Finish()
}
