package engine

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/device"
	"strata/internal/engine/model"
)

const (
	// logitBudget bounds a step's logits, in numbers, when a prompt's log-probabilities are wanted.
	logitBudget = 16 << 20
	// rowPatience is how long after its last step began a prompt waits for a whole chunk's rows, before it goes on with
	// those that have come. A fast drive is well within it, and on a slow one the processor has time to spare.
	rowPatience = 100 * time.Millisecond
	// maxTakenBack tokens at a prompt's end are left tentative. The save made there then serves the same prompt again,
	// and a next turn that spells the start of the answer differently.
	maxTakenBack = device.MaxTentative
)

// plan gives every answer its next token and guesses, and shares a chunk among the prompts. The shortest goes first,
// so that a side request doesn't wait for a long prompt. If the batch is empty, it says when that may change by itself.
func (l *loop) plan() (idleFor time.Duration) {
	l.batch, l.parts = l.batch[:0], l.parts[:0]
	l.jobs = append(l.jobs[:0], l.running...)
	slices.SortStableFunc(l.jobs, func(a, b *job) int { return cmp.Compare(a.toRead(), b.toRead()) })
	now, room, answers, idleFor := time.Now(), l.chunk, 0, forever
	for _, j := range l.jobs {
		ready, err := l.readyTokens(j)
		if err != nil {
			l.keep(j)
			l.retire(j, fmt.Errorf("%w: %w", contract.ErrUnavailable, err))
			continue
		}
		if j.answering() {
			if window := 1 + len(j.guesses); ready >= window {
				l.add(j, model.Part{Tokens: j.tokens[len(j.tokens)-1:][:window], Outputs: window, Tentative: window - 1})
				answers++
			}
			continue
		}
		if room <= 0 || ready == 0 || answers > 0 && now.Before(l.answersUntil) {
			continue
		}
		n := l.chunkLength(j, room)
		if wait := j.stepped.Add(rowPatience).Sub(now); ready < n && wait > 0 {
			idleFor = min(idleFor, wait)
			continue
		}
		if n = j.sparingTheEnd(min(n, ready)); n <= ready && l.reserve(j, n) {
			l.add(j, j.promptPart(n))
			room -= n
		}
	}
	return idleFor
}

// toRead is the length of what is left of a prompt, and 0 for an answer.
func (j *job) toRead() int {
	if j.answering() {
		return 0
	}
	return len(j.unread())
}

func (l *loop) add(j *job, part model.Part) {
	if part.Sequence = j.sequence; j.rows != nil {
		part.Rows = j.rows
	}
	l.batch, l.parts = append(l.batch, j), append(l.parts, part)
}

// readyTokens is how many of a job's next tokens have their rows of the table.
func (l *loop) readyTokens(j *job) (int, error) {
	if j.rows == nil {
		return len(j.unread()) + len(j.guesses), nil
	}
	rows, err := j.rows.Ready()
	return rows / l.model.NGrams.Heads(), err
}

func (l *loop) chunkLength(j *job, room int) int {
	left := len(j.unread())
	if len(j.marks) > 0 {
		left = j.marks[0].length - len(j.sequence.Tokens())
	}
	if j.scored < len(j.Prompt) {
		room = min(room, max(1, logitBudget/l.Vocab()))
	}
	return min(left, room)
}

// sparingTheEnd adjusts a chunk's length so that the tokens which are to be tentative stay in one step.
func (j *job) sparingTheEnd(n int) int {
	left := len(j.unread())
	switch {
	case n == left || left-n >= maxTakenBack || len(j.marks) != 1 || j.generated() > 0:
		return n
	case left > maxTakenBack:
		return left - maxTakenBack
	}
	return left
}

func (j *job) promptPart(n int) model.Part {
	part := model.Part{Tokens: j.unread()[:n]}
	if n == len(j.unread()) {
		part.Outputs, part.Tentative = 1, min(n, maxTakenBack)
	}
	if j.scored < len(j.Prompt) {
		part.Outputs = max(part.Outputs, min(n, len(j.sequence.Tokens())+n-j.scored+1))
	}
	return part
}
