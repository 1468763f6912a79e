package bench

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"strata/internal/text/units"
)

// print says nothing of a real model, for which s is nil.
func (s *Synthetic) print(out io.Writer) {
	if s != nil {
		fmt.Fprintf(out, "%s, %d layers, with random weights: its shapes and types, but no real model\n",
			s.Release, s.Layers)
	}
}

// Print writes the report as text.
func (r *Report) Print(out io.Writer) {
	r.RandomWeights.print(out)
	fmt.Fprintln(out, r.Device)
	onCPU := strings.HasPrefix(r.Device, "cpu")
	if l := r.Limits; onCPU && l.BytesPerSecond > 0 {
		fmt.Fprintf(out, "limits: %.1f GB/s read; %.0f G int8 and %.0f G float multiply-adds a second\n",
			l.BytesPerSecond/1e9, l.IntMadds/1e9, l.FloatMadds/1e9)
	}
	if !onCPU {
		r.printCard(out)
	}
	for _, result := range r.Results {
		printSpeed(out, &result)
		r.printReads(out, &result)
		if onCPU {
			r.printOperations(out, &result)
		} else {
			r.printGPU(out, &result)
		}
	}
}

func printSpeed(out io.Writer, result *Result) {
	fmt.Fprintf(out, "\n%s: %.1f tokens/s (%.1f to %.1f)",
		result.Name, result.Speed, slices.Min(result.Samples), slices.Max(result.Samples))
	if result.Text != nil && result.Drafted > 0 && result.Accepted != nil {
		fmt.Fprintf(out, ", %d of %d guesses right", *result.Accepted, result.Drafted)
	}
	if result.Estimate > 0 {
		fmt.Fprintf(out, "; estimated %.1f (%+.0f%%)", result.Estimate, 100*(result.Estimate/result.Speed-1))
	}
	fmt.Fprintln(out)
}

func (r *Report) printReads(out io.Writer, result *Result) {
	if result.WeightBytes == 0 {
		return
	}
	fmt.Fprintf(out, "  each run read %s of experts from the model's files",
		units.File(result.WeightBytes/int64(len(result.Samples))))
	if r.RandomWeights != nil {
		fmt.Fprint(out, "; these are computed, so a drive's time is not included")
	}
	fmt.Fprintln(out)
}

func (r *Report) printOperations(out io.Writer, result *Result) {
	fmt.Fprintf(out, "  %-22s %6s %14s %13s\n", "", "time", "compute limit", "memory limit")
	line := func(name string, w Work, seconds float64) {
		compute, memory := r.Limits.Shares(w, seconds)
		fmt.Fprintf(out, "  %-22s %5.1f%% %13.0f%% %12.0f%%\n",
			name, 100*seconds/result.Seconds, 100*compute, 100*memory)
	}
	for _, w := range result.Work {
		line(w.Name, w, w.Seconds)
	}
	total := result.Total()
	fmt.Fprintf(out, "  %-22s %5.1f%%\n", "the rest", 100*max(0, 1-total.Seconds/result.Seconds))
	line("all", total, result.Seconds)
}
