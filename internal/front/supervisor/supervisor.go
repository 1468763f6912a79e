// Package supervisor runs the engine in a child process, and hides that process's crashes and stalls from clients.
//
// The front process holds all that must outlive an engine: each request with the tokens that it has got so far, and the
// arenas with the weights. It reads only the header of a model file and never waits for the engine without a limit,
// so it answers whatever the engine or the drive does.
package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"strata/internal/contract"
	"strata/internal/files/statedir"
	"strata/internal/text/units"
)

// ErrUnloading is a cause for ending Run's context. The engine then has longer to store its caches than at a shutdown.
var ErrUnloading = errors.New("the model is being unloaded")

// Options configure a Supervisor.
type Options struct {
	// Args make this program call Host, which hands the Settings on.
	Args     []string
	Settings contract.Settings
	// Watchdog is how long an engine may be silent, or have work to compute and get no further. Zero is for ever.
	Watchdog time.Duration
	// Log must not block.
	Log *slog.Logger
}

// Supervisor is an engine whose process is replaced when it dies or stalls.
type Supervisor struct {
	options   Options
	reports   *statedir.Dir
	reporting chan struct{} // holds a value while a report is being written
	opened    chan struct{}

	// Only Run's goroutine uses these.
	policy       policy
	arenas       arenas
	startupLines map[string]bool // what the first engine logged while it loaded

	mutex   sync.Mutex
	model   modelInfo // of the latest engine that opened the model
	current *instance // nil between engines
	calls   []*call   // by serial
	serial  uint64
	refusal error // why no request is taken for now
	totals  totals
}

// New returns a supervisor that has yet to Run.
func New(o Options) *Supervisor {
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	return &Supervisor{
		options:      o,
		reports:      statedir.Open(o.Settings.FS(), o.Settings.StateDir, nil),
		reporting:    make(chan struct{}, 1),
		opened:       make(chan struct{}),
		arenas:       arenas{},
		startupLines: map[string]bool{},
	}
}

// Opened is closed once an engine has read the model's header. Context and Vocab are known from then on.
func (s *Supervisor) Opened() <-chan struct{} { return s.opened }

// Context is the most tokens that a prompt and its answer may have together. It follows from the engine's memory plan,
// so a restart may change it.
func (s *Supervisor) Context() int {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.model.Context
}

// Vocab is the number of token ids.
func (s *Supervisor) Vocab() int {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.model.Vocab
}

func (s *Supervisor) locked(f func()) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	f()
}

// Run keeps an engine running. It returns nil once ctx ends, or else the reason why the model could never be loaded.
func (s *Supervisor) Run(ctx context.Context) error {
	defer s.arenas.keepOnly(-1)
	defer s.refuse(contract.ErrStopped)
	for number := 0; ; number++ {
		end := s.runInstance(ctx, number)
		if ctx.Err() != nil {
			return nil
		}
		next := s.policy.after(end)
		if next.giveUp {
			return end.cause
		}
		s.announce(end.cause, next)
		if next.outage {
			outage := newFault(contract.ErrUnavailable)
			outage.Message = "the model can't be loaded for now: " + end.cause.Error()
			s.refuse(outage)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(next.delay):
		}
	}
}

func (s *Supervisor) announce(cause error, next decision) {
	plan := "starting another engine"
	if next.delay >= time.Second {
		plan += fmt.Sprintf(" in %v", next.delay.Round(time.Second))
	}
	s.options.Log.Warn(fmt.Sprintf("%v; %s", cause, plan))
	if next.leaveGPU {
		s.options.Log.Warn("the GPU was lost twice in a row, so the model runs on the CPU from now on; " +
			"the GPU is tried again after `strata unload`, or a restart of the server")
	}
}

// refuse fails the requests in flight, and new ones until an engine has opened the model.
func (s *Supervisor) refuse(reason error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.refusal = reason
	for len(s.calls) > 0 {
		s.finish(s.calls[0], reason)
	}
}

var errOtherModel = errors.New("its files have changed and may hold another model; " +
	"to use them, run `strata unload` or restart the server")

// open notes that an engine has read the model's header. The front keeps its tokenizer and its answers across
// restarts, so the model must stay the same.
func (s *Supervisor) open(found modelInfo) error {
	switch {
	case s.model == modelInfo{}:
		close(s.opened)
	case found.Identity != s.model.Identity || found.Vocab != s.model.Vocab:
		return errOtherModel
	case found.Context != s.model.Context:
		s.options.Log.Warn(fmt.Sprintf("the context is now %s tokens; before the restart it was %s",
			units.Count(found.Context), units.Count(s.model.Context)))
	}
	s.model = found
	s.refusal = nil
	return nil
}
