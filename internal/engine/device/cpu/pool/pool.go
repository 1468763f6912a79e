// Package pool shares out the pieces of a job among persistent workers.
//
// Workers claim pieces as they finish others, and a job ends when its pieces are done, without waiting for idle
// workers. So a slow or descheduled core holds up only the piece that it has. Waiting is a short spin and then a
// sleep: jobs within a step follow each other in microseconds, and an idle pool takes no CPU time.
package pool

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/sys/clock"
)

const (
	// spin is longer than the gaps between a step's jobs. A longer wait means that another thread has lost its core, so
	// the waiter sleeps to free this one. It never yields, which would give any busy program a whole time slice.
	spin = 150 * time.Microsecond
	// spareProcs let the server and the collector run while every worker is busy.
	spareProcs = 2
)

// Job is work in independent pieces. W is a worker's own scratch space.
type Job[W any] interface {
	Do(worker W, piece int)
}

// Pool runs one job at a time. The goroutine that calls Run is one of its workers.
type Pool[W any] struct {
	first W

	// Set before the job's pieces are offered, and read only by those that hold a piece.
	job    Job[W]
	pieces int

	unclaimed, unfinished counter
	closed                atomic.Bool
	offered, finished     signal
	stopped               sync.WaitGroup
}

// counter has a cache line to itself.
type counter struct {
	_ [64]byte
	atomic.Int64
	_ [56]byte
}

// New starts a pool with a worker for each of the given scratch spaces, but no more than the process has processors
// for: the rest could only take turns, and each would hold up a piece while it waited.
func New[W any](workers []W) *Pool[W] {
	workers = workers[:min(len(workers), max(runtime.NumCPU(), 2))]
	if procs := len(workers) + spareProcs; runtime.GOMAXPROCS(0) < procs {
		runtime.GOMAXPROCS(procs)
	}
	p := &Pool[W]{first: workers[0]}
	p.offered.init(func() bool { return p.unclaimed.Load() > 0 || p.closed.Load() })
	p.finished.init(func() bool { return p.unfinished.Load() == 0 })
	for _, worker := range workers[1:] {
		p.stopped.Go(func() {
			for !p.closed.Load() {
				p.offered.wait()
				p.work(worker)
			}
		})
	}
	return p
}

// Run does a job's pieces, starting them in order, and returns when all are done.
func (p *Pool[W]) Run(job Job[W], pieces int) {
	if pieces == 1 {
		job.Do(p.first, 0)
		return
	}
	p.job = job
	p.pieces = pieces
	p.unfinished.Store(int64(pieces))
	p.unclaimed.Store(int64(pieces))
	p.offered.notify()
	p.work(p.first)
	for p.unfinished.Load() > 0 {
		p.finished.wait()
	}
}

func (p *Pool[W]) work(worker W) {
	for {
		left := int(p.unclaimed.Add(-1))
		if left < 0 {
			return
		}
		p.job.Do(worker, p.pieces-1-left)
		unfinished := p.unfinished.Add(-1)
		if unfinished == 0 {
			p.finished.notify()
		}
	}
}

// StayAwake wakes the workers, and keeps them spinning for a while. It is for a caller whose jobs come further apart
// than a spin lasts, but are too short to wait for a sleeper.
func (p *Pool[W]) StayAwake(duration time.Duration) {
	p.offered.awakeUntil.Store(int64(clock.Now()) + int64(duration))
	p.offered.notify()
}

// Close stops the workers.
func (p *Pool[W]) Close() {
	p.closed.Store(true)
	p.offered.notify()
	p.stopped.Wait()
}

// signal lets goroutines wait for a condition on atomic variables. Notifying costs one load while none sleeps.
type signal struct {
	holds      func() bool
	sleepers   atomic.Int32
	awakeUntil atomic.Int64 // a clock.Time
	mutex      sync.Mutex
	wake       sync.Cond
}

func (s *signal) init(holds func() bool) {
	s.holds = holds
	s.wake.L = &s.mutex
}

func (s *signal) staysAwake() bool { return int64(clock.Now()) < s.awakeUntil.Load() }

// wait may return before the condition holds.
func (s *signal) wait() {
	for start := clock.Now(); clock.Since(start) < spin || s.staysAwake(); {
		for range 256 {
			if s.holds() {
				return
			}
			kernel.Pause()
		}
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.sleepers.Add(1)
	defer s.sleepers.Add(-1)
	// There is no loop: a worker that wakes to find every piece taken should spin for the next job, not sleep again.
	if !s.holds() && !s.staysAwake() {
		s.wake.Wait()
	}
}

func (s *signal) notify() {
	if s.sleepers.Load() > 0 {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		s.wake.Broadcast()
	}
}
