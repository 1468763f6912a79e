package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"strata/internal/model"
	"strata/internal/sample"
)

// logitBudget bounds a step's logits, in numbers, when a prompt's log-probabilities are wanted.
const logitBudget = 16 << 20

// loop is the state of the goroutine that steps.
type loop struct {
	*Engine
	runner  *model.Runner
	running []*job
	idle    idleSequences

	// The step's plan: a part for each job in the batch.
	batch []*job
	parts []model.Part
}

func (l *loop) run(ctx context.Context) {
	for ctx.Err() == nil {
		if l.admit(); len(l.running) > 0 {
			l.step(ctx)
			continue
		}
		select {
		case <-ctx.Done():
		case <-l.arrived:
		}
	}
	for len(l.running) > 0 {
		l.retire(l.running[0], ErrStopped)
	}
	l.idle.keepOnly(0)
}

func (l *loop) admit() {
	for _, j := range slices.Backward(l.running) {
		if j.abandoned.Load() {
			l.retire(j, nil)
		}
	}
	for len(l.running) < l.options.Parallel {
		j := l.dequeue()
		if j == nil {
			return
		}
		l.running = append(l.running, j)
		// The last token is always computed, for its logits.
		known := j.Prompt[:len(j.Prompt)-1]
		if j.PromptLogprobs {
			known = nil
		}
		var err error
		if j.sequence, err = l.idle.take(known, l.options.Parallel-len(l.running)); err != nil {
			l.retire(j, err)
			continue
		}
		cached := len(j.sequence.Tokens())
		j.mutex.Lock()
		j.result.CachedTokens = cached
		j.mutex.Unlock()
		l.update(func(s *Status) {
			s.PromptTokens += int64(len(j.Prompt))
			s.CachedTokens += int64(cached)
		})
	}
}

// retire ends a running job. Unless it failed, its sequence is kept for a request that goes on from it.
func (l *loop) retire(j *job, err error) {
	i := slices.Index(l.running, j)
	l.running = slices.Delete(l.running, i, i+1)
	if err == nil {
		l.idle.put(j.sequence)
	} else if j.sequence != nil {
		j.sequence.Free()
	}
	l.update(func(s *Status) { s.Running-- })
	j.finish(err)
}

// unread is the tokens that the job's sequence has yet to read.
func (j *job) unread() []int32 { return j.tokens[len(j.sequence.Tokens()):] }

// plan gives every answer its next token, and shares a chunk among the prompts. The shortest goes first, so that a
// side request doesn't wait for a long prompt.
func (l *loop) plan() (rows int) {
	slices.SortStableFunc(l.running, func(a, b *job) int { return cmp.Compare(len(a.unread()), len(b.unread())) })
	l.batch, l.parts = l.batch[:0], l.parts[:0]
	room := l.options.Chunk
	for i := 0; i < len(l.running) && room > 0; i++ {
		j := l.running[i]
		part := model.Part{Sequence: j.sequence, Tokens: j.unread()[:min(len(j.unread()), room)]}
		if j.PromptLogprobs {
			part.Outputs = min(len(part.Tokens), max(1, logitBudget/l.Vocab()))
			part.Tokens = part.Tokens[:part.Outputs]
		} else if len(part.Tokens) == len(j.unread()) {
			part.Outputs = 1
		}
		if err := l.reserve(part); err != nil {
			l.retire(j, err)
			i--
			continue
		}
		if len(j.tokens) == len(j.Prompt) {
			room -= len(part.Tokens)
		}
		l.batch, l.parts, rows = append(l.batch, j), append(l.parts, part), rows+len(part.Tokens)
	}
	return rows
}

func (l *loop) reserve(part model.Part) error {
	if part.Sequence.Reserve(len(part.Tokens)) == nil {
		return nil
	}
	l.idle.keepOnly(0)
	return part.Sequence.Reserve(len(part.Tokens))
}

func (l *loop) step(ctx context.Context) {
	rows := l.plan()
	if rows == 0 {
		return
	}
	logits, err := l.runner.Forward(ctx, l.parts)
	if err != nil {
		if ctx.Err() != nil {
			err = ErrStopped
		}
		for _, j := range l.batch {
			l.retire(j, err)
		}
		return
	}
	l.update(func(s *Status) { s.ExpertLookups += int64(rows * l.model.ExpertsPerToken) })
	for i, j := range l.batch {
		size := l.parts[i].Outputs * l.Vocab()
		if done, err := l.advance(j, logits[:size]); done {
			l.retire(j, err)
		}
		logits = logits[size:]
	}
}

// advance acts on the logits of the last tokens that a job's sequence has read.
func (l *loop) advance(j *job, logits []float32) (done bool, err error) {
	position := len(j.sequence.Tokens()) - len(logits)/l.Vocab()
	for ; len(logits) > 0; logits = logits[l.Vocab():] {
		row := logits[:l.Vocab()]
		if position++; !sample.Finite(row) {
			return true, fmt.Errorf("the logits for position %d are not finite; the model's file may be damaged", position)
		}
		if position < len(j.Prompt) {
			t := Token{ID: j.Prompt[position], InPrompt: true}
			t.Logprob, t.Top = sample.Logprobs(row, t.ID, j.TopLogprobs)
			j.send(t)
			continue
		}
		if j.MaxTokens <= 0 {
			return true, nil
		}
		t := j.draw(row, position)
		j.tokens = append(j.tokens, t.ID)
		l.update(func(s *Status) { s.GeneratedTokens++ })
		j.send(t)
		j.result.Stopped = slices.Contains(j.StopTokens, t.ID)
		done = j.result.Stopped || len(j.tokens)-len(j.Prompt) == j.MaxTokens
	}
	return done, nil
}

func (j *job) draw(logits []float32, position int) (t Token) {
	if !j.Logprobs {
		return Token{ID: j.sampler.Next(logits, position)}
	}
	// The sampler overwrites its logits, and log-probabilities are the model's own.
	t.ID = j.sampler.Next(slices.Clone(logits), position)
	t.Logprob, t.Top = sample.Logprobs(logits, t.ID, j.TopLogprobs)
	return t
}
