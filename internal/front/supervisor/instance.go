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
	// closingLimit is how long an engine gets to store its caches and exit.
	closingLimit = 15 * time.Second
	// unloadingLimit takes its place if the server goes on. It lets a hard disk store a few full contexts.
	unloadingLimit = 2 * time.Minute
	// exitLimit is how long a killed engine gets to give back its VRAM and files.
	// One that waits for a hung drive never does.
	exitLimit = 3 * time.Second
	// diagnosisLimit is how long an engine that is ending gets to give its stacks, its output or its exit status.
	diagnosisLimit = time.Second
	// suspiciousSilence is a few heartbeats.
	suspiciousSilence = 2 * time.Second
	// claimTime is how long an engine gets to ask for the arenas that it wants, once it has decided what to keep
	// in RAM. The others are then released.
	claimTime = 30 * time.Second
)

// instance is one engine process, from its start to its end. Only Run's goroutine changes it, and holds the
// supervisor's mutex when it changes a field that Generate reads.
type instance struct {
	*process
	number   int         // 0 for the first engine
	incoming chan *event // closed when the pipe ends
	watchdog watchdog

	opened   bool  // it has read the model's header
	ready    bool  // it has loaded the weights
	advanced bool  // it got a request further than any earlier engine
	failure  error // as it reported

	// Times by the watchdog's clock.
	placedAt     time.Duration // when it had decided what to keep in RAM
	closingAt    time.Duration // when it began to shut down, or 0
	loadLoggedAt time.Duration

	closingLimit time.Duration
}

// runInstance runs one engine to its end.
func (s *Supervisor) runInstance(ctx context.Context, number int) ending {
	p, err := startProcess(s.options.Args)
	if err != nil {
		return ending{cause: err, reported: true}
	}
	inst := &instance{
		process: p, number: number, incoming: make(chan *event, 64), watchdog: newWatchdog(s.options.Watchdog),
		closingLimit: closingLimit,
	}
	settings := s.options.Settings
	if s.policy.forceCPU {
		settings.Device = contract.DeviceCPU
	}
	p.send(greeting{Settings: settings, Heartbeat: inst.watchdog.tick})
	go inst.listen()
	s.locked(func() { s.current = inst })

	var stacks string
	stall := s.watch(ctx, inst)
	if stall != nil {
		stacks = s.askForStacks(inst)
	}
	last := s.Status()
	s.locked(func() { s.reclaimCalls(inst) })
	state := s.dispose(inst)

	end := ending{
		cause: inst.failure, reported: inst.failure != nil, ready: inst.ready, advanced: inst.advanced,
		lasted: inst.watchdog.now,
	}
	switch output := inst.printout(); {
	case stall != nil:
		end.cause = s.report("stall", stall, last, stacks+output)
	case inst.failure != nil: // it says all that there is to say
	case output != "" && ctx.Err() == nil:
		end.cause = s.report("crash", fmt.Errorf("the engine ended (%s%s)", state, crashLine(output)), last, output)
	default:
		end.cause = fmt.Errorf("the engine ended (%s)", state)
	}
	return end
}

func (inst *instance) listen() {
	defer close(inst.incoming)
	for {
		e := new(event)
		if inst.events.Decode(e) != nil {
			return
		}
		inst.incoming <- e
	}
}

// watch handles an engine's events until the engine has ended or must be killed. The error is the watchdog's.
func (s *Supervisor) watch(ctx context.Context, inst *instance) error {
	closing := ctx.Done()
	ticks := time.NewTicker(inst.watchdog.tick)
	defer ticks.Stop()
	for inst.failure == nil {
		select {
		case e, ok := <-inst.incoming:
			if !ok {
				await(inst.exited, diagnosisLimit) // for its own exit status
				return nil
			}
			if err := s.handle(inst, e); err != nil {
				return err
			}
		case <-closing:
			s.refuse(contract.ErrStopped)
			inst.send(command{Close: true})
			closing = nil
			if !inst.opened {
				return nil
			}
			if errors.Is(context.Cause(ctx), ErrUnloading) {
				inst.closingLimit = unloadingLimit
			}
			inst.noteClosing()
		case <-ticks.C:
			if err := inst.watchdog.advance(); err != nil {
				return err
			}
			if inst.isOver() {
				return nil
			}
			s.releaseUnclaimed(inst)
			s.logProgress(inst)
		}
	}
	return nil
}

