package engine

import (
	"slices"
	"time"

	"strata/internal/engine/model"
	"strata/internal/text/sample"
)

// Drafter makes one answer's guesses, as a draft.Drafter does.
type Drafter interface {
	Begin(text []int32, limit, answers int, hasLayer bool)
	WantsLayer() bool
	Offer(token int32, probability, least float32)
	Guesses() []int32
}

// guess drafts the tokens that may follow each answer's latest, and asks for their rows of the table.
func (l *loop) guess() error {
	answers := 0
	for _, j := range l.running {
		if j.answering() {
			answers++
		}
	}
	l.jobs = append(l.jobs[:0], l.running...)
	l.jobs = slices.DeleteFunc(l.jobs, func(j *job) bool { return j.guessed || !j.answering() || !l.beginWindow(j, answers) })
	if len(l.jobs) == 0 {
		return nil
	}
	for l.model.CanDraft() {
		more, err := l.runDraftLayer()
		if err != nil {
			return err
		}
		if !more {
			break
		}
	}
	for _, j := range l.jobs {
		j.guesses, j.guessed = j.drafter.Guesses(), true
		// The guesses lie just past the end of the tokens, where the step finds them.
		known := len(j.tokens)
		j.tokens = append(j.tokens, j.guesses...)
		l.askForRows(j, j.tokens, known)
		j.tokens = j.tokens[:known]
	}
	l.rowsSince = time.Now()
	return nil
}

func (l *loop) beginWindow(j *job, answers int) bool {
	// The token after the last guess must still be wanted.
	limit := min(l.settings.Window-1, j.MaxTokens-j.generated()-1)
	if !l.reserve(j, 1+limit) {
		return false
	}
	if j.drafter == nil {
		j.drafter = l.options.NewDrafter(&l.costs)
	}
	j.drafter.Begin(j.tokens, limit, answers, l.model.CanDraft())
	return true
}

// runDraftLayer gives another guess to each answer that wants one, and reports whether any did.
func (l *loop) runDraftLayer() (bool, error) {
	l.batch, l.guesses = l.batch[:0], l.guesses[:0]
	for _, j := range l.jobs {
		if !j.drafter.WantsLayer() {
			continue
		}
		guess := model.Guess{Sequence: j.sequence, Token: j.tokens[len(j.tokens)-1]}
		if so := j.drafter.Guesses(); len(so) > 0 {
			guess.Token, guess.Ahead = so[len(so)-1], len(so)
		}
		l.batch, l.guesses = append(l.batch, j), append(l.guesses, guess)
	}
	if len(l.batch) == 0 {
		return false, nil
	}
	began := time.Now()
	l.busy.End()
	logits, err := l.runner.Draft(l.guesses)
	l.busy.Begin(1)
	if err != nil {
		l.jobs = slices.DeleteFunc(l.jobs, func(j *job) bool { return slices.Contains(l.batch, j) })
		return false, l.failBatch(err)
	}
	for i, j := range l.batch {
		token, probability := sample.Likeliest(logits[i*l.Vocab():][:l.Vocab()])
		j.drafter.Offer(token, probability, l.settings.DraftMinP)
	}
	l.costs.Layer(time.Since(began))
	return true, nil
}
