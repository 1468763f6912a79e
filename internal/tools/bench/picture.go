package bench

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/engine/tower"
	"strata/internal/sys/awake"
	"strata/internal/sys/clock"
	"strata/internal/sys/hardware"
	"strata/internal/text/units"
)

// PictureOptions say how to time a vision tower.
type PictureOptions struct {
	Tokens, Threads, Samples int
	// Budget, if set, is the time after which no further sample begins.
	Budget        time.Duration
	RandomWeights *Synthetic
	Log           *slog.Logger
}

// PictureReport is the time that a vision tower takes for one picture on the CPU.
type PictureReport struct {
	Device        string     `json:"device"`
	Threads       int        `json:"threads"`
	RandomWeights *Synthetic `json:"random_weights,omitempty"`
	Limits        Limits     `json:"limits"`
	Tokens        int        `json:"picture_tokens"`
	Madds         int64      `json:"madds"`
	// Seconds is the median of Samples.
	Seconds     float64   `json:"seconds"`
	Samples     []float64 `json:"samples"`
	LongestStep float64   `json:"longest_step_s"`
	WeightBytes int64     `json:"weight_bytes"`
	// PlannedBytes is what a plan allows beyond the weights. ResidentBytes is the most that the whole process held
	// beyond them after any step, where the system tells.
	PlannedBytes  int64 `json:"planned_bytes"`
	ResidentBytes int64 `json:"resident_bytes,omitempty"`
}

// RunPicture loads a tower by itself, and times it on a picture of noise that is as square as its tokens allow.
func RunPicture(ctx context.Context, t *tower.Tower, o PictureOptions) (*PictureReport, error) {
	defer awake.Hold()()
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	r := &PictureReport{
		Threads: cmp.Or(o.Threads, cpu.DefaultThreads()), RandomWeights: o.RandomWeights, Tokens: o.Tokens,
		Madds: t.Work(o.Tokens), WeightBytes: t.WeightBytes(),
		PlannedBytes: t.WorkspaceBytes(o.Tokens) + t.HostBytes(o.Tokens),
	}
	if err := r.sampleAll(ctx, t, o); err != nil {
		return nil, err
	}
	r.Seconds = median(r.Samples)
	var err error
	r.Limits, err = MeasureLimits(r.Threads)
	return r, err
}

func (r *PictureReport) sampleAll(ctx context.Context, t *tower.Tower, o PictureOptions) error {
	d := cpu.New(kernel.Variants()[0], r.Threads, nil)
	defer d.Close()
	r.Device = d.Name()
	e, err := t.NewEncoder(d, o.Tokens)
	if err != nil {
		return err
	}
	defer e.Close()
	if err := e.Load(ctx, func(int64) {}); err != nil {
		return err
	}
	pixels := make([]byte, 3*o.Tokens*t.TokenSide()*t.TokenSide())
	_, _ = rand.NewChaCha8([32]byte{}).Read(pixels) // it never fails
	down := int(math.Sqrt(float64(o.Tokens)))
	for o.Tokens%down != 0 {
		down--
	}
	for began := clock.Now(); len(r.Samples) < o.Samples; {
		job, err := e.Begin(pixels, o.Tokens/down, down)
		if err == nil {
			err = r.sample(ctx, job, o.Log)
		}
		if err != nil || o.Budget > 0 && clock.Since(began) >= o.Budget {
			return err
		}
	}
	return nil
}

func (r *PictureReport) sample(ctx context.Context, job *tower.Job, log *slog.Logger) error {
	var total time.Duration
	for !job.Done() {
		began := clock.Now()
		if err := cmp.Or(ctx.Err(), job.Step()); err != nil {
			return err
		}
		took := clock.Since(began)
		total += took
		r.LongestStep = max(r.LongestStep, took.Seconds())
		r.ResidentBytes = max(r.ResidentBytes, hardware.Resident()-r.WeightBytes)
	}
	r.Samples = append(r.Samples, total.Seconds())
	if total > slowSample {
		log.Info(fmt.Sprintf("picture of %d tokens, sample %d: %.1f s", r.Tokens, len(r.Samples), total.Seconds()))
	}
	return nil
}

// Print writes the report as text.
func (r *PictureReport) Print(out io.Writer) {
	r.RandomWeights.print(out)
	fmt.Fprintln(out, r.Device)
	fmt.Fprintf(out, "\npicture of %d tokens: %.2f s (%.2f to %.2f), in steps of at most %.2f s\n",
		r.Tokens, r.Seconds, slices.Min(r.Samples), slices.Max(r.Samples), r.LongestStep)
	rate := float64(r.Madds) / r.Seconds
	fmt.Fprintf(out, "  %.1f G multiply-adds a second", rate/1e9)
	if limit := r.Limits.FloatMadds; limit > 0 {
		fmt.Fprintf(out, ", %.0f%% of the float limit of %.0f G", 100*rate/limit, limit/1e9)
	}
	fmt.Fprintf(out, "\n  memory beyond the %s of weights: %s planned",
		units.Memory(r.WeightBytes), units.Memory(r.PlannedBytes))
	if r.ResidentBytes > 0 {
		fmt.Fprintf(out, "; the whole process held %s", units.Memory(r.ResidentBytes))
	}
	fmt.Fprintln(out)
}
