package api

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"
)

const (
	// keepAlivePeriod keeps well inside the promise that a stream is never silent for five seconds, even
	// when every core is busy.
	keepAlivePeriod = 2 * time.Second
	// refusalWait is ample for the engine to refuse a request, even from another process.
	refusalWait = 500 * time.Millisecond
)

// errGone ends the work for a client that can no longer be written to.
var errGone = errors.New("the client hung up")

// Event is one server-sent event.
type Event struct {
	Name string // may be empty
	Data any    // sent as JSON, unless it is a Literal
}

// Literal is event data that is sent as it is.
type Literal string

// StreamProtocol gives the events that a protocol's stream needs besides those of the answer. No other event is made or
// sent while one of its methods runs.
type StreamProtocol interface {
	// KeepAlive breaks a silence. It must be an empty event of the protocol's own, because some clients time out on
	// a stream of mere comments or pings. It returns nothing if the stream is about to finish.
	KeepAlive(*Progress) []Event
	// Fail ends the stream with an error, in a form that clients retry if trying again may help.
	Fail(*Error) []Event
}

// Stream sends server-sent events. Its methods may be called concurrently.
type Stream struct {
	protocol StreamProtocol

	mu       sync.Mutex
	w        http.ResponseWriter
	timer    *time.Timer
	unsent   bytes.Buffer
	held     bool // nothing has been sent, so the request can still be refused with a status
	finished bool
}

// Stream sends the response's headers, and keeps the stream alive from then on. If the engine's queue may be full, the
// headers are held for a moment, so that a refusal can still be a 503 with Retry-After. An error in a stream has none.
func (x *Exchange) Stream(protocol StreamProtocol) *Stream {
	x.claim.leaveLane()
	s := &Stream{protocol: protocol, w: x.w, held: x.status == 0 && x.server.queueMayBeFull()}
	x.setStreamHeaders()
	x.stream = s
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer = time.AfterFunc(refusalWait, func() {
		progress := x.progress()
		_ = s.Make(func() []Event { // a failed write also ends the request's context
			s.held = false
			return protocol.KeepAlive(progress)
		})
	})
	_ = s.send(nil) // the headers; if this fails, so does the next write
	return s
}

func (x *Exchange) setStreamHeaders() {
	header := x.w.Header()
	header.Set("Content-Type", "text/event-stream")
	header.Set("Cache-Control", "no-cache")
	header.Set("X-Accel-Buffering", "no") // or nginx would hold the events back
	x.status = http.StatusOK
}

// comment sends a value in a line that clients pass over, ahead of the stream's first event.
func (x *Exchange) comment(v any) error {
	line, err := encodeLine(v)
	if err != nil {
		return err
	}
	x.setStreamHeaders()
	return transmit(x.w, fmt.Appendf(nil, ": %s\n", line))
}

// Send sends events.
func (s *Stream) Send(events ...Event) error { return s.Make(func() []Event { return events }) }

// Make sends the events that a function returns, for a protocol whose events depend on those before them.
func (s *Stream) Make(events func() []Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.finished {
		return nil
	}
	if made := events(); len(made) > 0 {
		return s.send(made)
	}
	return nil
}

// Finish sends the stream's last events, with no keep-alive between or after them.
func (s *Stream) Finish(events func() []Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.timer.Stop()
	if s.finished {
		return nil
	}
	s.finished = true
	s.held = false
	return s.send(events())
}

// release lets a held stream begin with its next event.
func (s *Stream) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = false
}

// withdraw gives up a stream of which nothing has been sent, and reports whether it did.
func (s *Stream) withdraw() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished = s.finished || s.held
	return s.held
}

func (s *Stream) send(events []Event) error {
	for _, e := range events {
		if e.Name != "" {
			fmt.Fprintf(&s.unsent, "event: %s\n", e.Name)
		}
		if literal, ok := e.Data.(Literal); ok {
			fmt.Fprintf(&s.unsent, "data: %s\n\n", literal)
			continue
		}
		line, err := encodeLine(e.Data)
		if err != nil {
			return err
		}
		fmt.Fprintf(&s.unsent, "data: %s\n", line)
	}
	if s.held {
		return nil
	}
	defer s.timer.Reset(keepAlivePeriod)
	defer s.unsent.Reset()
	return transmit(s.w, s.unsent.Bytes())
}
