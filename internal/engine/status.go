package engine

import (
	"slices"
	"time"

	"strata/internal/contract"
)

// Status returns a snapshot.
func (e *Engine) Status() contract.Status {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	status := e.status
	status.Running, status.Queued = len(e.running), len(e.queue)
	status.Waits = e.board.Active()
	for _, j := range slices.Concat(e.running, e.queue) {
		status.Requests = append(status.Requests, j.report())
	}
	if e.table != nil {
		status.Table = e.table.Stats()
	}
	return status
}

func (e *Engine) update(change func(*contract.Status)) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	change(&e.status)
}

func (j *job) report() contract.Progress {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	p := j.progress
	p.Cached = j.result.CachedTokens
	if j.rows != nil {
		p.RowsDone, p.Rows = j.rows.Progress()
	}
	if p.Stage != contract.Prefill {
		return p
	}
	// Whichever of the two is further behind decides. Computing is judged as of its last step.
	left := func(elapsed time.Duration, done, all int64) time.Duration {
		if done <= 0 {
			return 0
		}
		return time.Duration(float64(elapsed) * float64(all-done) / float64(done))
	}
	computing := left(j.advanced.Sub(j.pacedSince), int64(p.Done-j.pacedFrom), int64(p.Tokens-j.pacedFrom))
	computing = max(computing-time.Since(j.advanced), computing/4) // a late step doesn't mean that nothing is left
	p.Left = max(computing, left(time.Since(j.admitted), p.RowsDone, p.Rows), 0)
	return p
}
