package models

import (
	"context"
	"slices"

	"strata/internal/contract"
	"strata/internal/front/supervisor"
	"strata/internal/hub"
)

// servedModel is a model of a service, whether or not its weights are loaded. It is the Engine of its generate.Model,
// and stands for whichever engine runs it now.
type servedModel struct {
	*header
	service   *Service
	file      modelFile
	hasLoaded bool

	// context and vocab are as its last engine had them. The service's mutex guards them.
	context, vocab int
}

// prepare reads a model's header.
func (s *Service) prepare(ctx context.Context, file modelFile) (*servedModel, error) {
	h, err := readHeader(ctx, file.source, s.settingsFor(file), nil)
	if err != nil {
		return nil, err
	}
	return s.serve(h, file), nil
}

// refresh reads a model's header again. The result is another model if the header or the tower has changed.
func (s *Service) refresh(ctx context.Context, m *servedModel) (*servedModel, error) {
	h, err := readHeader(ctx, m.source, s.settingsFor(m.file), m.header)
	switch {
	case err != nil:
		return nil, err
	case h.model != m.model:
		return s.serve(h, m.file), nil
	}
	m.settings = h.settings
	return m, nil
}

func (s *Service) serve(h *header, file modelFile) *servedModel {
	m := &servedModel{header: h, service: s, file: file}
	h.model.Engine = m
	h.model.Defaults = s.options.Defaults
	return m
}

// settingsFor leaves out the files that were named for the first model, unless this is that model.
func (s *Service) settingsFor(file modelFile) contract.Settings {
	settings := s.options.Settings
	if !file.is(s.knownFiles()[0]) {
		settings.Draft = ""
		settings.Table = ""
		if settings.Tower != hub.NoTower {
			settings.Tower = ""
		}
		settings.ExpertProfile = ""
	}
	return settings
}

// isCurrent reports whether the model's tokens mean the same to the current one. The caller holds the mutex.
func (m *servedModel) isCurrent() bool { return m.digest == m.service.current.digest }

// engine returns the model's engine, or nil. The caller holds the mutex.
func (m *servedModel) engine() *runningEngine {
	if !m.isCurrent() {
		return nil
	}
	return m.service.engine
}

// Generate is for a request whose lease is running.
func (m *servedModel) Generate(
	ctx context.Context, r contract.Request, emit func(contract.Token) error,
) (contract.Result, error) {
	var e *runningEngine
	m.service.locked(func() { e = m.engine() })
	if e == nil {
		return contract.Result{}, contract.ErrStopped
	}
	return e.Generate(ctx, r, emit)
}

func (m *servedModel) Context() int {
	m.service.mutex.Lock()
	defer m.service.mutex.Unlock()
	if e := m.engine(); e != nil {
		return e.Context()
	}
	return m.context
}

func (m *servedModel) Vocab() int {
	m.service.mutex.Lock()
	defer m.service.mutex.Unlock()
	return m.vocab
}

// Status has the totals of all the service's engines. Requests that wait for a change count as queued.
func (m *servedModel) Status() contract.Status {
	s := m.service
	s.mutex.Lock()
	defer s.mutex.Unlock()
	status := s.resting
	if s.engine != nil {
		status = s.engine.Status()
		supervisor.AddTotals(&status, s.resting)
	}
	status.Requests = slices.Clip(status.Requests)
	status.Queued += s.count(blocked, waiting)
	for _, l := range s.leases {
		if l.state == waiting {
			status.Requests = append(status.Requests, l.progress)
		}
	}
	return status
}

// atRest returns the status once an engine has ended, given that before it began and its own last one.
func atRest(before, last contract.Status) contract.Status {
	status := contract.Status{
		Device: last.Device, WeightBytes: last.WeightBytes, QueueLimit: last.QueueLimit,
		Cache: contract.CacheStats{Disk: last.Cache.Disk, DiskLimit: last.Cache.DiskLimit},
	}
	supervisor.AddTotals(&status, before)
	supervisor.AddTotals(&status, last)
	return status
}
