package engine

import (
	"cmp"
	"slices"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/device"
	"strata/internal/engine/model"
	"strata/internal/sys/clock"
)

const (
	// shortPrompt tokens share a step with the answers, since they take about as long as a few decode steps.
	shortPrompt = 64
	// logitBudget bounds a step's logits, in numbers, when a prompt's log-probabilities are wanted.
	logitBudget = 16 << 20
	// mostScored tokens of such a prompt make a chunk. Its last step has both a mixture and the head for all of them,
	// and should hold up other answers no longer than a step of a plain prompt.
	mostScored = contract.SliceRows / 2
	// maxTakenBack tokens at a prompt's end are left tentative. The save made there then serves the same prompt again,
	// and a next turn that spells the start of the answer differently.
	maxTakenBack = device.MaxTentative
	// mostAwaited tokens' rows fit in the table's look-ahead, so they can all arrive before any is taken.
	mostAwaited = 16384
	// A step waits for an answer's rows of the table, for the last step's time divided by gatherDivisor. They arrive a
	// moment apart, and answers that missed each other once would take turns from then on.
	gatherDivisor = 8
)

// rowPatience is how long a prompt waits for a whole chunk's rows of the table, before it goes on with those that have
// come. Each chunk moves all absent experts, so the more that costs, the longer it waits.
func (l *loop) rowPatience() time.Duration {
	switch p := l.backend.Plan; {
	case p.ExpertsInFile > 0:
		return contract.Forever
	case p.StreamRows > 0:
		return 2 * time.Second
	}
	return 100 * time.Millisecond
}

// schedule fills the next batch with every answer's verify window and with short prompts, and may begin a long prefill.
// The shortest prompt goes first, so that a side request doesn't wait for a long one. It returns when a prompt that is
// waiting for rows should be looked at again.
func (l *loop) schedule() (idleFor time.Duration) {
	l.next.reset()
	l.pictures.wanted = nil
	l.jobs = append(l.jobs[:0], l.running...)
	slices.SortStableFunc(l.jobs, func(a, b *job) int { return cmp.Compare(a.prefillLeft(), b.prefillLeft()) })
	idleFor = contract.Forever
	room := min(shortPrompt, l.backend.Plan.Chunk)
	var long batch
	for _, j := range l.jobs {
		if j.prefill != nil {
			continue
		}
		ready, err := l.readyTokens(j)
		if err != nil {
			l.keep(j)
			l.retire(j, unavailable(err))
			continue
		}
		if j.decoding() {
			if rows := len(j.window); ready >= rows {
				l.next.add(j, model.Part{Tokens: j.window, Outputs: rows, Tentative: rows - 1})
			} else {
				l.next.gatherFor = max(l.next.gatherFor, j.windowDue.Sub(clock.Now()))
			}
			continue
		}
		if l.awaitsPicture(j) {
			continue
		}

		n, wait := l.chunkLength(j, ready)
		idleFor = min(idleFor, wait)
		switch {
		case n == 0:
		case n > shortPrompt:
			if l.joinsPrefill(&long, n) && l.reserve(j, n) {
				long.add(j, j.prefillPart(n))
			}
		case room > 0 && (l.decodeCredit <= 0 || len(l.next.jobs) == l.next.prompts):
			n = j.sparingTheEnd(min(n, room))
			if n <= ready && l.reserve(j, n) {
				l.next.add(j, j.prefillPart(n))
				room -= n
			}
		}
	}
	if len(long.jobs) > 0 {
		l.beginPrefill(long)
	}
	return idleFor
}

// readyTokens is how many of a job's next tokens have their rows of the table.
func (l *loop) readyTokens(j *job) (int, error) {
	if j.rows == nil {
		return max(len(j.uncomputed()), len(j.window)), nil
	}
	rows, err := j.rows.Ready()
	return rows / l.model.NGrams.Heads(), err
}

// chunkLength is how many of a job's tokens to prefill now. If it waits for rows, that is 0, and it says for how long.
func (l *loop) chunkLength(j *job, ready int) (n int, wait time.Duration) {
	n = min(len(j.uncomputed()), l.chunkLimit(j))
	if j.scored < len(j.Prompt) {
		n = min(n, mostScored, max(1, logitBudget/l.Vocab()))
	}
	if ready == 0 {
		return 0, contract.Forever
	}
	wait = l.rowPatience() - time.Since(j.stepped)
	if ready < min(n, mostAwaited) && wait > 0 {
		return 0, wait
	}
	n = j.sparingTheEnd(min(n, ready))
	if n > ready {
		n = 0
	}
	return n, contract.Forever
}

// sparingTheEnd adjusts a chunk's length so that the tokens which are to be tentative stay in one pass.
func (j *job) sparingTheEnd(n int) int {
	left := len(j.uncomputed())
	switch {
	case n == left || left-n >= maxTakenBack || len(j.marks) == 0 || j.generated() > 0:
		return n
	case left > maxTakenBack:
		return left - maxTakenBack
	}
	return left
}

// prefillPart is a job's next n tokens, with a checkpoint at each mark among them.
func (j *job) prefillPart(n int) model.Part {
	part := model.Part{Tokens: j.uncomputed()[:n], Embeddings: j.album.embeddings}
	end := len(j.sequence.Tokens()) + n
	afterMarks := n
	for _, m := range j.marks {
		if m.length < end {
			part.Checkpoints = append(part.Checkpoints, m.length)
			afterMarks = end - m.length
		}
	}
	if n == len(j.uncomputed()) {
		part.Outputs = 1
		part.Tentative = min(afterMarks, maxTakenBack)
	}
	if j.scored < len(j.Prompt) {
		part.Outputs = max(part.Outputs, min(n, end-j.scored+1))
	}
	return part
}
