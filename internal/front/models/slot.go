package models

import (
	"context"
	"sync"

	"strata/internal/front/generate"
)

// Slot hands out the model that is being served. The zero value is empty, and it is safe for concurrent use.
type Slot struct {
	mutex   sync.Mutex
	model   *generate.Model
	changed chan struct{} // closed by the next Set
}

// Set puts a model in the slot, or with nil empties it.
func (s *Slot) Set(m *generate.Model) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.model = m
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// Current returns the model, or nil.
func (s *Slot) Current() *generate.Model {
	m, _ := s.watch()
	return m
}

// Await returns the model once there is one, or the cause of ctx's end.
func (s *Slot) Await(ctx context.Context) (*generate.Model, error) {
	for {
		m, changed := s.watch()
		if m != nil {
			return m, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (s *Slot) watch() (*generate.Model, <-chan struct{}) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.model, s.changed
}
