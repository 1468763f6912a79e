package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/device"
	"strata/internal/engine/model"
	"strata/internal/sys/clock"
	"strata/internal/text/sample"
)

// step runs the next batch through the whole model.
func (l *loop) step(ctx context.Context) error {
	began, hitsBefore := clock.Now(), l.backend.ExpertHits()
	for _, j := range l.next.jobs {
		j.stepped = time.Now()
	}
	pass := l.runner.Begin(l.next.parts)
	defer pass.Close()
	l.busy.End() // within a pass, the device's own progress is what counts
	err := pass.Run(ctx)
	l.busy.Begin(1)
	if err != nil && !isReadError(err) {
		return err
	}
	l.commitAll(&l.next, pass, l.backend.ExpertHits()-hitsBefore, err)
	l.lastStep = clock.Since(began)

	if l.next.prompts > 0 {
		l.chargePrefill(l.lastStep)
		return nil
	}
	l.costs.Step(l.next.rows, clock.Since(l.rowsSince))
	l.decodeCredit -= l.lastStep
	l.rowsSince = clock.Now()
	return nil
}

// isReadError tells a failed read, which ends only the requests that needed it, from a fault that ends the engine.
func isReadError(err error) bool {
	_, ok := errors.AsType[*device.ReadError](err)
	return ok
}

func unavailable(err error) error { return fmt.Errorf("%w: %w", contract.ErrUnavailable, err) }

// commitAll acts on a pass that has ended. A read error, if one is given, has spoilt all its parts.
func (l *loop) commitAll(b *batch, pass *model.Pass, hits int64, readErr error) {
	lookups, logits := pass.ExpertLookups(), pass.Logits()
	l.update(func(s *contract.Status) {
		s.ExpertLookups += lookups
		s.ExpertHits += hits
	})
	for i, j := range b.jobs {
		j.publish(func() {
			j.result.ExpertLookups += lookups
			j.result.ExpertHits += hits
		})
		size := min(b.parts[i].Outputs*l.Vocab(), len(logits))
		switch err := cmp.Or(readErr, pass.Err(i)); {
		case err != nil:
			l.retire(j, unavailable(err))
		case j.detached:
			l.saveMarks(j, pass.TakeCheckpoints(i))
			l.keep(j)
			l.retire(j, nil)
		default:
			l.commit(j, logits[:size], pass.TakeCheckpoints(i))
		}
		logits = logits[size:]
	}
}

// commit acts on a job's part of a pass. Its tokens go out before its state is saved, which takes a moment.
func (l *loop) commit(j *job, logits []float32, checkpoints []model.Checkpoint) {
	before, drafted := len(j.tokens), j.window[min(1, len(j.window)):]
	done, err := l.verify(j, drafted, logits)
	sampled := len(j.tokens) - before
	if len(drafted) > 0 && sampled > 0 {
		j.sequence.Rewind(len(j.tokens) - 1)
	}
	j.window = j.window[:0]
	clear(j.album.embeddings[:j.picturesComputed()])

	accepted := max(sampled-1, 0)
	l.update(func(s *contract.Status) {
		s.GeneratedTokens += int64(sampled)
		s.Drafted += int64(len(drafted))
		s.Accepted += int64(accepted)
	})
	j.advance(len(j.sequence.Tokens()))
	j.publish(func() {
		j.result.Drafted += len(drafted)
		j.result.Accepted += accepted
		j.progress.Generated = j.generated()
		if sampled > 0 {
			j.progress.Stage = contract.Decode
		}
	})
	if err != nil {
		for _, c := range checkpoints {
			c.Snapshot.Free()
		}
		l.retire(j, err)
		return
	}
	if sampled > 0 && !done {
		l.askForRows(j, j.tokens, len(j.tokens)-1)
	}
	l.saveMarks(j, checkpoints)
	if done {
		l.keep(j)
		l.retire(j, nil)
	}
}

// verify goes through the logits after a sequence's last rows. It samples each row as it would without a draft, and
// goes on only for as long as the draft proves right.
func (l *loop) verify(j *job, drafted []int32, logits []float32) (done bool, err error) {
	position := len(j.sequence.Tokens()) - len(logits)/l.Vocab()
	for row := range slices.Chunk(logits, l.Vocab()) {
		position++
		if !sample.Finite(row) {
			return true, fmt.Errorf("the logits for position %d are not finite; the model's file may be damaged",
				position)
		}
		if position < len(j.Prompt) {
			t := contract.Token{ID: j.Prompt[position], InPrompt: true}
			t.Logprob, t.Top = sample.Logprobs(row, t.ID, j.TopLogprobs)
			j.tokensOut.Put(t)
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
		done = j.ended()
		j.tokensOut.Put(t)
		if done || len(drafted) == 0 || drafted[0] != t.ID {
			return done, nil
		}
		drafted = drafted[1:]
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
	t.ID = j.sampler.Next(logits, position)
	if j.matcher != nil {
		err = j.matcher.Accept(t.ID)
	}
	if j.Logprobs {
		t.Logprob, t.Top = sample.Logprobs(own, t.ID, j.TopLogprobs)
	}
	return t, err
}
