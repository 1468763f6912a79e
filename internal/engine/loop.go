package engine

import (
	"cmp"
	"context"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/backend"
	"strata/internal/engine/draft"
	"strata/internal/engine/model"
	"strata/internal/engine/prefix"
	"strata/internal/sys/clock"
	"strata/internal/sys/progress"
)

// decodeShare is the time that decoding gets while there is a prefill to do, as a share of the prefill's.
const decodeShare = 0.25

// loop is the state of the goroutine that steps.
type loop struct {
	*Engine
	backend *backend.Backend
	runner  *model.Runner
	cache   *prefix.Cache
	busy    *progress.Wait
	// memory is for running sequences: the budget, or after the system has refused more, what they had then.
	budget, memory int64
	costs          draft.Costs

	// next is the batch of the next step, which runs from start to end.
	next batch
	// prefills are the long ones that have begun. Only the last can go on: each has overtaken the one before it.
	prefills []*prefill
	pictures pictureReader
	// decodeCredit is the time that decoding may take before prefilling goes on.
	decodeCredit time.Duration
	// rowsSince is when the answers in the next step began to wait for their rows of the table.
	rowsSince clock.Time
	// lastStep is how long the latest step took.
	lastStep time.Duration

	// Scratch space.
	timer          *time.Timer
	jobs, drafting []*job
	draftTokens    []model.DraftToken
	rowList        []int64
	logitRow       []float32
}

// batch is some jobs, and each one's part of a pass.
type batch struct {
	jobs  []*job
	parts []model.Part
	rows  int
	// prompts counts the jobs that are prefilling.
	prompts int
	// gatherFor is how much longer the step should wait for answers whose rows of the table are on their way.
	gatherFor time.Duration
}

func (b *batch) reset() { *b = batch{jobs: b.jobs[:0], parts: b.parts[:0]} }

func (b *batch) add(j *job, part model.Part) {
	part.Sequence = j.sequence
	if j.rows != nil {
		part.Rows = j.rows
	}
	b.jobs = append(b.jobs, j)
	b.parts = append(b.parts, part)
	b.rows += len(part.Tokens)
	if !j.decoding() {
		b.prompts++
	}
}

func newLoop(e *Engine, b *backend.Backend) *loop {
	l := &loop{
		Engine: e, backend: b, runner: model.NewRunner(e.model, e.options.WrapDevice(b.Device), e.compute),
		budget: cmp.Or(e.settings.CacheRAM, b.Plan.CacheRAM),
		busy:   e.board.Add(progress.Compute, "scheduling and sampling", "steps"),
		timer:  time.NewTimer(contract.Forever),
	}
	l.pictures.recent.limit = contract.HeldPictureTokens(e.settings.PictureTokens)
	l.pictures.reads = e.board.Add(progress.Drive, "loading the vision tower", "bytes")
	l.runner.SetSlicing(model.Slicing{MixerRows: b.Plan.MixerRows, FeedRows: b.Plan.FeedRows})
	return l
}

func (l *loop) run(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer l.closeTower()
	defer cancel()
	for err == nil && ctx.Err() == nil {
		var idleFor time.Duration
		l.busy.Begin(1)
		idleFor, err = l.iterate(ctx)
		l.busy.End()
		if err == nil && idleFor > 0 {
			l.sleep(ctx, min(idleFor, l.backend.NextTend()))
		}
		if err == nil {
			err = l.backend.Tend(idleFor > 0)
		}
	}
	for len(l.prefills) > 0 {
		l.dropPrefill()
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

// iterate takes one step. If there is none to take, it says how long until it should look again.
func (l *loop) iterate(ctx context.Context) (idleFor time.Duration, err error) {
	l.cache.Collect()
	l.retireAbandoned()
	l.admit()
	l.parkOverBudget()
	l.cache.Tend()
	stats := l.cache.Stats()
	l.update(func(s *contract.Status) { s.Cache = stats })
	if err := l.draft(); err != nil {
		return 0, err
	}
	idleFor = min(l.dropUnwantedPrefills(), l.schedule())
	encoding, towerIdleFor, err := l.tendPictures(ctx)
	if err != nil {
		return 0, err
	}

	prefilling := len(l.prefills) > 0 && l.lastPrefill().wanted()
	decoding := len(l.next.jobs) > l.next.prompts || l.next.gatherFor > 0
	if !decoding || !prefilling && !encoding && l.decodeCredit < 0 {
		l.decodeCredit = 0
	}
	if !prefilling || !encoding {
		l.pictures.lead = 0
	}
	switch longWorkIsDue := l.next.prompts == 0 && l.decodeCredit <= 0; {
	case longWorkIsDue && encoding && l.pictures.lead <= 0:
		return 0, l.stepPicture()
	case longWorkIsDue && prefilling:
		return 0, l.stepPrefill()
	case l.next.gatherFor > 0 && l.next.prompts == 0:
		return l.next.gatherFor, nil
	case len(l.next.jobs) > 0:
		return 0, l.step(ctx)
	}
	return min(idleFor, towerIdleFor), nil
}

// chargePrefill gives decoding its share of the time that a step of a prefill or of a picture took.
func (l *loop) chargePrefill(took time.Duration) {
	l.decodeCredit += time.Duration(decodeShare * float64(took))
	l.rowsSince = clock.Now()
}

func (l *loop) sleep(ctx context.Context, limit time.Duration) {
	var timeUp <-chan time.Time
	if limit != contract.Forever {
		l.timer.Reset(limit)
		defer l.timer.Stop()
		timeUp = l.timer.C
	}
	select {
	case <-ctx.Done():
	case <-l.awake:
	case <-timeUp:
	}
}
