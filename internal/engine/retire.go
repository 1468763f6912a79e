package engine

import (
	"slices"

	"strata/internal/contract"
	"strata/internal/engine/model"
	"strata/internal/engine/prefix"
)

func (l *loop) runningBytes() (total int64) {
	for _, j := range l.running {
		total += l.model.SequenceBytes(len(j.tokens))
	}
	return total
}

// parkOverBudget always leaves the oldest request running, so that every request ends in time. A request in the middle
// of a prefill has no state that could be saved.
func (l *loop) parkOverBudget() {
	for i := len(l.running) - 1; i > 0 && l.runningBytes() > l.memory; i-- {
		if j := l.running[i]; j.prefill == nil {
			l.park(j)
		}
	}
}

// park sends a job back to the head of the queue. Its state goes to the cache, and from there to the disk if need be.
func (l *loop) park(j *job) {
	l.keep(j)
	l.release(j)
	j.publish(func() {
		j.progress.Stage = contract.Queued
		j.progress.Picture = 0
	})
	l.update(func(s *contract.Status) {
		l.running = without(l.running, j)
		if !j.abandoned.Load() {
			l.queue = slices.Insert(l.queue, 0, j)
		}
		s.Parked++
	})
}

// reserve makes room in a job's sequence for n more tokens. If the system has none, the job is parked, or as the only
// one fails.
func (l *loop) reserve(j *job, n int) bool {
	err := j.sequence.Reserve(n)
	for err != nil && l.shed(prefix.Match{}) {
		err = j.sequence.Reserve(n)
	}
	switch {
	case err == nil:
		return true
	case len(l.running) > 1:
		l.memory = l.runningBytes() - 1
		l.park(j)
	default:
		l.retire(j, err)
	}
	return false
}

// keep saves a job's sequence, unless the cache has as good as that.
func (l *loop) keep(j *job) {
	computed := j.computedKeys()
	if l.cache.Find(computed).Length < len(computed) {
		l.save(j, prefix.End)
	}
}

// save keeps a job's present state, if there is memory for it.
func (l *loop) save(j *job, kind prefix.Kind) {
	if checkpoint, err := j.sequence.Checkpoint(); err == nil {
		l.saveCheckpoint(j, checkpoint, kind)
	}
}

func (l *loop) saveCheckpoint(j *job, checkpoint model.Checkpoint, kind prefix.Kind) {
	j.saved = len(checkpoint.Tokens)
	checkpoint.Tokens = j.keys(j.saved)
	l.cache.Save(checkpoint, kind, j.turn)
}

func (l *loop) release(j *job) {
	if j.sequence != nil {
		j.sequence.Free()
	}
	j.sequence = nil
	j.window = j.window[:0]
	clear(j.album.embeddings)
	if rows := j.rows; rows != nil {
		j.publish(func() { j.rows = nil })
		rows.Close()
	}
}

// retire ends a running job.
func (l *loop) retire(j *job, err error) {
	l.release(j)
	j.Pictures = nil // their files are large, and the loop's scratch space may still point to the job
	l.update(func(*contract.Status) { l.running = without(l.running, j) })
	j.tokensOut.Close(err)
	l.awake.Notify()
}

// retireAbandoned ends the jobs whose clients have hung up, and keeps their work.
func (l *loop) retireAbandoned() {
	for _, j := range slices.Backward(l.running) {
		switch {
		case !j.abandoned.Load():
		case j.prefill != nil:
			l.detach(j, nil)
		default:
			l.keep(j)
			l.retire(j, nil)
		}
	}
}
