package engine

import (
	"slices"
	"time"

	"strata/internal/engine/ple"
	"strata/internal/engine/prefix"
	"strata/internal/sys/progress"
)

// Status is a snapshot of the engine, as plain data.
type Status struct {
	Device string // begins with the back end's name
	Ready  bool   // the weights are loaded
	// PID is the engine's process, and Restarts counts those before it. A supervisor fills them in.
	PID, Restarts int
	Backend       BackendStatus

	LoadedBytes, WeightBytes    int64
	Running, Queued, QueueLimit int // requests
	Requests                    []Progress
	Waits                       []progress.State

	// Totals since the start.
	PromptTokens, CachedTokens, GeneratedTokens int64
	Drafted, Accepted                           int64
	ExpertLookups, ExpertHits                   int64 // a hit is an expert found in VRAM
	Parked                                      int64 // times that a request gave up its memory for a while

	Table ple.Stats // zero for a model without one
	Cache prefix.Stats
}

// Stage is what a request is at.
type Stage string

// The stages of a request.
const (
	Queued    Stage = "queued"
	Reading   Stage = "reading the prompt"
	Answering Stage = "answering"
)

// Progress is how far a request has got.
type Progress struct {
	ID    uint64
	Stage Stage
	// Done of the prompt's Tokens are cached or computed, and Generated ones have followed.
	Done, Tokens, Generated int
	// Cached is Result.CachedTokens, once the request has begun.
	Cached int
	// RowsDone of the n-gram table's Rows that it has asked for have arrived.
	RowsDone, Rows int64
	// Left is an estimate for the rest of the prompt, or 0.
	Left time.Duration
}

// Status returns a snapshot.
func (e *Engine) Status() Status {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	status := e.status
	status.Running, status.Queued, status.Waits = len(e.running), len(e.queue), e.options.Board.Active()
	for _, j := range slices.Concat(e.running, e.queue) {
		status.Requests = append(status.Requests, j.report())
	}
	if e.table != nil {
		status.Table = e.table.Stats()
	}
	return status
}

func (e *Engine) update(change func(*Status)) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	change(&e.status)
}

func (j *job) report() Progress {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	p := j.progress
	p.Cached = j.result.CachedTokens
	if j.rows != nil {
		p.RowsDone, p.Rows = j.rows.Progress()
	}
	if p.Stage != Reading {
		return p
	}
	// Whichever of the two is further behind decides. Computing is judged as of its last finished chunk.
	left := func(elapsed time.Duration, done, all int64) time.Duration {
		if done <= 0 {
			return 0
		}
		return time.Duration(float64(elapsed) * float64(all-done) / float64(done))
	}
	computing := left(j.advanced.Sub(j.admitted), int64(p.Done-j.resumedAt), int64(p.Tokens-j.resumedAt))
	computing = max(computing-time.Since(j.advanced), computing/4) // a late chunk doesn't mean that nothing is left
	p.Left = max(computing, left(time.Since(j.admitted), p.RowsDone, p.Rows), 0)
	return p
}
