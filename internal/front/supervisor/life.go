package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"strata/internal/contract"
	"strata/internal/sys/arena"
)

const (
	// closingLimit is for an engine to store its caches and leave.
	closingLimit = 15 * time.Second
	// exitLimit is for a killed engine to give back its VRAM and files. One that waits for a hung drive never does.
	exitLimit = 3 * time.Second
	// lastWordsLimit is for an engine to give its stacks.
	lastWordsLimit = time.Second
	// suspiciousSilence is a few heartbeats.
	suspiciousSilence = 2 * time.Second
	// claimTime is for an engine that is ready to ask for the arenas that it wants, some of which it opens late.
	claimTime = 30 * time.Second
)

// life is one engine, from its start to its end. Only Run's goroutine changes it, and what Generate reads of it under
// the supervisor's mutex.
type life struct {
	*process
	number   int
	incoming chan *event // closed when the pipe ends
	dog      watchdog

	opened, ready, advanced bool
	// The watchdog's times at which it became ready and began to leave, or 0.
	readyAt, leavingAt time.Duration
	reloadLogged       time.Duration
	failure            error // as it reported
}

// live runs an engine to its end.
func (s *Supervisor) live(ctx context.Context, number int) ending {
	p, err := startProcess(s.options.Args)
	if err != nil {
		return ending{cause: err, reported: true}
	}
	r := &life{process: p, number: number, incoming: make(chan *event, 64), dog: newWatchdog(s.options.Watchdog)}
	settings := s.options.Settings
	if s.policy.forceCPU {
		settings.Device = contract.DeviceCPU
	}
	p.send(greeting{Settings: settings, Heartbeat: r.dog.tick})
	go r.listen()
	s.locked(func() { s.current = r })

	var stacks string
	stall := s.watch(ctx, r)
	if stall != nil {
		stacks = s.askForStacks(r)
	}
	last := s.Status()
	s.locked(func() { s.bury(r) })
	state := s.dispose(r)

	end := ending{cause: r.failure, reported: r.failure != nil, ready: r.ready, advanced: r.advanced, lasted: r.dog.now}
	switch output := r.printout(); {
	case stall != nil:
		end.cause = s.report("stall", stall, last, stacks+output)
	case r.failure != nil:
	case output != "" && ctx.Err() == nil:
		end.cause = s.report("crash", fmt.Errorf("the engine ended (%s%s)", state, crashLine(output)), last, output)
	default:
		end.cause = fmt.Errorf("the engine ended (%s)", state)
	}
	return end
}

func (r *life) listen() {
	defer close(r.incoming)
	for {
		e := new(event)
		if r.events.Decode(e) != nil {
			return
		}
		r.incoming <- e
	}
}

// watch returns when the engine is gone or must go. The error is the watchdog's.
func (s *Supervisor) watch(ctx context.Context, r *life) error {
	ticks, closing := time.NewTicker(r.dog.tick), ctx.Done()
	defer ticks.Stop()
	for r.failure == nil {
		select {
		case e, ok := <-r.incoming:
			if !ok {
				await(r.exited, lastWordsLimit) // for its own exit status
				return nil
			}
			if err := s.handle(r, e); err != nil {
				return err
			}
		case <-closing:
			s.refuse(contract.ErrStopped)
			r.send(command{Close: true})
			if closing = nil; !r.opened {
				return nil
			}
			r.leave()
		case <-ticks.C:
			if err := r.dog.advance(); err != nil {
				return err
			}
			if r.isOver() {
				return nil
			}
			// The table asks for its arenas once it has chosen a mode, which takes as long as the drive does.
			if !r.ready || s.ledger.last.Table.Mode == contract.TableAuto {
				r.readyAt = r.dog.now
			} else if r.dog.now-r.readyAt > claimTime {
				s.arenas.keepOnly(r.number)
			}
			s.logProgress(r)
		}
	}
	return nil
}

func (r *life) leave() { r.leavingAt = cmp.Or(r.leavingAt, r.dog.now+1) }

// isOver reports whether an engine that has not closed its pipe is past waiting for.
func (r *life) isOver() bool {
	leaving := r.leavingAt > 0
	return leaving && r.dog.now-r.leavingAt > closingLimit || r.dog.silence() > suspiciousSilence && (leaving || r.dying())
}

// handle acts on an event. The error is the watchdog's.
func (s *Supervisor) handle(r *life, e *event) error {
	for _, line := range e.Log {
		s.relay(r, line)
	}
	if e.Release != "" {
		s.arenas.releaseKind(e.Release, r.number)
	}
	if e.Arena != nil {
		r.send(command{Arena: s.grant(r, *e.Arena)})
	}
	s.locked(func() {
		if e.Opened != nil {
			r.failure = s.open(*e.Opened)
			r.opened = r.failure == nil
		}
		if e.Status != nil {
			s.observe(r, e.Status)
		}
		if c := s.call(e.Call); c != nil {
			s.deliver(r, c, e)
		}
		if e.Status != nil && e.Done == nil || e.Done != nil && !errors.Is(e.Done.Fault.asError(), contract.ErrBusy) {
			s.dispatch()
		}
	})
	r.failure = cmp.Or(r.failure, e.Failed.asError())
	return r.dog.hear(e.Status)
}

func (s *Supervisor) grant(r *life, key arena.Key) *arenaGrant {
	a, err := s.arenas.get(key, r.number)
	if err != nil {
		return &arenaGrant{Fault: newFault(err)}
	}
	handle, err := r.tie.pass(a.Handle())
	return &arenaGrant{handle, newFault(err)}
}

// askForStacks returns them if the engine still answers. If not, they may turn up in its output.
func (s *Supervisor) askForStacks(r *life) string {
	limit := min(lastWordsLimit, s.options.Watchdog)
	if r.dog.silence() < s.options.Watchdog {
		r.send(command{Stacks: true})
		for timeUp, waiting := time.After(lastWordsLimit), true; waiting; {
			select {
			case e, ok := <-r.incoming:
				if waiting = ok; ok && e.Stacks != nil {
					return string(e.Stacks)
				}
			case <-timeUp:
				waiting = false
			}
		}
	}
	if r.quit() {
		await(r.exited, limit)
	}
	return ""
}

// dispose kills the process, and says how it ended.
func (s *Supervisor) dispose(r *life) string {
	defer func() {
		go func() {
			r.abandon()
			for open := true; open; { // lets listen end
				_, open = <-r.incoming
			}
		}()
	}()
	if r.kill(); !await(r.exited, exitLimit) {
		s.options.Log.Warn(fmt.Sprintf("process %d was killed but is stuck in the kernel, most likely on a drive; going on without waiting for it", r.pid()))
		return "killed"
	}
	await(r.printed, lastWordsLimit)
	return r.cmd.ProcessState.String()
}
