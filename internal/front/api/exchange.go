package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"strata/internal/front/generate"
	"strata/internal/front/models"
)

const (
	// retryAfter is in seconds. Clients give up at once on more than 60.
	retryAfter = "5"
	// writeTimeout ends the work for a client that has stopped reading.
	writeTimeout = time.Minute
	// writeBytes get a writeTimeout of their own, so that a client that keeps reading is never cut off.
	writeBytes = 16 << 10
	// jobsAtOnce lets one request's answers share batches without filling the queue ahead of other clients.
	jobsAtOnce = 4
	// statusHungUp is nginx's status for a client that left. It appears only in the log.
	statusHungUp = 499
)

// Exchange is one request and its response.
type Exchange struct {
	Request *http.Request
	Fields  *Fields // nil until the body is decoded

	server   *Server
	protocol Protocol
	w        http.ResponseWriter
	started  time.Time
	status   int                             // 0 until the response has begun
	stream   *Stream                         // nil unless it is streamed
	jobs     atomic.Pointer[[]*generate.Job] // nil until they run
	usage    generate.Usage

	claim       claim
	promptBytes int // the part of the body that becomes tokens

	lease       *models.Lease // nil unless it has a service's model
	early       EarlyComposer // nil unless its stream may begin during a switch
	onlyCounts  bool
	wantsStream bool
}

// Reply sends v as the whole response.
func (x *Exchange) Reply(v any) error { return x.write(http.StatusOK, v) }

// Listener receives one answer. Each job of a request has its own, and they run concurrently.
type Listener interface {
	Step(generate.Step) error
	End(generate.Outcome) error
}

// Run runs the request's jobs, each with its listener, and returns their summed usage.
// The first failure stops them all.
//
// A request is admitted once. Only its first job can find the queue full, and the others wait until that has begun.
func (x *Exchange) Run(jobs []*generate.Job, listener func(job int) Listener) (generate.Usage, error) {
	x.releaseBody(jobs)
	x.jobs.Store(&jobs)
	if err := x.awaitWeights(jobs[0]); err != nil {
		return x.usage, err
	}
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(x.Request.Context())
	group.SetLimit(jobsAtOnce)
	admission, admit := context.WithCancel(ctx)
	defer admit()
	for i, job := range jobs {
		if i > 0 {
			<-admission.Done()
			job.SetAdmitted()
		}
		group.Go(func() error {
			return x.recovering(func() error {
				l := listener(i)
				outcome, err := job.Run(ctx, func(s generate.Step) error {
					admit()
					if x.stream != nil {
						x.stream.release()
					}
					return l.Step(s)
				})
				mu.Lock()
				x.usage.Add(outcome.Usage, job.IsVariant())
				mu.Unlock()
				if err != nil {
					return err
				}
				admit()
				return l.End(outcome)
			})
		})
	}
	err := group.Wait()
	return x.usage, err
}

// recovering turns a panic into an error, so that a bug costs one request and its client hears of it.
func (x *Exchange) recovering(f func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			x.server.options.Log.Error("please report this bug", "panic", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("internal error: %v", cause)
		}
	}()
	return f()
}

// finish tells the client of the handler's error, if it is still there to be told, and logs the request.
func (x *Exchange) finish(err error) {
	x.claim.leaveLane()
	x.claim.shrink(0)
	if x.lease != nil {
		defer x.lease.Release()
	}
	if x.stream != nil && err != nil && x.stream.withdraw() {
		x.stream = nil // the error gets a response of its own
		x.status = 0
	}
	var failure *Error
	gone := errors.Is(err, errGone) || errors.Is(err, context.Canceled) && x.Request.Context().Err() != nil
	if gone {
		failure = &Error{Status: statusHungUp, Message: errGone.Error()}
	} else if err != nil {
		failure = asError(err)
	}
	tell := failure != nil && !gone
	switch {
	case x.stream != nil && tell:
		_ = x.stream.Finish(func() []Event { return x.stream.protocol.Fail(failure) })
	case x.stream != nil:
		_ = x.stream.Finish(func() []Event { return nil })
	case tell && x.status == http.StatusOK && x.wantsStream: // comments have begun a stream
		if line, err := encodeLine(x.protocol.ErrorBody(failure)); err == nil {
			_ = transmit(x.w, fmt.Appendf(nil, "event: error\ndata: %s\n", line))
		}
	case tell:
		_ = x.write(failure.Status, x.protocol.ErrorBody(failure))
	}
	x.record(failure)
}

func (x *Exchange) write(status int, v any) error {
	body, err := encodeLine(v)
	x.claim.leaveLane()
	if err != nil {
		return err
	}
	header := x.w.Header()
	header.Set("Content-Type", "application/json")
	header.Set("Content-Length", strconv.Itoa(len(body)))
	switch status {
	case http.StatusServiceUnavailable:
		header.Set("Retry-After", retryAfter)
	case http.StatusUnauthorized:
		header.Set("WWW-Authenticate", "Bearer")
	}
	x.status = status
	x.w.WriteHeader(status)
	return transmit(x.w, body)
}

// encodeLine returns v as one line of JSON, with its newline.
func encodeLine(v any) ([]byte, error) {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(v)
	return line.Bytes(), err
}

func transmit(w http.ResponseWriter, data []byte) error {
	control := http.NewResponseController(w)
	extend := func() { _ = control.SetWriteDeadline(time.Now().Add(writeTimeout)) }
	for piece := range slices.Chunk(data, writeBytes) {
		extend()
		if _, err := w.Write(piece); err != nil {
			return errGone
		}
	}
	extend()
	if control.Flush() != nil {
		return errGone
	}
	return nil
}
