package bench

import (
	"fmt"
	"io"
	"time"

	"strata/internal/engine/device/vulkan"
	"strata/internal/text/units"
)

// printCard describes the GPU, what it was given to hold, and its limits.
func (r *Report) printCard(out io.Writer) {
	g, l := r.GPU, r.GPULimits
	fmt.Fprintf(out, "%s, with %s; %v\n", g.Driver, units.Memory(g.VRAM), g.Tuning)
	if g.Kind == vulkan.Software {
		fmt.Fprintln(out, "this is a software driver, whose times say nothing of any real GPU's")
	}
	var total PlanItem
	for _, item := range r.Plan {
		total.VRAM += item.VRAM
		total.RAM += item.RAM
	}
	fmt.Fprintf(out, "the plan has %s of VRAM and %s of RAM, and the CPU has %d threads\n",
		units.Memory(total.VRAM), units.Memory(total.RAM), r.Threads)
	roundTrip := time.Duration(l.RoundTripSeconds * 1e9).Round(time.Microsecond)
	fmt.Fprintf(out, "limits: %.0f GB/s from VRAM; %.1f GB/s over the bus; a round trip takes %v\n",
		l.BytesPerSecond/1e9, l.UploadPerSecond/1e9, roundTrip)
	fmt.Fprintf(out, "limits: %.0f G int8, %.0f G float and %.0f G matrix multiply-adds a second\n",
		l.IntMadds/1e9, l.FloatMadds/1e9, l.MatrixMadds/1e9)
}

func (r *Report) printGPU(out io.Writer, result *Result) {
	p, l := result.Pass, r.GPULimits
	fmt.Fprintf(out,
		"  a step of %d rows: %d dispatches, %d barriers, %d submissions, %d host waits, %d bytes over the bus\n",
		p.Rows, p.Dispatches, p.Barriers, p.Submissions, p.HostWaits, p.BusBytes)
	fmt.Fprintf(out, "  %d command buffers recorded, %d allocations; %d of %d experts in VRAM\n",
		p.Recordings, p.Allocations, p.Hits, p.Hits+p.Misses)
	steps := result.stepsPerSecond()
	fmt.Fprintf(out, "  at their limits, the bus would take %.0f%% of the time and the round trips %.0f%%\n",
		100*steps*float64(p.BusBytes)/l.UploadPerSecond, 100*steps*float64(p.HostWaits)*l.RoundTripSeconds)
	if len(result.Work) == 0 {
		return // the GPU has no clock
	}

	total := result.Total()
	fmt.Fprintf(out, "  %-30s %8s %9s %14s %13s\n", "", "GPU time", "ms", "compute limit", "memory limit")
	line := func(name string, w Work, seconds float64) {
		compute, memory := l.Shares(w, seconds)
		fmt.Fprintf(out, "  %-30s %7.1f%% %9.2f %14s %13s\n",
			name, 100*seconds/total.Seconds, 1e3*seconds, percent(compute), percent(memory))
	}
	for _, w := range result.Work {
		line(w.Name, w, w.Seconds)
	}
	line("all dispatches, one at a time", total, total.Seconds)
	line("a whole run, by the PC's clock", total, result.Seconds/float64(len(result.Samples)))
}

// percent leaves out the share of an operation whose work is not counted.
func percent(share float64) string {
	if !(share > 0) {
		return "-"
	}
	return fmt.Sprintf("%.0f%%", 100*share)
}

// stepsPerSecond counts steps like the result's Pass. A window whose drafts are random gives one token.
func (r *Result) stepsPerSecond() float64 {
	tokens := float64(r.Sequences)
	switch {
	case r.Prompt > 0:
		tokens = float64(r.Pass.Rows)
	case r.Text != nil && r.Accepted != nil:
		all := float64(r.Decode * len(r.Samples))
		tokens = all / max(all-float64(*r.Accepted), 1)
	}
	return r.Speed / tokens
}
