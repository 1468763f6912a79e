package bench

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

// Shares returns how close some work came to the limits, had it taken the given time: as a share of the time that its
// multiply-adds need at the least, and of that which its reads need.
func (l Limits) Shares(w Work, seconds float64) (compute, memory float64) {
	if l.BytesPerSecond == 0 {
		return 0, 0
	}
	return (w.IntMadds/l.IntMadds + w.FloatMadds/l.FloatMadds) / seconds, w.Bytes / l.BytesPerSecond / seconds
}

// Total is the work of all operations.
func (r *Result) Total() (total Work) {
	for _, w := range r.Work {
		total.add(w)
	}
	return total
}

// Print writes the report as text.
func (r *Report) Print(out io.Writer) {
	fmt.Fprintln(out, r.Device)
	onCPU := strings.HasPrefix(r.Device, "cpu")
	if l := r.Limits; onCPU && l.BytesPerSecond > 0 {
		fmt.Fprintf(out, "limits: %.1f GB/s read; %.0f G int8 and %.0f G float multiply-adds a second\n", l.BytesPerSecond/1e9, l.IntMadds/1e9, l.FloatMadds/1e9)
	}
	if r.GPULimits != nil {
		r.GPULimits.print(out)
	}
	for _, result := range r.Results {
		fmt.Fprintf(out, "\n%s: %.1f tokens/s (%.1f to %.1f)", result.Name, result.Speed, slices.Min(result.Samples), slices.Max(result.Samples))
		if result.Text != nil && result.Drafted > 0 {
			fmt.Fprintf(out, ", %d of %d guesses right", result.Accepted, result.Drafted)
		}
		if fmt.Fprintln(out); onCPU {
			r.printOperations(out, &result)
		} else {
			r.printGPU(out, &result)
		}
	}
}

func (r *Report) printOperations(out io.Writer, result *Result) {
	fmt.Fprintf(out, "  %-22s %6s %14s %13s\n", "", "time", "compute limit", "memory limit")
	line := func(name string, w Work, seconds float64) {
		compute, memory := r.Limits.Shares(w, seconds)
		fmt.Fprintf(out, "  %-22s %5.1f%% %13.0f%% %12.0f%%\n", name, 100*seconds/result.Seconds, 100*compute, 100*memory)
	}
	for _, w := range result.Work {
		line(w.Name, w, w.Seconds)
	}
	total := result.Total()
	fmt.Fprintf(out, "  %-22s %5.1f%%\n", "the rest", 100*max(0, 1-total.Seconds/result.Seconds))
	line("all", total, result.Seconds)
}
