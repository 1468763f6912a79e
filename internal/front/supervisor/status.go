package supervisor

import (
	"slices"

	"strata/internal/contract"
)

// ledger keeps totals true across engines: none goes back, and a resumed request counts once.
type ledger struct {
	last                      contract.Status // the current engine's latest
	past                      contract.Status // the totals of those before it
	prompt, cached, generated int64
}

// start counts a call's prompt. Its cached tokens are those of the engine that first read it: that a later one finds
// the first one's work saved is no saving.
func (l *ledger) start(r *life, c *call, cached int) {
	if c.starter == nil {
		c.starter = r
		l.prompt += int64(len(c.request.Prompt))
	}
	if more := cached - c.result.CachedTokens; c.starter == r && more > 0 {
		c.result.CachedTokens = cached
		l.cached += int64(more)
	}
}

// moveTotals adds from's totals to to's, and clears them.
func moveTotals(to, from *contract.Status) {
	totals := func(s *contract.Status) []*int64 {
		return []*int64{
			&s.Drafted, &s.Accepted, &s.ExpertLookups, &s.ExpertHits, &s.Parked,
			&s.Table.RowsAsked, &s.Table.RowsFromRAM, &s.Table.RowsFromCache, &s.Table.RowsRead,
			&s.Table.Reads, &s.Table.BytesRead, &s.Table.BackgroundReads,
		}
	}
	sums := totals(to)
	for i, n := range totals(from) {
		*sums[i], *n = *sums[i]+*n, 0
	}
}

// close ends an engine's account. What describes the model and the device stays until the next engine speaks.
func (l *ledger) close() {
	moveTotals(&l.past, &l.last)
	l.last.Ready, l.last.Requests, l.last.Waits = false, nil, nil
}

// observe takes in an engine's status.
func (s *Supervisor) observe(r *life, status *contract.Status) {
	s.ledger.last = *status
	s.ledger.last.PID, s.ledger.last.Restarts = r.pid(), r.number
	if status.Ready && !r.ready {
		r.ready, r.readyAt = true, r.dog.now
		if r.number > 0 {
			s.options.Log.Info("the new engine is ready", "pid", r.pid(), "requests", len(s.calls))
		}
	}
	for _, p := range status.Requests {
		c := s.call(p.ID)
		if c == nil {
			continue
		}
		if c.running = p.Stage != contract.Queued; !c.running {
			continue
		}
		// The engine may not live to tell the request's result.
		if c.starter == nil {
			s.ledger.start(r, c, p.Cached)
			c.reach.Done = c.result.CachedTokens
		}
		if p.Done > c.reach.Done || p.Stage == contract.Prefill && p.RowsDone > c.reach.RowsDone {
			c.reach.Done, c.reach.RowsDone = max(c.reach.Done, p.Done), max(c.reach.RowsDone, p.RowsDone)
			r.credit(c)
		}
	}
}

// Status never waits for the engine. It is that engine's latest, made exact by what has happened to requests since.
// Between engines, PID is the last one's.
func (s *Supervisor) Status() contract.Status {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	l := s.ledger
	status := l.last
	moveTotals(&status, &l.past)
	status.PromptTokens, status.CachedTokens, status.GeneratedTokens = l.prompt, l.cached, l.generated
	status.Running, status.Queued, status.Requests = 0, 0, nil
	for _, c := range s.calls {
		p := s.progress(c)
		if status.Requests = append(status.Requests, p); p.Stage == contract.Queued {
			status.Queued++
		} else {
			status.Running++
		}
	}
	return status
}

func (s *Supervisor) progress(c *call) contract.Progress {
	p, known := contract.Progress{Stage: contract.Queued, Tokens: len(c.request.Prompt)}, s.ledger.last.Requests
	if i := slices.IndexFunc(known, func(p contract.Progress) bool { return p.ID == c.serial }); i >= 0 {
		p = known[i]
	}
	if answered := len(c.request.Answered); c.sent && c.advanced && answered > p.Generated {
		p.Stage, p.Done, p.Left = contract.Decode, p.Tokens, 0
	}
	p.ID, p.Generated = c.request.ID, len(c.request.Answered)
	return p
}
