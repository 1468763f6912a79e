package supervisor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"strata/internal/contract"
)

const (
	// cancelLimit is for the engine to tell what a cancelled request has cost.
	cancelLimit = time.Second
	// leastHeld is how many new requests can wait for a restart, however short the engine's own queue is.
	leastHeld = 64
	// fatalDeaths is how many engines a request may take down without getting further. It gets the last one to itself,
	// so that it can't be blamed for another's fault.
	fatalDeaths = 3
)

var errFatalRequest = errors.New("the engine crashed or stalled three times on this request, which got no further; the server's log has the cause")

// call is a request in flight. The supervisor's mutex guards it.
type call struct {
	serial  uint64
	request contract.Request // Answered grows as tokens come
	scored  int              // the prompt's log-probabilities that have come

	// About the current engine.
	sent, running, advanced bool
	repeats                 int // log-probabilities that it will send again

	// About all engines.
	submitted, cancelled bool
	orphaned             bool  // an engine died with it
	starter              *life // the first that was seen to start it
	reach                contract.Progress
	deaths               int           // of engines, since it last advanced
	loggedAt             time.Duration // by the current watchdog's clock

	// What is left for the caller. It has no bound, so that a caller who stops reading delays nobody.
	pending []contract.Token
	result  contract.Result
	done    bool
	err     error
	news    chan struct{}
}

// Generate runs a request, on as many engines as it takes, and calls emit once with each token. The work stops if ctx
// ends or emit returns an error.
func (s *Supervisor) Generate(ctx context.Context, r contract.Request, emit func(contract.Token) error) (contract.Result, error) {
	c, err := s.accept(r)
	if err != nil {
		return contract.Result{}, err
	}
	var tokens []contract.Token
	for done := false; !done; {
		select {
		case <-ctx.Done():
			return s.cancel(c), ctx.Err()
		case <-c.news:
		}
		s.locked(func() { tokens, c.pending, done = c.pending, tokens[:0], c.done })
		for _, t := range tokens {
			if err := emit(t); err != nil {
				return s.cancel(c), err
			}
		}
	}
	return c.result, c.err
}

func (s *Supervisor) accept(r contract.Request) (*call, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.refusal != nil {
		return nil, s.refusal
	}
	if s.count(func(c *call) bool { return !c.submitted }) >= max(s.ledger.last.QueueLimit, leastHeld) {
		return nil, contract.ErrBusy
	}
	s.serial++
	r.Answered = slices.Clone(r.Answered)
	c := &call{serial: s.serial, request: r, news: make(chan struct{}, 1)}
	s.calls = append(s.calls, c)
	s.dispatch()
	return c, nil
}

func (s *Supervisor) count(matches func(*call) bool) (n int) {
	for _, c := range s.calls {
		if matches(c) {
			n++
		}
	}
	return n
}

func (s *Supervisor) call(serial uint64) *call {
	if i, ok := slices.BinarySearchFunc(s.calls, serial, func(c *call, serial uint64) int { return cmp.Compare(c.serial, serial) }); ok {
		return s.calls[i]
	}
	return nil
}

func (s *Supervisor) cancel(c *call) contract.Result {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if c.cancelled = true; c.sent && !c.done {
		s.current.send(command{Cancel: c.serial})
		for deadline := time.Now().Add(cancelLimit); !c.done && time.Now().Before(deadline); s.mutex.Lock() {
			s.mutex.Unlock()
			await(c.news, time.Until(deadline))
		}
	}
	if !c.done {
		s.finish(c, nil)
		s.dispatch()
	}
	return c.result
}

func (s *Supervisor) finish(c *call, err error) {
	s.calls = slices.DeleteFunc(s.calls, func(other *call) bool { return other == c })
	c.done, c.err = true, err
	notify(c.news)
}

// dispatch sends the engine the requests that may go now. A later engine gets none until it is ready, so that they are
// not blamed if it dies while loading.
func (s *Supervisor) dispatch() {
	r := s.current
	if r == nil || !r.opened || r.number > 0 && !r.ready {
		return
	}
	if i := slices.IndexFunc(s.calls, func(c *call) bool { return c.deaths >= fatalDeaths-1 }); i >= 0 {
		r.submit(s.calls[i])
		return
	}
	// Those that were running get their places back. The rest follow with the next status.
	resuming := s.count(func(c *call) bool { return !c.sent && c.starter != nil }) > 0
	for _, c := range s.calls {
		if c.starter != nil || !resuming {
			r.submit(c)
		}
	}
}

func (r *life) submit(c *call) {
	if !c.sent {
		request := c.request
		request.ID = c.serial
		r.send(command{Submit: &request})
		c.sent, c.running, c.advanced, c.repeats, c.loggedAt = true, true, false, c.scored, 0
		c.submitted = true
	}
}

func (r *life) credit(c *call) { r.advanced, c.advanced, c.deaths = true, true, 0 }

// deliver acts on a call's token or end.
func (s *Supervisor) deliver(r *life, c *call, e *event) {
	if e.Done != nil {
		s.conclude(r, c, e.Done)
		return
	}
	switch t := e.Token; {
	case !t.InPrompt:
		c.request.Answered = append(c.request.Answered, t.ID)
		s.ledger.generated++
	case c.repeats > 0:
		c.repeats--
		return
	default:
		c.scored++
	}
	s.ledger.start(r, c, 0)
	c.pending, c.running = append(c.pending, *e.Token), true
	r.credit(c)
	notify(c.news)
}

func (s *Supervisor) conclude(r *life, c *call, o *outcome) {
	err := o.Fault.asError()
	if errors.Is(err, contract.ErrBusy) && c.orphaned && !c.cancelled {
		c.sent = false // a newcomer took its place; it has been promised an answer, so it tries again
		return
	}
	if err == nil || o.Result.CachedTokens > 0 {
		s.ledger.start(r, c, o.Result.CachedTokens)
	}
	c.result.Stopped = o.Result.Stopped
	c.result.Drafted += o.Result.Drafted
	c.result.Accepted += o.Result.Accepted
	c.result.ExpertLookups += o.Result.ExpertLookups
	c.result.ExpertHits += o.Result.ExpertHits
	if errors.Is(err, contract.ErrStopped) {
		r.leave() // and the next engine takes the call
		return
	}
	r.advanced = r.advanced || err == nil
	s.finish(c, err)
}

// bury takes the calls back from an engine that is gone, and finds who is to blame.
func (s *Supervisor) bury(r *life) {
	sent, running := s.count(func(c *call) bool { return c.sent }), s.count(func(c *call) bool { return c.sent && c.running })
	for _, c := range slices.Clone(s.calls) {
		// One that was last seen waiting behind others is not a suspect.
		if c.sent && r.ready && !c.advanced && (c.running || running == 0) {
			c.deaths++
		}
		fatal := c.sent && sent == 1 && c.deaths >= fatalDeaths
		c.orphaned = c.orphaned || c.sent
		if c.sent = false; fatal {
			s.options.Log.Error("a request has taken down three engines without getting further, so it fails", "id", c.request.ID)
			s.finish(c, errFatalRequest)
		} else if c.cancelled {
			s.finish(c, nil)
		}
	}
	s.current = nil
	s.ledger.close()
}
