package models

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"strata/internal/files/statedir"
	"strata/internal/hub"
	"strata/internal/text/units"
)

// These are the changes that a service's own goroutine makes: loads, unloads and switches.

// errAbandoned ends a load that an unload has made pointless.
var errAbandoned = errors.New("the load was abandoned")

// need says who wants a load, and so whether an unload may cut it short.
type need bool

const (
	forRequests need = false // if none is waiting, nobody does
	forCommand  need = true
)

func (s *Service) enter(p Phase) { s.locked(func() { s.phase = p }) }

func (s *Service) loadFirst(ctx context.Context, name string) error {
	s.unnamed = name == ""
	source, err := hub.Resolve(ctx, name, hubOptions(s.options.Settings))
	if err != nil {
		return err
	}
	file, err := s.identify(source)
	if err != nil {
		return err
	}
	s.noteKnown(file)
	m, err := s.prepare(ctx, file)
	if err != nil {
		return err
	}
	err = s.load(ctx, m, forRequests)
	if errors.Is(err, errAbandoned) {
		s.rest()
		return nil
	}
	return err
}

// load starts an engine and waits for its weights. The model is the current one from when the engine has opened it.
func (s *Service) load(ctx context.Context, m *servedModel, n need) error {
	e, err := startEngine(ctx, s.options.Start, m.header, s.log)
	if err != nil {
		return err
	}
	loading, abandon := context.WithCancelCause(e.ctx)
	defer abandon(nil)
	s.locked(func() {
		s.current = m
		s.engine = e
		m.vocab = e.Vocab()
		if n == forRequests {
			s.abandon = func() { abandon(errAbandoned) }
		}
	})
	s.Set(m.model)
	err = awaitWeights(loading, m.source.Name, e)
	s.locked(func() { s.abandon = nil })
	if err != nil {
		err = e.stopAfter(context.Cause(loading))
		s.stopEngine()
		return err
	}
	s.noteLoaded(m)
	s.locked(func() {
		s.phase = Loaded
		s.lastUsed = time.Now()
		s.endWaits(nil)
	})
	s.announce(m)
	return nil
}

// noteLoaded makes a model the default for the next start, and one that can be switched back to.
func (s *Service) noteLoaded(m *servedModel) {
	if m.hasLoaded {
		return
	}
	m.hasLoaded = true
	s.noteKnown(m.file)
	settings := s.options.Settings
	switch {
	case settings.StateDir == "":
		s.log.Warn("there is no state folder, so this model will not be the default next time; --state-dir names one")
	case s.unnamed && s.settingsFor(m.file) != settings:
		// The same command would apply the first model's files to this one.
		slog.Info(m.source.Name + " will not be the default next time, since the settings name another model's files")
	default:
		if err := hub.Remember(settings.StateDir, m.source); err != nil {
			statedir.Open(settings.FS(), settings.StateDir, s.log).ReportUnwritable(err)
		}
	}
}

func (s *Service) announce(m *servedModel) {
	if ready := s.options.Ready; ready != nil {
		s.options.Ready = nil
		ready(m.model)
		return
	}
	slog.Info(fmt.Sprintf("loaded %s on %s, with a context of %s tokens",
		m.source.Name, s.engine.Status().Device, units.Count(s.engine.Context())))
}

// stopEngine returns when the engine, if there is one, has stored its prefixes and given back its memory.
func (s *Service) stopEngine() {
	e := s.engine
	if e == nil {
		return
	}
	_ = e.stopAfter(nil) // whoever cares why it ended has asked
	s.locked(func() {
		// A load that failed or was abandoned says little about the context that the next one will have.
		if s.phase == Loaded || s.phase == Unloading || s.current.context == 0 {
			s.current.context = e.Context()
		}
		s.resting = atRest(s.resting, e.Status())
		s.engine = nil
	})
}

// rest enters the phase Unloaded, once there is no engine.
func (s *Service) rest() {
	debug.FreeOSMemory()
	s.enter(Unloaded)
	s.changed.Notify() // requests may have come meanwhile
}

