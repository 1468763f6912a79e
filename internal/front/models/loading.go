package models

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"strata/internal/contract"
	"strata/internal/sys/awake"
	"strata/internal/sys/progress"
)

const (
	// loadPoll is how soon a loaded model is noticed.
	loadPoll = 5 * time.Millisecond
	// loadReportPeriod is the time between progress lines. A load that takes less gets none.
	loadReportPeriod = 3 * time.Second
)

func awaitWeights(ctx context.Context, name string, e contract.Engine) error {
	defer awake.Hold()()
	started, reported := time.Now(), time.Now()
	for {
		status := e.Status()
		if status.Ready {
			return nil
		}
		// A GPU's first checks have lines of their own, and would spoil the estimate of the time that is left.
		computing := func(w progress.State) bool { return w.Kind == progress.Compute }
		if status.LoadedBytes == 0 && slices.ContainsFunc(status.Waits, computing) {
			started = time.Now()
			reported = started
		}
		if time.Since(reported) >= loadReportPeriod {
			reported = time.Now()
			slog.Info(loadProgress(name, status, time.Since(started)))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(loadPoll):
		}
	}
}

func loadProgress(name string, s contract.Status, elapsed time.Duration) string {
	done, all := float64(s.LoadedBytes), float64(s.WeightBytes)
	line := fmt.Sprintf("loading %s: %.2f of %.2f GB", name, done/1e9, all/1e9)
	if done == 0 {
		return line
	}
	left := time.Duration(float64(elapsed) * (all - done) / done)
	return fmt.Sprintf("%s at %.0f MB/s, about %v left", line, done/1e6/elapsed.Seconds(), left.Round(time.Second))
}
