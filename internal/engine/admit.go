package engine

import (
	"slices"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/device"
	"strata/internal/engine/prefix"
)

// admit starts queued requests in order. One that waits for its saved prefix lets others by; one that waits for memory
// does not, or it might never start.
func (l *loop) admit() {
	if len(l.running) == 0 {
		l.memory = l.budget
	}
	l.update(func(*contract.Status) { l.jobs = append(l.jobs[:0], l.queue...) })
	for _, j := range l.jobs {
		if len(l.running) == l.settings.Parallel {
			return
		}
		if len(l.running) > 0 && l.runningBytes()+l.model.SequenceBytes(len(j.tokens)+device.PagePositions) > l.memory {
			return
		}
		// A token is computed if the logits after it are wanted.
		known := j.tokens[:len(j.tokens)-1]
		if j.scored < len(j.Prompt) {
			known = j.tokens[:j.scored-1]
		}
		if match := l.cache.Find(known); !l.follows(known, match.Length) && l.cache.Ready(match) {
			l.start(j, match, known)
		}
	}
}

func (l *loop) start(j *job, match prefix.Match, known []int32) {
	sequence, turn, err := l.cache.Resume(match, known)
	if err != nil && l.cache.Shed(match) {
		l.wake()
		return
	}
	if err != nil && len(l.running) > 0 {
		l.memory = l.runningBytes()
		return
	}
	j.sequence, j.turn, j.guessed = sequence, turn, false
	l.update(func(*contract.Status) { l.queue, l.running = without(l.queue, j), append(l.running, j) })
	if err != nil {
		l.retire(j, err)
		return
	}
	cached := min(match.Length, len(j.Prompt))
	j.marks, j.stepped = l.chooseMarks(j, match), time.Now()
	j.publish(func() {
		j.progress.Stage, j.progress.Done = contract.Prefill, cached
		j.admitted, j.advanced, j.resumedAt = j.stepped, j.stepped, cached
		if !j.started {
			j.result.CachedTokens = cached
		}
		if l.table != nil {
			j.rows = l.table.NewStream(l.wake)
		}
	})
	l.askForRows(j, j.tokens, match.Length)
	if !j.started {
		j.started = true
		l.update(func(s *contract.Status) {
			s.PromptTokens += int64(len(j.Prompt))
			s.CachedTokens += int64(cached)
		})
	}
}

// askForRows starts reading the table's rows for the positions of tokens from first on.
func (l *loop) askForRows(j *job, tokens []int32, first int) {
	if j.rows != nil && first < len(tokens) {
		l.rowList = l.model.NGrams.AppendRows(l.rowList[:0], tokens, first)
		j.rows.Request(l.rowList)
	}
}

// follows reports whether a running request is about to compute much of tokens, in which case it will save that part.
func (l *loop) follows(tokens []int32, cached int) bool {
	for _, leader := range l.running {
		shared := prefix.CommonLength(leader.Prompt, tokens)
		if shared-max(cached, len(leader.sequence.Tokens())) > 0 && shared-cached >= leastSaving {
			// The end of the leader's prompt is saved anyway.
			if shared < len(leader.Prompt)-1 {
				leader.marks = addMark(leader.marks, mark{shared, prefix.Opening})
			}
			return true
		}
	}
	return false
}

func (l *loop) runningBytes() (total int64) {
	for _, j := range l.running {
		total += l.model.SequenceBytes(len(j.tokens))
	}
	return total
}

// parkOverBudget always leaves the oldest request running, so that every request ends in time.
func (l *loop) parkOverBudget() {
	for len(l.running) > 1 && l.runningBytes() > l.memory {
		l.park(l.running[len(l.running)-1])
	}
}

// park sends a job back to the head of the queue. Its state goes to the cache, and from there to the disk if need be.
func (l *loop) park(j *job) {
	l.keep(j)
	l.release(j)
	j.publish(func() { j.progress.Stage = contract.Queued })
	l.update(func(s *contract.Status) {
		if l.running = without(l.running, j); !j.abandoned.Load() {
			l.queue = slices.Insert(l.queue, 0, j)
		}
		s.Parked++
	})
}

// reserve makes room in a job's sequence for n more tokens. If the system has none, the job is parked, or as the only
// one fails.
func (l *loop) reserve(j *job, n int) bool {
	err := j.sequence.Reserve(n)
	for err != nil && l.cache.Shed(prefix.Match{}) {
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
	read := j.sequence.Tokens()
	if l.cache.Find(read).Length < len(read) {
		l.save(j, prefix.End)
	}
}

func (l *loop) release(j *job) {
	if j.sequence != nil {
		j.sequence.Free()
	}
	j.sequence, j.guesses = nil, nil
	if rows := j.rows; rows != nil {
		j.publish(func() { j.rows = nil })
		rows.Close()
	}
}

// retire ends a running job.
func (l *loop) retire(j *job, err error) {
	l.release(j)
	l.update(func(*contract.Status) { l.running = without(l.running, j) })
	j.finish(err)
	l.wake()
}

// save keeps a job's present state, if there is memory for it.
func (l *loop) save(j *job, kind prefix.Kind) {
	if checkpoint, err := j.sequence.Checkpoint(); err == nil {
		l.cache.Save(checkpoint, kind, j.turn)
	}
}