// reload loads the current model from its files as they are now.
func (s *Service) reload(ctx context.Context, n need) error {
	s.enter(Loading)
	m, err := s.refresh(ctx, s.current)
	if err == nil {
		err = s.load(ctx, m, n)
	}
	if err == nil {
		return nil
	}
	if !errors.Is(err, errAbandoned) && ctx.Err() == nil {
		err = fmt.Errorf("%w: %w", ErrNotLoaded, err)
		slog.Error(err.Error() + "; the next request tries again")
		s.locked(func() {
			s.phase = Unloaded // by the time that a client hears of the failure
			s.endWaits(err)
		})
	}
	s.rest()
	return err
}

func (s *Service) loadOnDemand(ctx context.Context) {
	var wanted bool
	s.locked(func() { wanted = s.phase == Unloaded && s.count(waiting) > 0 })
	if wanted && ctx.Err() == nil {
		slog.Info("loading " + s.current.source.Name + " for a request")
		_ = s.reload(ctx, forRequests) // the requests get the error
	}
}

func (s *Service) ensureLoaded(ctx context.Context) error {
	if s.phase == Unloaded {
		return s.reload(ctx, forCommand)
	}
	s.locked(func() { s.lastUsed = time.Now() })
	return nil
}

// awaitLeases waits until no lease is in any of the given states.
func (s *Service) awaitLeases(ctx context.Context, states ...leaseState) error {
	for first := true; ; first = false {
		s.loadOnDemand(ctx)
		var left int
		s.locked(func() { left = s.count(states...) })
		if left == 0 {
			return nil
		}
		if first {
			slog.Info("finishing the requests in flight first", "requests", left)
		}
		select {
		case <-s.changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *Service) unload(ctx context.Context) error {
	if s.phase == Unloaded {
		return nil
	}
	s.enter(Unloading)
	if err := s.awaitLeases(ctx, running); err != nil {
		return err
	}
	s.stopEngine()
	s.rest()
	slog.Info("unloaded " + s.current.source.Name + "; the next request loads it again")
	return nil
}

// idleTimeLeft is how long the model has yet to stay unused before it is unloaded, if that is how things stand.
func (s *Service) idleTimeLeft() (left time.Duration, idle bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	limit := s.options.IdleUnload
	return limit - time.Since(s.lastUsed), limit > 0 && s.phase == Loaded && len(s.leases) == 0
}

func (s *Service) idleAlarm() <-chan time.Time {
	if left, idle := s.idleTimeLeft(); idle {
		return time.After(left)
	}
	return nil
}

func (s *Service) unloadIfIdle(ctx context.Context) {
	if left, idle := s.idleTimeLeft(); idle && left <= 0 {
		slog.Info(fmt.Sprintf("no request has come for %v", s.options.IdleUnload))
		_ = s.unload(ctx) // it fails only if the service is stopping
	}
}

func (s *Service) switchTo(ctx context.Context, source hub.Resolved) error {
	old := s.current
	failure := func(err error) error {
		err = fmt.Errorf("%w, so %s stays: %w", ErrNotLoaded, old.source.Name, err)
		slog.Error(err.Error())
		return err
	}
	file, err := s.identify(source)
	if err != nil {
		return failure(err)
	}
	if file.is(old.file) {
		return s.ensureLoaded(ctx)
	}
	// What the header shows to be wrong is found before any request is held up.
	m, err := s.prepare(ctx, file)
	if err == nil {
		err = m.textFault
	}
	if err != nil {
		return failure(err)
	}

	slog.Info(fmt.Sprintf("switching from %s to %s", old.source.Name, source.Name))
	s.locked(func() { s.switching = true })
	defer s.locked(s.endSwitch)
	if err := s.awaitLeases(ctx, bound, waiting, running); err != nil {
		return err
	}
	wasLoaded := s.phase == Loaded
	if wasLoaded {
		s.enter(Unloading)
		s.stopEngine()
	}
	s.locked(func() {
		s.phase = Loading
		s.resting.WeightBytes = 0
	})
	err = s.load(ctx, m, forCommand)
	if err == nil || ctx.Err() != nil {
		return err
	}
	err = failure(err)
	s.goBack(ctx, old, wasLoaded)
	return err
}

// goBack restores the model that a failed switch was to replace.
func (s *Service) goBack(ctx context.Context, old *servedModel, wasLoaded bool) {
	s.locked(func() {
		s.current = old
		s.resting.WeightBytes = 0
	})
	s.Set(old.model)
	if wasLoaded {
		_ = s.reload(ctx, forCommand) // it logs a failure, and the next request tries again
	} else {
		s.rest()
	}
}
