package engine

import (
	"time"

	"strata/internal/contract"
	"strata/internal/engine/model"
	"strata/internal/engine/prefix"
	"strata/internal/sys/clock"
)

const (
	// A prompt overtakes a prefill that has overtakingRatio times its tokens. That bounds the memory of their
	// residuals.
	overtakingRatio = 4
	// A prefill whose clients have hung up stops, but is kept for hangUpGrace: a client that gave up waiting sends the
	// same prompt again, and would never get further if each try began afresh.
	hangUpGrace = time.Minute
)

// prefill is a long chunk of one or more prompts, on its way through the model.
type prefill struct {
	batch
	pass *model.Pass
	// hits counts its experts that were found in VRAM.
	hits int64
	// awaited is set while a queued request waits for one of its saves.
	awaited bool
	stepped time.Time
}

func (l *loop) lastPrefill() *prefill { return l.prefills[len(l.prefills)-1] }

// tokensLeft is the work that remains, counted in tokens that go through every layer.
func (p *prefill) tokensLeft() int { return int(float64(p.rows) * (1 - p.pass.Progress())) }

func (p *prefill) yieldsTo(tokens int) bool {
	return tokens <= p.rows/overtakingRatio && tokens < p.tokensLeft()
}

// wanted reports whether the prefill should go on. Giving it up also spoils what its sequences computed since their
// last saves, so it is finished even for nobody if that costs less.
func (p *prefill) wanted() bool {
	for i, j := range p.jobs {
		unsaved := len(j.sequence.Tokens()) - len(p.parts[i].Tokens) - j.saved
		if !j.detached || p.pass.Err(i) == nil && unsaved > 0 && p.tokensLeft() <= unsaved {
			return true
		}
	}
	return p.awaited
}

// joinsPrefill reports whether n tokens may join a prefill that is about to begin. They share its reads of experts, but
// must not hold up the shorter prompts in it for much longer than those take by themselves.
func (l *loop) joinsPrefill(b *batch, n int) bool {
	if b.rows > 0 && (b.rows+n > l.backend.Plan.Chunk || n > max(b.rows, contract.SliceRows)) {
		return false
	}
	for len(l.prefills) > 0 && !l.lastPrefill().yieldsTo(b.rows+n) {
		if l.lastPrefill().wanted() {
			return false
		}
		l.dropPrefill()
	}
	return true
}

func (l *loop) beginPrefill(b batch) {
	p := &prefill{batch: b, pass: l.runner.Begin(b.parts), stepped: time.Now()}
	for _, j := range b.jobs {
		j.prefill = p
	}
	l.prefills = append(l.prefills, p)
}

// stepPrefill takes the last prefill one sublayer further.
func (l *loop) stepPrefill() error {
	p, began, hitsBefore := l.lastPrefill(), clock.Now(), l.backend.ExpertHits()
	l.busy.End() // within a pass, the device's own progress is what counts
	err := p.pass.Step()
	l.busy.Begin(1)
	if err != nil && !isReadError(err) {
		return err
	}
	p.hits += l.backend.ExpertHits() - hitsBefore
	p.stepped = time.Now()
	defer func() { // scoring a prompt's logits counts too
		l.pictures.lead -= clock.Since(began)
		l.chargePrefill(clock.Since(began))
	}()

	if err != nil || p.pass.Done() {
		l.popPrefill()
		l.commitAll(&p.batch, p.pass, p.hits, err)
		p.pass.Close()
		return nil
	}
	for i, j := range p.jobs {
		if err := p.pass.Err(i); err != nil && !j.detached {
			l.detach(j, unavailable(err))
		}
		undone := float64(len(p.parts[i].Tokens)) * (1 - p.pass.Progress())
		j.advance(len(j.sequence.Tokens()) - max(int(undone), 1))
	}
	return nil
}

func (l *loop) popPrefill() *prefill {
	p := l.lastPrefill()
	l.prefills = l.prefills[:len(l.prefills)-1]
	for _, j := range p.jobs {
		j.prefill = nil
		j.stepped = time.Now()
	}
	return p
}

// detach ends a request whose sequence a prefill is still using.
func (l *loop) detach(j *job, err error) {
	j.detached = true
	l.update(func(*contract.Status) { l.running = without(l.running, j) })
	j.tokensOut.Close(err)
}

// dropPrefill gives up the last prefill, and with it the sequences that it has taken part of the way.
func (l *loop) dropPrefill() {
	p := l.popPrefill()
	p.pass.Close()
	for _, j := range p.jobs {
		l.retire(j, contract.ErrStopped)
	}
}

// dropUnwantedPrefills returns the time until the last one, if it is kept for a client's next try, is due to go.
func (l *loop) dropUnwantedPrefills() time.Duration {
	for len(l.prefills) > 0 && !l.lastPrefill().wanted() {
		// One that lies on top of another would hold that up.
		if left := hangUpGrace - time.Since(l.lastPrefill().stepped); left > 0 && len(l.prefills) == 1 {
			return left
		}
		l.dropPrefill()
	}
	return contract.Forever
}

// shed frees some memory that no running request needs, and reports whether there was any. It spares a match.
func (l *loop) shed(spared prefix.Match) bool {
	if len(l.prefills) > 0 && !l.lastPrefill().wanted() {
		l.dropPrefill()
		return true
	}
	return l.shedTower() || l.cache.Shed(spared)
}
