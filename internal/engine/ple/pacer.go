package ple

import "time"

const (
	// maxDepth bounds a prompt's reads in flight, and separately the urgent ones. Each takes a thread.
	maxDepth = 128
	// fullDepth fills a SATA drive's queue, so that a disk can choose the shortest path.
	fullDepth = 32
	// sharedDepth is the least that prompts keep while others decode.
	sharedDepth = 4
	// backlog is the work queued beyond what keeps the drive busy. It covers the time that a finished read may wait for
	// a core, and it is how long a decode step waits behind a prompt.
	backlog = 25 * time.Millisecond
	// headroom lets the depth grow on a drive that could serve more at once.
	headroom = 1.5
	// decodeMemory is how long after an urgent read more are expected.
	decodeMemory = 2 * time.Second
)

// pacer decides how many reads prompts keep in flight. A read that the drive already has can't be overtaken, so for a
// decode step to jump the queue, the queue must be kept here and not there.
type pacer struct {
	// latency is the time from when an idle drive is given reads until the first of them ends.
	latency time.Duration
	// busySince is when the idle drive was given reads, or zero once one of them has ended.
	busySince time.Time
	// urgentAt is when an urgent read last began.
	urgentAt time.Time
}

// observe notes the end of a read. A fall in latency counts for more than a rise, which may be only a wait for a core.
func (p *pacer) observe(succeeded bool) {
	if p.busySince.IsZero() {
		return
	}
	latency := time.Since(p.busySince)
	p.busySince = time.Time{}
	switch {
	case !succeeded:
	case p.latency == 0:
		p.latency = latency
	case latency < p.latency:
		p.latency -= (p.latency - latency) / 2
	default:
		p.latency += (min(latency, 2*p.latency) - p.latency) / 8
	}
}

// depth is by Little's law: a drive that gives this rate is serving rate × latency reads at any moment.
func (p *pacer) depth(readsPerSecond float64) int {
	least := fullDepth
	if time.Since(p.urgentAt) < decodeMemory {
		least = sharedDepth
	}
	depth := readsPerSecond * (headroom*p.latency.Seconds() + backlog.Seconds())
	return int(min(max(depth, float64(least)), maxDepth))
}
