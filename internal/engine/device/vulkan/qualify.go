package vulkan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/device/vulkan/vk"
	"strata/internal/files/quant"
	"strata/internal/sys/progress"
)

const (
	// tuningBudget ends the tuning, with the best so far. It leaves time for the step in hand to end within a minute.
	tuningBudget = 50 * time.Second
	// A candidate must take less than clearWin of the best's time, so that noise does not choose.
	clearWin = 0.97
)

// Verdict is what is known of a driver that has passed the short self-test.
type Verdict struct {
	// Tuning has passed it, with weights of Types.
	Tuning Tuning       `json:"tuning"`
	Types  []quant.Type `json:"types"`
	// Failure is why some optional features are off, if that is for a failed check.
	Failure string `json:"failure,omitempty"`
	// Trials are the candidates that were tried. A software device has none.
	Trials []Trial `json:"trials,omitempty"`
}

// Trial is how a candidate did.
type Trial struct {
	// Change says how it differs from the best before it.
	Change string `json:"change"`
	Tuning Tuning `json:"tuning"`
	// Time is as a share of that one's.
	Time  float64 `json:"relative_time,omitempty"`
	Error string  `json:"error,omitempty"`
}

// Qualification says what a GPU is wanted for, and who hears of its checks.
type Qualification struct {
	// Features are the most that may be used.
	Features contract.GPUFeatures
	// Types are those of the model's matrices.
	Types []quant.Type
	// Earlier is the driver's last verdict under the same Features, or nil.
	Earlier *Verdict
	// Guard, if set, runs each check and timing, or refuses one with a tuning that has crashed a process before.
	Guard    func(t Tuning, attempt func() error) error
	Progress *progress.Wait
	Log      *slog.Logger
}

// Covers reports whether nothing is left to check for weights of these types.
func (v *Verdict) Covers(types []quant.Type) bool {
	return v != nil && len(union(v.Types, types)) == len(v.Types)
}

