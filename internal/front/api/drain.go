package api

import (
	"context"
	"sync"
)

// inFlight counts the requests in flight that may need the engine.
type inFlight struct {
	mu      sync.Mutex
	count   int
	drained chan struct{} // nil until draining begins, and closed when it has ended
}

// enter counts a request, unless the server is draining.
func (t *inFlight) enter() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.drained == nil {
		t.count++
	}
	return t.drained == nil
}

func (t *inFlight) leave() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.count--
	if t.count == 0 && t.drained != nil {
		close(t.drained)
	}
}

func (t *inFlight) state() (count int, draining bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.count, t.drained != nil
}

func (t *inFlight) drain() (count int, drained <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.drained == nil {
		t.drained = make(chan struct{})
		if t.count == 0 {
			close(t.drained)
		}
	}
	return t.count, t.drained
}

// Drain turns /health and new requests to 503, and returns when those in flight have finished or ctx ends.
func (s *Server) Drain(ctx context.Context) {
	count, drained := s.inFlight.drain()
	if count > 0 {
		s.options.Log.Info("finishing the requests in flight; another signal stops at once", "requests", count)
	}
	select {
	case <-drained:
	case <-ctx.Done():
	}
}

// queueMayBeFull reports whether the engine's queue may be full.
func (s *Server) queueMayBeFull() bool {
	_, e := s.snapshot()
	count, _ := s.inFlight.state()
	return e.QueueLimit > 0 && max(count*jobsAtOnce, e.Queued) >= e.QueueLimit
}
