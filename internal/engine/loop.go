package engine

import (
	"context"
	"slices"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/backend"
	"strata/internal/engine/draft"
	"strata/internal/engine/model"
	"strata/internal/engine/prefix"
	"strata/internal/sys/progress"
)

// loop is the state of the goroutine that steps.
type loop struct {
	*Engine
	backend *backend.Backend
	runner  *model.Runner
	cache   *prefix.Cache
	busy    *progress.Wait
	chunk   int
	// memory is for running sequences: the budget, or after the system has refused more, what they had then.
	budget, memory int64
	costs          draft.Costs

	// answersUntil is when prompts may next take a step while there are answers to give.
	answersUntil time.Time
	// rowsSince is when the answers in the next step began to wait for their rows.
	rowsSince time.Time

	// The step's plan: a part for each job in the batch.
	batch []*job
	parts []model.Part

	// Scratch space.
	jobs     []*job
	guesses  []model.Guess
	rowList  []int64
	logitRow []float32
}

func (l *loop) run(ctx context.Context) (err error) {
	for err == nil && ctx.Err() == nil {
		var idleFor time.Duration
		l.busy.Begin(1)
		idleFor, err = l.turn(ctx)
		l.busy.End()
		if err == nil && idleFor > 0 {
			l.sleep(ctx, idleFor)
		}
	}
	for len(l.running) > 0 {
		j := l.running[0]
		if err == nil {
			l.keep(j)
		}
		l.retire(j, contract.ErrStopped)
	}
	return err
}

// forever is how long the loop sleeps when only a wake-up can give it work.
const forever = time.Duration(1<<63 - 1)

// turn does all that can be done now. If that was nothing, it says how long until it should look again.
func (l *loop) turn(ctx context.Context) (idleFor time.Duration, err error) {
	l.cache.Collect()
	for _, j := range slices.Backward(l.running) {
		if j.abandoned.Load() {
			l.keep(j)
			l.retire(j, nil)
		}
	}
	l.admit()
	l.parkOverBudget()
	l.cache.Tend()
	stats := l.cache.Stats()
	l.update(func(s *contract.Status) { s.Cache = stats })
	if err := l.guess(); err != nil {
		return 0, err
	}
	if idleFor = l.plan(); len(l.batch) == 0 {
		return idleFor, nil
	}
	return 0, l.step(ctx)
}

func (l *loop) sleep(ctx context.Context, limit time.Duration) {
	var timeUp <-chan time.Time
	if limit != forever {
		timeUp = time.After(limit)
	}
	select {
	case <-ctx.Done():
	case <-l.awake:
	case <-timeUp:
	}
}
