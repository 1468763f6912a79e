package api

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"
)

// keepAlivePeriod keeps well inside the promise that a stream is never silent for five seconds, even
// when every core is busy.
const keepAlivePeriod = 2 * time.Second

// errGone ends the work for a client that can no longer be written to.
var errGone = errors.New("the client hung up")

// Event is one server-sent event.
type Event struct {
	Name string // may be empty
	Data any    // sent as JSON, unless it is a Literal
}

// Literal is event data that is sent as it is.
type Literal string

// Stream sends server-sent events. Its methods may be called concurrently.
type Stream struct {
	mu       sync.Mutex
	w        http.ResponseWriter
	timer    *time.Timer
	finished bool
}

// Stream sends the response's headers at once. From then on, whenever the stream has been silent for a
// while, it sends what keepAlive returns. That must be an empty event of the protocol's own, because some
// clients time out on a stream of mere comments. No other event is sent while keepAlive runs. It returns
// false if the stream is about to finish.
func (x *Exchange) Stream(keepAlive func() (Event, bool)) *Stream {
	header := x.w.Header()
	header.Set("Content-Type", "text/event-stream")
	header.Set("Cache-Control", "no-cache")
	header.Set("X-Accel-Buffering", "no") // or nginx would hold the events back
	x.status = http.StatusOK
	_ = transmit(x.w, nil) // the next Send fails too

	s := &Stream{w: x.w}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer = time.AfterFunc(keepAlivePeriod, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.finished {
			return
		}
		if e, ok := keepAlive(); ok {
			_ = s.send(e) // a failed write also ends the request's context
		}
	})
	x.stream = s
	return s
}

// Send sends one event.
func (s *Stream) Send(e Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.send(e)
}

// Finish sends the stream's last events, with no keep-alive between or after them.
func (s *Stream) Finish(events ...Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished = true
	defer s.timer.Stop()
	for _, e := range events {
		if err := s.send(e); err != nil {
			return err
		}
	}
	return nil
}

func (s *Stream) send(e Event) error {
	var frame []byte
	if e.Name != "" {
		frame = fmt.Appendf(frame, "event: %s\n", e.Name)
	}
	if literal, ok := e.Data.(Literal); ok {
		frame = fmt.Appendf(frame, "data: %s\n\n", literal)
	} else {
		line, err := encodeLine(e.Data)
		if err != nil {
			return err
		}
		frame = fmt.Appendf(frame, "data: %s\n", line)
	}
	defer s.timer.Reset(keepAlivePeriod)
	return transmit(s.w, frame)
}
