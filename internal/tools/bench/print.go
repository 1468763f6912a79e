package bench

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"strata/internal/text/units"
)

// Print writes the report as text.
func (r *Report) Print(out io.Writer) {
	if s := r.RandomWeights; s != nil {
		fmt.Fprintf(out, "%s, %d layers, with random weights: its shapes and types, but no real model\n",
			s.Release, s.Layers)
	}
	fmt.Fprintln(out, r.Device)
	onCPU := strings.HasPrefix(r.Device, "cpu")
	if l := r.Limits; onCPU && l.BytesPerSecond > 0 {
		fmt.Fprintf(out, "limits: %.1f GB/s read; %.0f G int8 and %.0f G float multiply-adds a second\n",
			l.BytesPerSecond/1e9, l.IntMadds/1e9, l.FloatMadds/1e9)
	}
	if l := r.GPULimits; l != nil {
		roundTrip := time.Duration(l.RoundTripSeconds * 1e9).Round(time.Microsecond)
		fmt.Fprintf(out, "limits: %.0f GB/s from VRAM; %.1f GB/s over the bus; a round trip takes %v\n",
			l.BytesPerSecond/1e9, l.UploadPerSecond/1e9, roundTrip)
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

func (r *Report) printGPU(out io.Writer, result *Result) {
	p := result.Pass
	fmt.Fprintf(out,
		"  a step of %d rows: %d dispatches, %d barriers, %d submissions, %d host waits, %d bytes over the bus\n",
		p.Rows, p.Dispatches, p.Barriers, p.Submissions, p.HostWaits, p.BusBytes)
	fmt.Fprintf(out, "  %d command buffers recorded, %d allocations; %d of %d experts in VRAM\n",
		p.Recordings, p.Allocations, p.Hits, p.Hits+p.Misses)
	if r.GPULimits == nil {
		return
	}
	fmt.Fprintf(out, "  %-22s %8s %8s %13s\n", "", "GPU time", "ms", "memory limit")
	total := result.Total()
	for _, w := range result.Work {
		memory := w.Bytes / r.GPULimits.BytesPerSecond / w.Seconds
		fmt.Fprintf(out, "  %-22s %7.1f%% %8.2f %12.0f%%\n",
			w.Name, 100*w.Seconds/total.Seconds, 1e3*w.Seconds, 100*memory)
	}
}
