// Package bench times the engine, through the same calls that the server makes.
package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"strata/internal/contract"
	"strata/internal/engine"
	"strata/internal/engine/backend"
	"strata/internal/engine/device"
	"strata/internal/engine/device/vulkan"
	"strata/internal/engine/draft"
	"strata/internal/sys/awake"
	"strata/internal/text/sample"
)

// Test is one thing to time.
type Test struct {
	// Prompt tokens are read in one request. If there are none, Decode tokens are generated.
	Prompt int `json:"prompt,omitempty"`
	Decode int `json:"decode,omitempty"`
	// Depth tokens are in the context before that.
	Depth int `json:"depth"`
	// Sequences decode at once, each with Window rows a step. The guesses in a window are random.
	Sequences int `json:"sequences"`
	Window    int `json:"window"`
	// Text, if given, is a prompt that is answered greedily, with real drafts if Window is above 1.
	Text []int32 `json:"-"`
}

func (t Test) String() string {
	name := fmt.Sprint("decode ", t.Decode)
	switch {
	case t.Prompt > 0:
		name = fmt.Sprint("prompt ", t.Prompt)
	case t.Text != nil && t.Window > 1:
		return "answer, with drafts"
	case t.Text != nil:
		return "answer, without drafts"
	}
	if t.Depth > 0 {
		name += fmt.Sprint(" at depth ", t.Depth)
	}
	if t.Sequences > 1 {
		name += fmt.Sprintf(", %d sequences", t.Sequences)
	}
	if t.Window > 1 {
		name += fmt.Sprintf(", windows of %d", t.Window)
	}
	return name
}

// Result is a test's figures.
type Result struct {
	Name string `json:"name"`
	Test
	// Speed is the median of Samples, in tokens a second.
	Speed   float64   `json:"tokens_per_s"`
	Samples []float64 `json:"samples"`
	// Seconds and Work are totals over the samples.
	Seconds float64 `json:"seconds"`
	Work    []Work  `json:"operations"`
	// Pass is set on a GPU. Work is then from one more run, by the GPU's clock.
	Pass *Pass `json:"pass,omitempty"`
	// Drafted and Accepted count guesses.
	Drafted  int64 `json:"drafted"`
	Accepted int64 `json:"accepted"`
}

// Report is the results of one engine.
type Report struct {
	Device    string     `json:"device"`
	Threads   int        `json:"threads"`
	Limits    Limits     `json:"limits"`
	GPULimits *GPULimits `json:"gpu_limits,omitempty"`
	Results   []Result   `json:"results"`
}

// Run loads a model, warms it up with each test and then takes samples of the tests in turn.
func Run(ctx context.Context, s contract.Settings, o engine.Options, tests []Test, samples int) (*Report, error) {
	defer awake.Hold()()
	r := &runner{rng: rand.New(rand.NewPCG(uint64(time.Now().UnixNano()), 0))}
	o.WrapDevice = func(d device.Device) device.Device {
		if gpu := backend.GPUOf(d); gpu != nil {
			r.gpu.Device, r.gpu.gpu = d, gpu
			return &r.gpu
		}
		r.meter.Device = d
		return &r.meter
	}
	o.NewDrafter = r.newDrafter
	for _, t := range tests {
		s.Parallel = max(s.Parallel, t.Sequences)
	}
	if !slices.ContainsFunc(tests, func(t Test) bool { return t.Window > 1 }) {
		s.Window = 1
	}
	var err error
	if r.engine, err = engine.Open(s, o); err != nil {
		return nil, err
	}
	defer r.engine.Close()
	for _, t := range tests {
		if need := t.Depth + t.Prompt + t.Decode + len(t.Text) + t.Window + 2; need > r.engine.Context() {
			return nil, fmt.Errorf("%v needs a context of %d tokens, and there are %d; raise --max-context", t, need, r.engine.Context())
		}
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return r.engine.Run(ctx) })
	report := &Report{Threads: r.engine.Threads()}
	group.Go(func() (err error) {
		defer stop()
		if report.Results, err = r.sampleAll(ctx, tests, samples); err != nil {
			return err
		}
		report.Device = r.engine.Status().Device
		if r.gpu.gpu != nil {
			if err := r.profileGPU(ctx, report); err != nil {
				return err
			}
		}
		report.Limits, err = MeasureLimits(report.Threads)
		return err
	})
	return report, group.Wait()
}

// profileGPU leaves out a GPU that is software, whose times say nothing of any real one.
func (r *runner) profileGPU(ctx context.Context, report *Report) error {
	gpus, err := vulkan.GPUs()
	at := slices.IndexFunc(gpus, func(g vulkan.GPU) bool { return strings.Contains(report.Device, g.Name) })
	if err != nil || at < 0 || gpus[at].Kind == vulkan.Software {
		return err
	}
	for i := range report.Results {
		r.gpu.take(true)
		if _, _, _, err := r.sample(ctx, report.Results[i].Test); err != nil {
			return err
		}
		_, report.Results[i].Work = r.gpu.take(false)
	}
	speeds, err := vulkan.Measure(gpus[at])
	report.GPULimits = &GPULimits{speeds.Memory, speeds.Upload, speeds.RoundTrip.Seconds()}
	return err
}

