package supervisor

import (
	"fmt"
	"time"

	"strata/internal/contract"
	"strata/internal/sys/progress"
)

const (
	// ticksInPeriod is how finely the period is counted, and how many heartbeats it holds.
	ticksInPeriod       = 8
	leastTick, mostTick = 5 * time.Millisecond, time.Second
	// startLimit is the least time that a new process gets for its first word.
	startLimit = 10 * time.Second
)

// watchdog judges one engine. Its clock is a count of ticks: however long the system sleeps, or the front is stopped,
// that passes for one.
type watchdog struct {
	period, tick time.Duration
	now, heardAt time.Duration
	heard        bool
	// since is when each compute wait was first seen with the beats that it has now.
	since map[standing]time.Duration
}

type standing struct {
	stage string
	beats int64
}

func newWatchdog(period time.Duration) watchdog {
	if period == 0 {
		return watchdog{tick: mostTick}
	}
	return watchdog{period: period, tick: min(max(period/ticksInPeriod, leastTick), mostTick)}
}

func (w *watchdog) silence() time.Duration { return w.now - w.heardAt }

// advance counts a tick, and fails if the engine has been silent for too long.
func (w *watchdog) advance() error {
	w.now += w.tick
	if w.period > 0 && w.silence() > w.period && (w.heard || w.now > startLimit) {
		return fmt.Errorf("the engine has not answered for %v", w.period)
	}
	return nil
}

// hear notes a sign of life, and fails if its status, which may be nil, shows compute that stands still.
func (w *watchdog) hear(status *contract.Status) error {
	if w.heard, w.heardAt = true, w.now; status == nil || w.period == 0 {
		return nil
	}
	before := w.since
	w.since = map[standing]time.Duration{}
	for _, wait := range status.Waits {
		if wait.Kind != progress.Compute {
			continue
		}
		key := standing{wait.Stage, wait.Beats}
		since, seen := before[key]
		if !seen {
			since = w.now
		}
		if w.since[key] = since; w.now-since > w.period {
			return fmt.Errorf("the engine has got no further for %v with %s", w.period, describe(wait))
		}
	}
	return nil
}

func describe(wait progress.State) string {
	return fmt.Sprintf("%s: %s of %s %s", wait.Stage, grouped(wait.Done), grouped(wait.Total), wait.Unit)
}
