package models

import (
	"context"
	"fmt"
	"slices"
	"time"

	"strata/internal/contract"
	"strata/internal/front/generate"
)

// errReplaced ends a request that was tokenised for what the model's file used to hold.
var errReplaced = fmt.Errorf("%w: its file has changed since this request was read; send the request again",
	ErrNotLoaded)

// leaseState is how far a lease has got.
type leaseState int

const (
	blocked leaseState = iota // it waits for a switch to end, and has no model yet
	bound                     // its request is being tokenised
	waiting                   // it waits for the weights
	running
	failed
)

// Lease is one request's hold on a model. Its methods are for that request's goroutine.
type Lease struct {
	service *Service
	// woken gets the end of each wait.
	woken  chan error
	waited bool

	// The service's mutex guards these.
	state    leaseState
	model    *servedModel
	progress contract.Progress
}

// count returns how many leases are in any of the given states. The caller holds the mutex.
func (s *Service) count(states ...leaseState) (n int) {
	for _, l := range s.leases {
		if slices.Contains(states, l.state) {
			n++
		}
	}
	return n
}

// isFull reports whether as many requests wait as an engine would take. The caller holds the mutex.
func (s *Service) isFull() bool {
	settings := s.options.Settings.WithDefaults()
	return s.count(blocked, waiting) >= settings.Queue+settings.Parallel
}

// Lease begins a request, once the Slot has a model. The lease must be released.
func (s *Service) Lease() (*Lease, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.switching && s.isFull() {
		return nil, contract.ErrBusy
	}
	l := &Lease{service: s, woken: make(chan error, 1), waited: s.switching}
	s.leases = append(s.leases, l)
	if !s.switching {
		l.bind()
	}
	return l, nil
}

func (l *Lease) bind() {
	l.state = bound
	l.model = l.service.current
	l.woken <- nil
}

// endSwitch gives the leases that waited for it their model. The caller holds the mutex.
func (s *Service) endSwitch() {
	s.switching = false
	for _, l := range s.leases {
		if l.state == blocked {
			l.bind()
		}
	}
}

// endWaits lets the leases that waited for a load run, or gives them its error. The caller holds the mutex.
func (s *Service) endWaits(loadErr error) {
	for _, l := range s.leases {
		if l.state == waiting {
			l.woken <- l.run(loadErr)
		}
	}
}

// run lets a lease use the engine, unless there is an error or the engine has another model.
func (l *Lease) run(err error) error {
	if err == nil && !l.model.isCurrent() {
		err = errReplaced
	}
	l.state = running
	if err != nil {
		l.state = failed
	}
	return err
}

func (l *Lease) await(ctx context.Context) error {
	select {
	case err := <-l.woken:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// HasWaited reports whether the request was held up by a switch or a load, or is now. It then has its place in the
// engine's queue.
func (l *Lease) HasWaited() bool { return l.waited }

// Model waits for any switch to end, and returns the model that will answer the request. If ctx ends first, it may be
// called again.
func (l *Lease) Model(ctx context.Context) (*generate.Model, error) {
	if err := l.await(ctx); err != nil {
		return nil, err
	}
	return l.model.model, nil
}

// AwaitWeights follows Model. It loads the weights if need be, and keeps them loaded until the lease is released.
// Meanwhile, the status shows the request as given.
func (l *Lease) AwaitWeights(ctx context.Context, shown contract.Progress) error {
	s := l.service
	s.locked(func() {
		switch {
		case s.phase == Loaded:
			l.woken <- l.run(nil)
		case !l.waited && s.isFull():
			l.woken <- l.run(contract.ErrBusy)
		default:
			l.state = waiting
			l.progress = shown
			l.waited = true
			s.changed.Notify()
		}
	})
	return l.await(ctx)
}

// Release ends the lease.
func (l *Lease) Release() {
	s := l.service
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if l.state == running {
		s.lastUsed = time.Now()
	}
	s.leases = slices.DeleteFunc(s.leases, func(other *Lease) bool { return other == l })
	s.changed.Notify()
}
