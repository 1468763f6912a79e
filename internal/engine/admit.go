package engine

import (
	"slices"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/device"
	"strata/internal/engine/model"
	"strata/internal/engine/prefix"
)

// admit starts queued requests in order. One that waits for its saved prefix lets others by; one that waits for memory
// does not, or it might never start.
func (l *loop) admit() {
	if len(l.running) == 0 {
		l.memory = l.budget
	}
	for _, p := range l.prefills {
		p.awaited = false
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
		known := j.keys(len(j.tokens) - 1)
		if j.scored < len(j.Prompt) {
			known = known[:j.scored-1]
		}
		match := l.cache.Find(known)
		if !l.follows(known, match.Length) && l.cache.Ready(match) {
			l.start(j, match, known)
		}
	}
}

func (l *loop) start(j *job, match prefix.Match, known []int32) {
	sequence, turn, err := l.cache.Resume(match, known, j.tokens[:len(known)])
	if err != nil && l.shed(match) {
		l.awake.Notify()
		return
	}
	if err != nil && len(l.running) > 0 {
		l.memory = l.runningBytes()
		return
	}
	j.sequence, j.turn = sequence, turn
	l.update(func(*contract.Status) {
		l.queue = without(l.queue, j)
		l.running = append(l.running, j)
	})
	if err != nil {
		l.retire(j, err)
		return
	}
	sequence.SetPictures(j.album.grids)
	l.takeEmbeddings(j, len(j.Prompt)) // before encoding its other pictures evicts them
	j.marks = l.chooseMarks(j, match)
	j.saved = match.Length
	j.stepped = time.Now()

	cached := min(match.Length, len(j.Prompt))
	j.publish(func() {
		j.progress.Stage = contract.Prefill
		j.progress.Done = cached
		j.admitted = j.stepped
		j.setPace(cached)
		if !j.started {
			j.result.CachedTokens = cached
		}
		if l.table != nil {
			j.rows = l.table.NewStream(l.awake.Notify)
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

// follows reports whether another request is about to compute and save so much of tokens that it is worth waiting for.
func (l *loop) follows(tokens []int32, cached int) bool {
	for _, leader := range l.running {
		shared, begun := prefix.CommonLength(leader.keys(len(leader.Prompt)), tokens), len(leader.sequence.Tokens())
		// The save comes at the end of the chunk that it lies in.
		wait := max(shared-begun, min(len(leader.uncomputed()), l.backend.Plan.Chunk))
		if shared > begun && worthWaiting(shared-cached, wait) && !l.delayedByOwnPicture(leader, shared) {
			// The end of the leader's prompt is saved anyway.
			if shared < len(leader.Prompt)-1 {
				leader.marks = addMark(leader.marks, mark{shared, prefix.Opening})
			}
			return true
		}
	}
	for _, p := range l.prefills {
		for i, leader := range p.jobs {
			if p.pass.Err(i) == nil && worthWaiting(leader.savedByPrefill(&p.parts[i], tokens)-cached, p.tokensLeft()) {
				p.awaited = true
				return true
			}
		}
	}
	return false
}

// worthWaiting weighs the tokens that a save would spare against those that must be computed until it is made.
func worthWaiting(spared, wait int) bool {
	return spared >= leastSaving && spared*overtakingRatio >= wait
}

// savedByPrefill is how many of tokens the job's saves will cover when its part has gone through the model.
func (j *job) savedByPrefill(part *model.Part, tokens []int32) (covered int) {
	computed := j.computedKeys()
	shared := prefix.CommonLength(computed, tokens)
	for _, length := range part.Checkpoints {
		if length <= shared {
			covered = length
		}
	}
	savesEnd := j.detached || slices.ContainsFunc(j.marks, func(m mark) bool { return m.length == len(computed) })
	if savesEnd && shared >= j.sequence.Earliest() {
		return shared
	}
	return covered
}
