package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/device"
	"strata/internal/engine/model"
	"strata/internal/text/sample"
)

// answersShare is the time that answers get to themselves after a chunk of a prompt, as a share of the chunk's. Smaller
// chunks would also keep answers moving, but would slow the prompt far more.
const answersShare = 0.25

// step runs the planned batch.
func (l *loop) step(ctx context.Context) error {
	began, hitsBefore := time.Now(), l.backend.ExpertHits()
	rows, onlyAnswers := 0, true
	for i, j := range l.batch {
		rows, onlyAnswers, j.stepped = rows+len(l.parts[i].Tokens), onlyAnswers && j.answering(), began
	}
	// Within a pass, the device's own progress is what counts.
	l.busy.End()
	logits, err := l.runner.Forward(ctx, l.parts)
	l.busy.Begin(1)
	if err != nil {
		return l.failBatch(err)
	}
	lookups, hits := l.runner.ExpertLookups(), l.backend.ExpertHits()-hitsBefore
	l.update(func(s *contract.Status) { s.ExpertLookups, s.ExpertHits = s.ExpertLookups+lookups, s.ExpertHits+hits })
	for i, j := range l.batch {
		j.publish(func() {
			j.result.ExpertLookups, j.result.ExpertHits = j.result.ExpertLookups+lookups, j.result.ExpertHits+hits
		})
		size := l.parts[i].Outputs * l.Vocab()
		l.commit(j, &l.parts[i], logits[:size])
		logits = logits[size:]
	}
	if onlyAnswers {
		l.costs.Step(rows, time.Since(l.rowsSince))
	} else {
		l.answersUntil = time.Now().Add(time.Duration(answersShare * float64(time.Since(began))))
	}
	l.rowsSince = time.Now()
	return nil
}

// failBatch ends the batch's requests if all that failed was a read. Any other error is returned, and ends the engine.
func (l *loop) failBatch(err error) error {
	if _, ok := errors.AsType[*device.ReadError](err); !ok {
		return err
	}
	for _, j := range l.batch {
		l.retire(j, fmt.Errorf("%w: %w", contract.ErrUnavailable, err))
	}
	return nil
}

// commit acts on a job's part of a step. Its tokens go out before its state is saved, which takes a moment.
func (l *loop) commit(j *job, part *model.Part, logits []float32) {
	before, guesses := len(j.tokens), len(j.guesses)
	done, err := l.draw(j, len(j.sequence.Tokens())-part.Outputs+1, logits)
	drawn := len(j.tokens) - before
	if j.guesses, j.guessed = nil, false; guesses > 0 && drawn > 0 {
		j.sequence.Rewind(len(j.tokens) - 1)
	}
	accepted := max(drawn-1, 0)
	l.update(func(s *contract.Status) {
		s.GeneratedTokens, s.Drafted, s.Accepted = s.GeneratedTokens+int64(drawn), s.Drafted+int64(guesses), s.Accepted+int64(accepted)
	})
	j.publish(func() {
		j.result.Drafted, j.result.Accepted = j.result.Drafted+guesses, j.result.Accepted+accepted
		j.progress.Done, j.progress.Generated, j.advanced = min(len(j.sequence.Tokens()), len(j.Prompt)), j.generated(), time.Now()
		if drawn > 0 {
			j.progress.Stage = contract.Decode
		}
	})
	if err != nil {
		l.retire(j, err)
		return
	}
	if drawn > 0 && !done {
		l.askForRows(j, j.tokens, len(j.tokens)-1)
	}
	if len(j.marks) > 0 && j.marks[0].length == len(j.sequence.Tokens()) {
		l.save(j, j.marks[0].kind)
		j.marks = j.marks[1:]
	}
	if done {
		l.keep(j)
		l.retire(j, nil)
	}
}

// draw goes through rows of logits, the first of which is for the token at position. It samples each as it would
// without guesses, and goes on only for as long as the guesses prove right.
func (l *loop) draw(j *job, position int, logits []float32) (done bool, err error) {
	for guesses := j.guesses; len(logits) > 0; logits, position = logits[l.Vocab():], position+1 {
		row := logits[:l.Vocab()]
		if !sample.Finite(row) {
			return true, fmt.Errorf("the logits for position %d are not finite; the model's file may be damaged", position)
		}
		if position < len(j.Prompt) {
			t := contract.Token{ID: j.Prompt[position], InPrompt: true}
			t.Logprob, t.Top = sample.Logprobs(row, t.ID, j.TopLogprobs)
			j.send(t)
			j.scored = position + 1
			continue
		}
		if j.MaxTokens <= 0 {
			return true, nil
		}
		t, err := l.sample(j, row, position)
		if err != nil {
			return true, err
		}
		j.tokens = append(j.tokens, t.ID)
		j.send(t)
		if done := j.ended(); done || len(guesses) == 0 || guesses[0] != t.ID {
			return done, nil
		}
		guesses = guesses[1:]
	}
	return false, nil
}

func (l *loop) sample(j *job, logits []float32, position int) (t contract.Token, err error) {
	own := logits
	if j.Logprobs {
		// The mask and the sampler overwrite logits, and log-probabilities are the model's own.
		l.logitRow = append(l.logitRow[:0], logits...)
		logits = l.logitRow
	}
	if j.matcher != nil {
		j.matcher.Mask(logits)
	}
	if t.ID = j.sampler.Next(logits, position); j.matcher != nil {
		err = j.matcher.Accept(t.ID)
	}
	if j.Logprobs {
		t.Logprob, t.Top = sample.Logprobs(own, t.ID, j.TopLogprobs)
	}
	return t, err
}
