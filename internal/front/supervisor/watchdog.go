package supervisor

import (
	"fmt"
	"time"

	"strata/internal/contract"
	"strata/internal/sys/progress"
	"strata/internal/text/units"
)

const (
	// ticksInPeriod is how finely the period is counted, and how many heartbeats it holds.
	ticksInPeriod    = 8
	minTick, maxTick = 5 * time.Millisecond, time.Second
	// startLimit is the least time that a new process gets to send its first event.
	startLimit = 10 * time.Second
)

// watchdog judges one engine. Its clock counts ticks, not real time, so that a sleep of the system or a stop of the
// front counts as one tick however long it lasts, and is not taken for the engine's silence.
type watchdog struct {
	period, tick time.Duration
	now, heardAt time.Duration
	heard        bool
	// since is when each compute wait was first seen with the beats that it has now.
	since map[waitPosition]time.Duration
}

type waitPosition struct {
	stage string
	beats int64
}

func newWatchdog(period time.Duration) watchdog {
	if period == 0 {
		return watchdog{tick: maxTick}
	}
	return watchdog{period: period, tick: min(max(period/ticksInPeriod, minTick), maxTick)}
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
	w.heard = true
	w.heardAt = w.now
	if status == nil || w.period == 0 {
		return nil
	}
	before := w.since
	w.since = map[waitPosition]time.Duration{}
	for _, wait := range status.Waits {
		if wait.Kind != progress.Compute {
			continue
		}
		key := waitPosition{wait.Stage, wait.Beats}
		since, seen := before[key]
		if !seen {
			since = w.now
		}
		w.since[key] = since
		if w.now-since > w.period {
			return fmt.Errorf("the engine has got no further for %v with %s", w.period, describe(wait))
		}
	}
	return nil
}

func describe(wait progress.State) string {
	return fmt.Sprintf("%s: %s of %s %s", wait.Stage, units.Count(wait.Done), units.Count(wait.Total), wait.Unit)
}
