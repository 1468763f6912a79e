package supervisor

import (
	"slices"

	"strata/internal/contract"
)

// totals keeps the counters right across engines: none goes back, and a resumed request counts once.
type totals struct {
	last                      contract.Status // the current engine's latest
	past                      contract.Status // the totals of those before it
	prompt, cached, generated int64
}

// countPrompt counts a call's prompt, once. Its cached tokens are those of the first engine that started it, since what
// a later engine finds cached includes the first one's work.
func (t *totals) countPrompt(inst *instance, c *call, cached int) {
	if c.firstEngine == nil {
		c.firstEngine = inst
		t.prompt += int64(len(c.request.Prompt))
	}
	if more := cached - c.result.CachedTokens; c.firstEngine == inst && more > 0 {
		c.result.CachedTokens = cached
		t.cached += int64(more)
	}
}

// moveTotals adds from's totals to to's, and clears them.
func moveTotals(to, from *contract.Status) {
	counters := func(s *contract.Status) []*int64 {
		return []*int64{
			&s.Drafted, &s.Accepted, &s.ExpertLookups, &s.ExpertHits, &s.Parked, &s.PicturesEncoded,
			&s.Table.RowsAsked, &s.Table.RowsFromRAM, &s.Table.RowsFromCache, &s.Table.RowsRead,
			&s.Table.Reads, &s.Table.BytesRead, &s.Table.BackgroundReads,
		}
	}
	sums := counters(to)
	for i, n := range counters(from) {
		*sums[i] += *n
		*n = 0
	}
}

// AddTotals adds the totals of another supervisor, which has ended, to a status.
func AddTotals(to *contract.Status, ended contract.Status) {
	moveTotals(to, &ended)
	to.PromptTokens += ended.PromptTokens
	to.CachedTokens += ended.CachedTokens
	to.GeneratedTokens += ended.GeneratedTokens
	to.Restarts += ended.Restarts
}

// endEngine carries over an engine's counters. What describes the model and the device stays until the next engine's
// first status.
func (t *totals) endEngine() {
	moveTotals(&t.past, &t.last)
	t.last.Ready = false
	t.last.Requests = nil
	t.last.Waits = nil
	t.last.Tower.Loaded = false
}

// observe takes in an engine's status.
func (s *Supervisor) observe(inst *instance, status *contract.Status) {
	if status.Context > 0 {
		s.model.Context = status.Context // a GPU that fails its self-test calls for another plan
	}
	s.totals.last = *status
	s.totals.last.PID = inst.pid()
	s.totals.last.Restarts = inst.number
	if status.Ready && !inst.ready {
		inst.ready = true
		if inst.number > 0 {
			s.options.Log.Info("the new engine is ready", "pid", inst.pid(), "requests", len(s.calls))
		}
	}
	for _, p := range status.Requests {
		c := s.call(p.ID)
		if c == nil {
			continue
		}
		c.running = p.Stage != contract.Queued
		if !c.running {
			continue
		}
		// The prompt is counted now, since the engine may crash before it reports the request's result.
		if c.firstEngine == nil {
			s.totals.countPrompt(inst, c, p.Cached)
			c.furthest.Done = c.result.CachedTokens
		}
		if p.Done > c.furthest.Done || p.Stage == contract.Prefill && p.RowsDone > c.furthest.RowsDone {
			c.furthest.Done = max(c.furthest.Done, p.Done)
			c.furthest.RowsDone = max(c.furthest.RowsDone, p.RowsDone)
			inst.noteAdvance(c)
		}
	}
}

// Status never waits for the engine. It is the engine's latest status, brought up to date with what has happened to
// requests since. Between engines, PID is the last one's.
func (s *Supervisor) Status() contract.Status {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	t := s.totals // a copy, since moveTotals clears what it moves
	status := t.last
	moveTotals(&status, &t.past)
	status.PromptTokens = t.prompt
	status.CachedTokens = t.cached
	status.GeneratedTokens = t.generated
	status.Running, status.Queued = 0, 0
	status.Requests = nil
	for _, c := range s.calls {
		p := s.progress(c)
		status.Requests = append(status.Requests, p)
		if p.Stage == contract.Queued {
			status.Queued++
		} else {
			status.Running++
		}
	}
	return status
}

func (s *Supervisor) progress(c *call) contract.Progress {
	p := contract.Progress{Stage: contract.Queued, Tokens: len(c.request.Prompt)}
	known := s.totals.last.Requests
	if i := slices.IndexFunc(known, func(p contract.Progress) bool { return p.ID == c.serial }); i >= 0 {
		p = known[i]
	}
	answered := len(c.request.Answered)
	if c.sent && c.advanced && answered > p.Generated { // tokens have come since the status
		p.Stage = contract.Decode
		p.Done = p.Tokens
		p.Left = 0
	}
	p.ID = c.request.ID
	p.Generated = answered
	return p
}
