package engine

import (
	"slices"

	"strata/internal/engine/model"
	"strata/internal/sys/clock"
)

// Drafter makes one answer's drafts, as a draft.Drafter does.
type Drafter interface {
	Begin(text []int32, limit, answers int, hasLayer bool)
	WantsLayer() bool
	Offer(token int32, probability, least float32)
	Tokens() []int32
}

// draft makes a verify window for each answer that has none, and asks for its rows of the table.
func (l *loop) draft() error {
	answers := 0
	for _, j := range l.running {
		if j.decoding() {
			answers++
		}
	}
	l.jobs = append(l.jobs[:0], l.running...)
	l.drafting = l.drafting[:0]
	for _, j := range l.jobs {
		if j.decoding() && len(j.window) == 0 && l.beginDraft(j, answers) {
			l.drafting = append(l.drafting, j)
		}
	}
	if len(l.drafting) == 0 {
		return nil
	}
	for more := l.model.CanDraft(); more; {
		var err error
		if more, err = l.runDraftLayer(); err != nil {
			return err
		}
	}
	for _, j := range l.drafting {
		drafted := j.beforePad(j.drafter.Tokens())
		j.window = append(append(j.window, j.lastToken()), drafted...)
		j.windowDue = clock.Now() + clock.Time(l.lastStep/gatherDivisor)
		j.tokens = slices.Grow(j.tokens, len(drafted)) // so that the next line copies nothing
		l.askForRows(j, append(j.tokens, drafted...), len(j.tokens))
	}
	l.rowsSince = clock.Now()
	return nil
}

func (l *loop) beginDraft(j *job, answers int) bool {
	// The token after the draft must still be wanted.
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

// runDraftLayer adds a token to each draft that wants one, and reports whether to go on.
func (l *loop) runDraftLayer() (more bool, err error) {
	l.jobs, l.draftTokens = l.jobs[:0], l.draftTokens[:0]
	for _, j := range l.drafting {
		if !j.drafter.WantsLayer() {
			continue
		}
		last := model.DraftToken{Sequence: j.sequence, Token: j.lastToken()}
		if drafted := j.drafter.Tokens(); len(drafted) > 0 {
			last.Token = drafted[len(drafted)-1]
			last.Ahead = len(drafted)
		}
		l.jobs = append(l.jobs, j)
		l.draftTokens = append(l.draftTokens, last)
	}
	if len(l.jobs) == 0 {
		return false, nil
	}
	began := clock.Now()
	l.busy.End()
	proposals, err := l.runner.Draft(l.draftTokens)
	l.busy.Begin(1)
	if isReadError(err) {
		return false, nil // no answer needs a draft
	} else if err != nil {
		return false, err
	}
	for i, j := range l.jobs {
		j.drafter.Offer(proposals[i].Token, proposals[i].Probability, l.settings.DraftMinP)
	}
	l.costs.Layer(clock.Since(began))
	return true, nil
}