type runner struct {
	engine *engine.Engine
	meter  meter
	gpu    gpuMeter
	rng    *rand.Rand
	test   atomic.Pointer[Test]
}

func (r *runner) sampleAll(ctx context.Context, tests []Test, samples int) ([]Result, error) {
	results := make([]Result, len(tests))
	for round := range 1 + samples {
		for i, t := range tests {
			before := r.engine.Status()
			tokens, took, work, err := r.sample(ctx, t)
			if err != nil {
				return nil, err
			}
			if pass, _ := r.gpu.take(false); pass.Rows > 0 {
				results[i].Pass = &pass
			}
			if round == 0 {
				results[i] = Result{Name: t.String(), Test: t}
				continue
			}
			results[i].add(float64(tokens)/took.Seconds(), took, work)
			after := r.engine.Status()
			results[i].Drafted += after.Drafted - before.Drafted
			results[i].Accepted += after.Accepted - before.Accepted
		}
	}
	return results, nil
}

func (r *Result) add(speed float64, took time.Duration, work []Work) {
	r.Samples, r.Seconds = append(r.Samples, speed), r.Seconds+took.Seconds()
	sorted := slices.Sorted(slices.Values(r.Samples))
	r.Speed = (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
	r.Work = merge(r.Work, work...)
}

func (r *runner) randomTokens(rng *rand.Rand, n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = rng.Int32N(int32(r.engine.Vocab()))
	}
	return tokens
}

func ignore(contract.Token) error { return nil }

func (r *runner) sample(ctx context.Context, t Test) (tokens int, took time.Duration, work []Work, err error) {
	r.test.Store(&t)
	// The context is the same in every run, so that it is computed once and then comes from the saved prefixes.
	earlier := r.randomTokens(rand.New(rand.NewPCG(1, 1)), t.Depth)
	if t.Depth > 0 {
		if _, err := r.engine.Generate(ctx, contract.Request{Prompt: earlier}, ignore); err != nil {
			return 0, 0, nil, err
		}
	}
	if t.Prompt == 0 {
		return r.decode(ctx, t, earlier)
	}
	r.meter.take()
	began := time.Now()
	result, err := r.engine.Generate(ctx, contract.Request{Prompt: slices.Concat(earlier, r.randomTokens(r.rng, t.Prompt)), MaxTokens: 1},
		func(contract.Token) error {
			took = time.Since(began)
			return nil
		})
	return t.Depth + t.Prompt - result.CachedTokens, took, r.meter.take(), err
}

// decode counts from when every sequence has its first token until one has its last.
func (r *runner) decode(ctx context.Context, t Test, earlier []int32) (tokens int, took time.Duration, work []Work, err error) {
	var (
		all     errgroup.Group
		mutex   sync.Mutex
		began   time.Time
		started int
		ended   bool
	)
	for range t.Sequences {
		// So high a temperature makes the text wander as a real one does, and so reach all the experts.
		request := contract.Request{
			Prompt: slices.Concat(earlier, r.randomTokens(r.rng, 1)), MaxTokens: t.Decode + t.Window,
			Sampling: sample.Params{Temperature: 100, TopK: 40, Seed: r.rng.Uint64()},
		}
		if t.Text != nil {
			request = contract.Request{Prompt: t.Text, MaxTokens: 1 + t.Decode}
		}
		got := 0
		all.Go(func() error {
			_, err := r.engine.Generate(ctx, request, func(contract.Token) error {
				mutex.Lock()
				defer mutex.Unlock()
				switch got++; {
				case got == 1:
					if started++; started == t.Sequences {
						began = time.Now()
						r.meter.take()
					}
				case started == t.Sequences && !ended:
					if tokens++; got == 1+t.Decode {
						ended, took, work = true, time.Since(began), r.meter.take()
					}
				}
				return nil
			})
			return err
		})
	}
	if err = all.Wait(); err == nil && !ended {
		err = fmt.Errorf("%v: the sequences did not run at once; give them more tokens or more memory", t)
	}
	return tokens, took, work, err
}

func (r *runner) newDrafter(costs *draft.Costs) engine.Drafter {
	t := r.test.Load()
	if t.Text != nil && t.Window > 1 {
		return draft.New(costs)
	}
	return &randomDrafter{runner: r, rng: rand.New(rand.NewPCG(rand.Uint64(), 0)), count: t.Window - 1}
}

// randomDrafter fills every window, so that its cost can be timed whatever the model.
type randomDrafter struct {
	runner  *runner
	rng     *rand.Rand
	count   int
	guesses []int32
}

func (d *randomDrafter) Begin(_ []int32, limit, _ int, _ bool) {
	d.guesses = d.runner.randomTokens(d.rng, min(limit, d.count))
}

func (d *randomDrafter) Guesses() []int32            { return d.guesses }
func (*randomDrafter) WantsLayer() bool              { return false }
func (*randomDrafter) Offer(int32, float32, float32) {}