// releaseUnclaimed frees the arenas of earlier engines that this one has shown no need for.
func (s *Supervisor) releaseUnclaimed(inst *instance) {
	now := inst.watchdog.now
	if !s.totals.last.Placed() {
		inst.placedAt = now
	} else if now-inst.placedAt > claimTime {
		s.arenas.keepOnly(inst.number)
	}
}

// noteClosing starts the engine's time to shut down. The added nanosecond keeps closingAt from being 0.
func (inst *instance) noteClosing() { inst.closingAt = cmp.Or(inst.closingAt, inst.watchdog.now+1) }

// isOver reports whether to stop waiting for an engine that has not closed its pipe.
func (inst *instance) isOver() bool {
	closing := inst.closingAt > 0
	if closing && inst.watchdog.now-inst.closingAt > inst.closingLimit {
		return true
	}
	return inst.watchdog.silence() > suspiciousSilence && (closing || inst.dying())
}

// handle acts on an event. The error is the watchdog's.
func (s *Supervisor) handle(inst *instance, e *event) error {
	for _, line := range e.Log {
		s.relay(inst, line)
	}
	if e.Release != "" {
		s.arenas.releaseKind(e.Release, inst.number)
	}
	if e.Arena != nil {
		inst.send(command{Arena: s.grant(inst, *e.Arena)})
	}
	s.locked(func() {
		if e.Opened != nil {
			inst.failure = s.open(*e.Opened)
			inst.opened = inst.failure == nil
		}
		if e.Status != nil {
			s.observe(inst, e.Status)
		}
		if c := s.call(e.Call); c != nil {
			s.deliver(inst, c, e)
		}
		if e.Status != nil || e.Done != nil {
			s.dispatch()
		}
	})
	inst.failure = cmp.Or(inst.failure, e.Failed.asError())
	return inst.watchdog.hear(e.Status)
}

func (s *Supervisor) grant(inst *instance, key arena.Key) *arenaGrant {
	a, err := s.arenas.get(key, inst.number)
	if err != nil {
		return &arenaGrant{Fault: newFault(err)}
	}
	handle, err := inst.tie.pass(a.Handle())
	return &arenaGrant{handle, newFault(err)}
}

// askForStacks returns the engine's stacks if it still answers. If not, they may turn up in its output.
func (s *Supervisor) askForStacks(inst *instance) string {
	if inst.watchdog.silence() < s.options.Watchdog {
		inst.send(command{Stacks: true})
		if stacks := inst.awaitStacks(); stacks != nil {
			return string(stacks)
		}
	}
	if inst.quit() {
		await(inst.exited, min(diagnosisLimit, s.options.Watchdog))
	}
	return ""
}

// awaitStacks discards all other events. It returns nil if no stacks come in time.
func (inst *instance) awaitStacks() []byte {
	timeUp := time.After(diagnosisLimit)
	for {
		select {
		case e, ok := <-inst.incoming:
			if !ok {
				return nil
			}
			if e.Stacks != nil {
				return e.Stacks
			}
		case <-timeUp:
			return nil
		}
	}
}

// dispose kills the process, and says how it ended.
func (s *Supervisor) dispose(inst *instance) string {
	defer func() { go inst.release() }()
	inst.kill()
	if !await(inst.exited, exitLimit) {
		s.options.Log.Warn(fmt.Sprintf("process %d was killed but is stuck in the kernel, most likely on a drive; "+
			"going on without waiting for it", inst.pid()))
		return "killed"
	}
	await(inst.printed, diagnosisLimit)
	return inst.cmd.ProcessState.String()
}

// release closes the pipes, and discards the events that are left so that listen can end.
func (inst *instance) release() {
	inst.abandon()
	for range inst.incoming { //nolint:revive // receiving is all the work
	}
}
