package supervisor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"strata/internal/contract"
	"strata/internal/sys/mailbox"
)

const (
	// cancelLimit is how long the engine gets to report the usage of a cancelled request.
	cancelLimit = time.Second
	// minHeld is how many new requests can wait for a restart, however short the engine's own queue is.
	minHeld = 64
	// maxCrashes is how many engines may end on a request that gets no further, before the request fails. It runs alone
	// on the last of them, so that it can't be blamed for a crash that another request caused.
	maxCrashes = 3
)

// call is a request in flight. The supervisor's mutex guards it.
type call struct {
	serial  uint64
	request contract.Request // Answered grows as tokens come
	scored  int              // the prompt's log-probabilities that have come

	// Its state on the current engine.
	sent, running, advanced bool
	repeats                 int           // log-probabilities of the prompt that this engine will send again
	loggedAt                time.Duration // of its last progress line, by the watchdog's clock

	// Its state across engines.
	submitted, cancelled bool
	firstEngine          *instance         // the first that was seen to start it
	furthest             contract.Progress // the most prompt tokens and table rows that any engine has reported
	crashes              int               // engines that have ended on it since it last advanced

	tokens *mailbox.Box[contract.Token] // for the caller; closed with the call's error
	result contract.Result
	done   bool
}

// Generate runs a request, on as many engines as it takes, and calls emit once with each token. The work stops if ctx
// ends or emit returns an error.
func (s *Supervisor) Generate(
	ctx context.Context, r contract.Request, emit func(contract.Token) error,
) (contract.Result, error) {
	c, err := s.accept(r)
	if err != nil {
		return contract.Result{}, err
	}
	err = c.tokens.Receive(ctx, emit)
	s.cancel(c)
	return c.result, err
}

func (s *Supervisor) accept(r contract.Request) (*call, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.refusal != nil {
		return nil, s.refusal
	}
	held := s.count(func(c *call) bool { return !c.submitted })
	if !r.Admitted && held >= max(s.totals.last.QueueLimit, minHeld) {
		return nil, contract.ErrBusy
	}
	s.serial++
	r.Answered = slices.Clone(r.Answered)
	c := &call{serial: s.serial, request: r, tokens: mailbox.New[contract.Token]()}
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
	compare := func(c *call, serial uint64) int { return cmp.Compare(c.serial, serial) }
	if i, ok := slices.BinarySearchFunc(s.calls, serial, compare); ok {
		return s.calls[i]
	}
	return nil
}

// cancel ends a call, unless it has ended. If an engine has the call, it first gets a moment to report the usage.
func (s *Supervisor) cancel(c *call) {
	s.mutex.Lock()
	c.cancelled = true
	inEngine := c.sent && !c.done
	if inEngine {
		s.current.send(command{Cancel: c.serial})
	}
	s.mutex.Unlock()

	if inEngine {
		await(c.tokens.Closed(), cancelLimit)
	}

	s.mutex.Lock()
	defer s.mutex.Unlock()
	if !c.done {
		s.finish(c, nil)
		s.dispatch()
	}
}

func (s *Supervisor) finish(c *call, err error) {
	s.calls = slices.DeleteFunc(s.calls, func(other *call) bool { return other == c })
	c.done = true
	c.tokens.Close(err)
}

// dispatch sends the engine the requests that may go now. A restarted engine gets none until it is ready, so that they
// are not blamed if it crashes while loading.
func (s *Supervisor) dispatch() {
	inst := s.current
	if inst == nil || !inst.opened || inst.number > 0 && !inst.ready {
		return
	}
	// A request on its last try runs alone.
	if i := slices.IndexFunc(s.calls, func(c *call) bool { return c.crashes >= maxCrashes-1 }); i >= 0 {
		inst.submit(s.calls[i])
		return
	}
	// Requests that were running go first, to get their places back. The rest follow with the engine's next status.
	resuming := s.count(func(c *call) bool { return !c.sent && c.firstEngine != nil }) > 0
	for _, c := range s.calls {
		if c.firstEngine != nil || !resuming {
			inst.submit(c)
		}
	}
}

func (inst *instance) submit(c *call) {
	if c.sent {
		return
	}
	request := c.request
	request.ID = c.serial
	request.Pictures = nil
	for _, p := range c.request.Pictures {
		inst.send(command{Picture: &p})
	}
	inst.send(command{Submit: &request})
	c.submitted = true
	c.sent = true
	c.running = true
	c.advanced = false
	c.repeats = c.scored
	c.loggedAt = 0
}

// noteAdvance records that a call has got further than on any earlier engine, which clears it of their crashes.
func (inst *instance) noteAdvance(c *call) {
	inst.advanced = true
	c.advanced = true
	c.crashes = 0
}

// deliver acts on a call's token or end.
func (s *Supervisor) deliver(inst *instance, c *call, e *event) {
	if e.Done != nil {
		s.conclude(inst, c, e.Done)
		return
	}
	switch t := e.Token; {
	case !t.InPrompt:
		c.request.Answered = append(c.request.Answered, t.ID)
		s.totals.generated++
	case c.repeats > 0:
		c.repeats--
		return
	default:
		c.scored++
	}
	s.totals.countPrompt(inst, c, 0)
	c.running = true
	inst.noteAdvance(c)
	c.tokens.Put(*e.Token)
}

// conclude acts on the engine's report that a call has ended. The call may yet go on, on another engine.
func (s *Supervisor) conclude(inst *instance, c *call, o *outcome) {
	err := o.Fault.asError()
	if err == nil || o.Result.CachedTokens > 0 {
		s.totals.countPrompt(inst, c, o.Result.CachedTokens)
	}
	c.result.Stopped = o.Result.Stopped
	c.result.Drafted += o.Result.Drafted
	c.result.Accepted += o.Result.Accepted
	c.result.ExpertLookups += o.Result.ExpertLookups
	c.result.ExpertHits += o.Result.ExpertHits
	if errors.Is(err, contract.ErrStopped) {
		inst.noteClosing() // and the next engine takes the call
		return
	}
	inst.advanced = inst.advanced || err == nil
	s.finish(c, err)
}

// reclaimCalls takes the calls back from an engine that has ended, and counts the crash against those that may have
// caused it.
func (s *Supervisor) reclaimCalls(inst *instance) {
	sent := s.count(func(c *call) bool { return c.sent })
	running := s.count(func(c *call) bool { return c.sent && c.running })
	for _, c := range slices.Clone(s.calls) {
		// One that was last seen waiting behind others is not a suspect.
		if c.sent && inst.ready && !c.advanced && (c.running || running == 0) {
			c.crashes++
		}
		fatal := c.sent && sent == 1 && c.crashes >= maxCrashes
		c.request.Admitted = c.request.Admitted || c.sent
		c.sent = false
		if fatal {
			s.options.Log.Error("a request has taken down three engines without getting further, so it fails",
				"id", c.request.ID)
			s.finish(c, contract.ErrFatalRequest)
		} else if c.cancelled {
			s.finish(c, nil)
		}
	}
	s.current = nil
	s.totals.endEngine()
}
