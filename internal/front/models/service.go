package models

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"strata/internal/contract"
	"strata/internal/files/statedir"
	"strata/internal/front/generate"
	"strata/internal/hub"
	"strata/internal/sys/mailbox"
)

// Phase is where a service's weights are.
type Phase int

// The phases.
const (
	// Starting lasts until the first load has ended.
	Starting Phase = iota
	Loaded
	// Unloading lasts while the answers in flight finish and the engine stores its prefixes.
	Unloading
	Unloaded
	// Loading is any load but the first.
	Loading
)

// ErrNotLoaded is wrapped by the error of a load that failed, other than the first. The service goes on.
var ErrNotLoaded = errors.New("the model could not be loaded")

// Options configure a Service.
type Options struct {
	// Settings are for the first model. Any other gets them without the files that they name.
	Settings contract.Settings
	Start    Starter
	Defaults generate.Defaults
	// IdleUnload is how long the model stays loaded after its last use. Zero is for ever.
	IdleUnload time.Duration
	// Ready, if set, is called once, when a model has first loaded. It must not block.
	Ready func(*generate.Model)
}

// Service serves one model at a time. Its Slot keeps the model while the weights are unloaded, so that requests can be
// checked and tokenised.
//
// Run's goroutine alone starts and stops engines, one change after another. A request holds a Lease, so that:
//   - the model that tokenised it answers it, since a switch waits for every lease;
//   - its engine stays until it is answered, since an unload waits for the leases that are running;
//   - it gets its turn, since each change lets through all the leases that waited for it before the next begins.
type Service struct {
	Slot
	options Options
	// log is shared by all who write to the state folder, so that they warn of it once.
	log      *slog.Logger
	commands chan func(context.Context)
	changed  mailbox.Signal // a lease has begun to wait, or has ended
	unnamed  bool           // the first model was the default one

	// Only Run's goroutine writes current, engine, phase and switching, so it reads them without the mutex.
	mutex     sync.Mutex
	current   *servedModel   // nil until the first has been opened
	engine    *runningEngine // the current model's, or nil
	phase     Phase
	switching bool // new leases wait
	leases    []*Lease
	lastUsed  time.Time
	abandon   func()          // ends a load that only waiting requests need, if one is under way
	resting   contract.Status // the status without an engine, with the totals of all that have ended
	known     []modelFile     // those that have been served, from the first on
}

// NewService returns a service that has yet to Run.
func NewService(o Options) *Service {
	return &Service{
		options:  o,
		log:      statedir.WarnOnce(slog.Default()),
		commands: make(chan func(context.Context)),
		changed:  mailbox.NewSignal(),
	}
}

func (s *Service) locked(f func()) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	f()
}

// Run fetches and loads a model, and serves until ctx ends. It fails if that first load does.
func (s *Service) Run(ctx context.Context, name string) error {
	defer s.Set(nil)
	defer s.stopEngine()
	if err := s.loadFirst(ctx, name); err != nil {
		return err
	}
	for ctx.Err() == nil {
		var engineEnded <-chan struct{}
		if s.engine != nil {
			engineEnded = s.engine.ended
		}
		select {
		case <-ctx.Done():
		case <-engineEnded:
			return s.engine.failure
		case command := <-s.commands:
			command(ctx)
		case <-s.changed:
			s.loadOnDemand(ctx)
		case <-s.idleAlarm():
			s.unloadIfIdle(ctx)
		}
	}
	return nil
}

// do has Run's goroutine make a change, after those before it. Once begun, it goes on even if ctx ends.
func (s *Service) do(ctx context.Context, change func(context.Context) error) (name string, err error) {
	type outcome struct {
		name string
		err  error
	}
	done := make(chan outcome, 1)
	command := func(ctx context.Context) {
		err := change(ctx)
		if ctx.Err() != nil {
			err = contract.ErrStopped
		}
		done <- outcome{s.current.source.Name, err}
	}
	select {
	case s.commands <- command:
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
	select {
	case o := <-done:
		return o.name, o.err
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

// Unload frees the model's memory once the answers in flight have finished, and returns its name.
func (s *Service) Unload(ctx context.Context) (name string, err error) {
	s.locked(func() {
		if s.abandon != nil && s.count(waiting) == 0 {
			s.abandon()
		}
	})
	return s.do(ctx, s.unload)
}

// Load loads the current model, if it is not loaded, and returns its name.
func (s *Service) Load(ctx context.Context) (name string, err error) {
	return s.do(ctx, s.ensureLoaded)
}

// Switch serves another model from now on, and returns its name. If that can't be loaded, the old one stays.
func (s *Service) Switch(ctx context.Context, source hub.Resolved) (name string, err error) {
	return s.do(ctx, func(ctx context.Context) error { return s.switchTo(ctx, source) })
}

// State describes a service, apart from what its model's engine reports.
type State struct {
	Phase      Phase
	Path       string // of the model's file; empty until that has been opened
	IdleUnload time.Duration
}

// State never waits for a change.
func (s *Service) State() State {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	state := State{Phase: s.phase, IdleUnload: s.options.IdleUnload}
	if s.current != nil {
		state.Path = s.current.file.path
	}
	return state
}