func union(a, b []quant.Type) []quant.Type {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// Qualify finds a tuning that passes the short self-test, with fewer optional features if it must, and then the
// fastest such tuning. With an earlier verdict it checks only the new types, unless they fail.
func Qualify(ctx context.Context, gpu GPU, o Qualification) (*Verdict, error) {
	tuned := func(t Tuning) GPU {
		g := gpu
		g.Tuning = t
		return g
	}
	q := qualifier{Qualification: o, gpu: gpu}
	q.check = func(ctx context.Context, t Tuning, types []quant.Type, onlyTypes bool) error {
		return runPhases(ctx, tuned(t), shortTest(gpu.Kind, types, onlyTypes), o.Progress, nil)
	}
	var work *workload
	q.time = func(ctx context.Context, t Tuning, p passes) ([]time.Duration, error) {
		if work == nil {
			work = newWorkload(fullSize)
		}
		return work.time(ctx, tuned(t), p, o.Progress)
	}
	return q.run(ctx)
}

// qualifier decides. All that it does to a GPU is check and time.
type qualifier struct {
	Qualification
	gpu   GPU
	check func(ctx context.Context, t Tuning, types []quant.Type, onlyTypes bool) error
	// time gives the time of each of the passes.
	time func(ctx context.Context, t Tuning, p passes) ([]time.Duration, error)

	verdict Verdict
	// hung is set once a device has been abandoned. It keeps its memory and may keep the GPU busy, so tuning ends.
	hung bool
}

func (q *qualifier) run(ctx context.Context) (*Verdict, error) {
	q.Log = cmp.Or(q.Log, slog.New(slog.DiscardHandler))
	q.verdict.Types = union(q.Types, nil)
	if q.Earlier != nil {
		extended := *q.Earlier
		extended.Types = union(extended.Types, q.Types)
		added := slices.DeleteFunc(q.verdict.Types, func(t quant.Type) bool {
			return slices.Contains(q.Earlier.Types, t)
		})
		err := q.guard(extended.Tuning, func() error { return q.check(ctx, extended.Tuning, added, true) })
		if err == nil {
			return &extended, nil
		}
		if saysNothingOfTheDriver(ctx, err) {
			return nil, err
		}
		q.verdict.Types = extended.Types
	}
	if err := q.findSound(ctx); err != nil {
		return nil, err
	}
	if q.gpu.Kind != Software { // whose times say nothing, and whose shaders take seconds each to compile
		q.tune(ctx)
	}
	return &q.verdict, ctx.Err()
}

// saysNothingOfTheDriver reports a failure that must not be remembered: another program may be holding the memory.
func saysNothingOfTheDriver(ctx context.Context, err error) bool {
	return ctx.Err() != nil || errors.Is(err, ErrOutOfMemory)
}

func (q *qualifier) guard(t Tuning, attempt func() error) error {
	var err error
	if q.Guard == nil {
		err = attempt()
	} else {
		err = q.Guard(t, attempt)
	}
	q.hung = q.hung || errors.Is(err, vk.ErrHung)
	return err
}

func (q *qualifier) checkAll(ctx context.Context, t Tuning) error {
	return q.guard(t, func() error { return q.check(ctx, t, q.verdict.Types, false) })
}

// findSound gives the verdict the default tuning with the most features that passes, and lowers Features to those.
func (q *qualifier) findSound(ctx context.Context) error {
	levels := []contract.GPUFeatures{contract.GPUAll, contract.GPUNoMatrices, contract.GPUBasic}
	var first error
	for _, features := range levels[slices.Index(levels, q.Features):] {
		t := defaultTuning(q.gpu.physical, features)
		if t == q.verdict.Tuning {
			continue
		}
		if first != nil {
			q.verdict.Failure = first.Error()
			q.Log.Warn(fmt.Sprintf("a check failed with %v; trying with fewer optional features", q.verdict.Tuning))
		}
		q.Features = features
		q.verdict.Tuning = t
		err := q.checkAll(ctx, t)
		if err == nil || saysNothingOfTheDriver(ctx, err) {
			return err
		}
		first = cmp.Or(first, err)
	}
	return first
}

// tune makes each choice in turn, for as long as the budget lasts.
func (q *qualifier) tune(ctx context.Context) {
	ctx, stop := context.WithTimeout(ctx, tuningBudget)
	defer stop()
	for i, c := range choices {
		if ctx.Err() != nil {
			q.Log.Info("the time for tuning has run out; `strata doctor --tune` tries again, with the shaders compiled")
			return
		}
		if q.hung {
			q.Log.Warn("tuning ends here, since the GPU left some work unfinished; `strata doctor --tune` tries again")
			return
		}
		q.Log.Info(fmt.Sprintf("tuning, %d of %d: %s", i+1, len(choices), c.name))
		q.choose(ctx, c)
	}
}

// choose times a choice's candidates, and takes the fastest that is clearly faster than the best so far and passes.
func (q *qualifier) choose(ctx context.Context, c choice) {
	v := &q.verdict
	candidates := slices.DeleteFunc(c.candidates(q.gpu.physical, q.Features, v.Tuning), func(t Tuning) bool {
		return t == v.Tuning
	})
	if len(candidates) == 0 {
		return
	}
	trials := q.timeAll(ctx, c, candidates)
	for i := range trials {
		t := &trials[i]
		if t.Error != "" || t.Time >= clearWin {
			continue
		}
		if err := q.checkAll(ctx, t.Tuning); err != nil {
			t.Error = describeTrial(err)
			continue
		}
		v.Tuning = t.Tuning
		break
	}
	v.Trials = append(v.Trials, trials...)
}

// timeAll returns the candidates' trials, the fastest first. The best so far is timed before them and after them, since
// a card speeds up as it wakes.
func (q *qualifier) timeAll(ctx context.Context, c choice, candidates []Tuning) []Trial {
	best := q.verdict.Tuning
	before, err := q.meanTime(ctx, best, c.passes)
	if err != nil {
		return []Trial{{Change: c.name, Tuning: best, Error: describeTrial(err)}}
	}
	var trials []Trial
	for _, t := range candidates {
		took, err := q.meanTime(ctx, t, c.passes)
		trials = append(trials, Trial{t.changesFrom(best), t, took, describeTrial(err)})
	}
	if after, err := q.meanTime(ctx, best, c.passes); err == nil {
		before = min(before, after)
	}
	for i := range trials {
		trials[i].Time /= before
	}
	slices.SortStableFunc(trials, func(a, b Trial) int { return cmp.Compare(a.Time, b.Time) })
	return trials
}

// meanTime is the geometric mean over the sizes of pass, so that a tenth off a decode step counts as much as a tenth
// off a prompt.
func (q *qualifier) meanTime(ctx context.Context, t Tuning, p passes) (seconds float64, err error) {
	if ctx.Err() != nil {
		return 0, ctx.Err()
	}
	if q.hung {
		return 0, errors.New("an earlier candidate hung")
	}
	err = q.guard(t, func() error {
		times, err := q.time(ctx, t, p)
		if err != nil {
			return err
		}
		seconds = 1
		for _, took := range times {
			seconds *= math.Pow(took.Seconds(), 1/float64(len(times)))
		}
		return nil
	})
	return seconds, err
}

func describeTrial(err error) string {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, context.DeadlineExceeded):
		return "the time for tuning ran out"
	}
	return err.Error()
}
