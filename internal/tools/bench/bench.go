// Package bench times the engine, through the same calls that the server makes.
package bench

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"strata/internal/contract"
	"strata/internal/engine"
	"strata/internal/engine/backend"
	"strata/internal/engine/device"
	"strata/internal/sys/awake"
	"strata/internal/sys/clock"
)

// slowSample is how long a sample takes before it gets a line in the log, to show that the run is getting on.
const slowSample = 5 * time.Second

// Options say what to time, and how often.
type Options struct {
	Engine  engine.Options
	Tests   []Test
	Samples int
	// Budget, if set, is the time after which no further round of samples begins. The first round always runs.
	Budget time.Duration
	// RandomWeights is set if the model has them.
	RandomWeights *Synthetic
}

type runner struct {
	Options
	log    *slog.Logger
	engine *engine.Engine
	cpu    meter
	gpu    gpuMeter
	reads  *readCounter
	rng    *rand.Rand
	test   atomic.Pointer[Test] // the one that is running
}

// Run loads a model, warms it up with each test and then takes samples of the tests in turn.
func Run(ctx context.Context, s contract.Settings, o Options) (*Report, error) {
	defer awake.Hold()()
	r := &runner{
		Options: o,
		log:     cmp.Or(o.Engine.Log, slog.New(slog.DiscardHandler)),
		rng:     rand.New(rand.NewPCG(rand.Uint64(), 0)),
	}
	if err := r.open(s); err != nil {
		return nil, err
	}
	defer r.engine.Close()
	for _, t := range o.Tests {
		if need, have := t.positions(), r.engine.Context(); need > have {
			return nil, fmt.Errorf("%v needs a context of %d tokens, and there are %d; raise --max-context",
				t, need, have)
		}
	}

	report := &Report{Threads: r.engine.Threads(), RandomWeights: o.RandomWeights}
	running, stop := context.WithCancel(ctx)
	defer stop()
	group, running := errgroup.WithContext(running)
	group.Go(func() error { return r.engine.Run(running) })
	group.Go(func() (err error) {
		defer stop()
		if report.Results, err = r.sampleAll(running); err != nil {
			return err
		}
		status := r.engine.Status()
		report.Device = status.Device
		for _, item := range status.Plan {
			report.Plan = append(report.Plan, PlanItem(item))
		}
		return r.profileGPU(running, report)
	})
	err := group.Wait()
	if err != nil {
		return nil, err
	}
	// These take memory, so they wait until the weights have given up theirs.
	report.Limits, err = MeasureLimits(report.Threads)
	if err == nil && r.gpu.gpu != nil {
		err = measureGPU(ctx, r.gpu.gpu.GPU(), report)
	}
	if err != nil {
		return report, err
	}
	s.Window = 1
	if err := addEstimates(ctx, report, o.Engine.FS, s, r.engine.Plan()); err != nil {
		r.log.Warn(fmt.Sprintf("the speeds can't be estimated: %v", err))
	}
	return report, nil
}

// open makes an engine that suits the tests, with the meters in place.
func (r *runner) open(s contract.Settings) (err error) {
	for _, t := range r.Tests {
		s.Parallel = max(s.Parallel, t.Sequences)
	}
	if !slices.ContainsFunc(r.Tests, func(t Test) bool { return t.Window > 1 }) {
		s.Window = 1
	}
	o := r.Engine
	o.NewDrafter = r.newDrafter
	o.WrapDevice = r.wrapDevice
	o.FS.Limit = s.ReadLimit
	if r.reads, err = newReadCounter(o.FS, s); err != nil {
		return err
	}
	o.FS = r.reads.wrap(o.FS)
	r.engine, err = engine.Open(s, o)
	return err
}

func (r *runner) wrapDevice(d device.Device) device.Device {
	if gpu := backend.GPUOf(d); gpu != nil {
		r.gpu.Device = d
		r.gpu.gpu = gpu
		return &r.gpu
	}
	r.cpu.Device = d
	return &r.cpu
}

func (r *runner) sampleAll(ctx context.Context) ([]Result, error) {
	// A prompt of one token waits for the weights, so that loading them counts towards neither a test nor the budget.
	if _, err := r.engine.Generate(ctx, contract.Request{Prompt: []int32{0}}, ignore); err != nil {
		return nil, err
	}
	began := clock.Now()
	results := make([]Result, len(r.Tests))
	for i, t := range r.Tests {
		if _, err := r.sample(ctx, t, "warming up"); err != nil {
			return nil, err
		}
		results[i] = Result{Name: t.String(), Test: t}
		if r.RandomWeights == nil {
			results[i].Accepted = new(int64)
		}
	}
	for round := 1; round <= r.Samples; round++ {
		for i, t := range r.Tests {
			m, err := r.sample(ctx, t, fmt.Sprint("sample ", round))
			if err != nil {
				return nil, err
			}
			results[i].add(m)
		}
		if r.Budget > 0 && clock.Since(began) >= r.Budget {
			break
		}
	}
	return results, nil
}

// profileGPU runs each test once more, with its dispatches timed.
func (r *runner) profileGPU(ctx context.Context, report *Report) error {
	if r.gpu.gpu == nil {
		return nil
	}
	r.gpu.profiling.Store(true)
	for i, t := range r.Tests {
		if _, err := r.sample(ctx, t, "profile"); err != nil {
			return err
		}
		report.Results[i].Work = r.gpu.takeWork()
	}
	return nil
}
