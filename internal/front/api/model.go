package api

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"time"

	"strata/internal/contract"
	"strata/internal/front/generate"
	"strata/internal/text/jsonsize"
)

// openWait is how long a request waits for the model to be opened, since it can't be checked without the tokenizer.
// That covers a local file, so a client started with the server is not turned away. A download takes longer.
const openWait = 3 * time.Second

// commentPatience is how long a stream gets only comments during a switch. Codex gives up on them after five minutes,
// and Claude Code after ten.
const commentPatience = 2 * time.Minute

// OnlyCounts says that the request runs no job, so that it need not wait for a switch of models.
func (x *Exchange) OnlyCounts() { x.onlyCounts = true }

// Model returns the model that will answer the request, or an error that clients retry if there is none yet.
func (x *Exchange) Model() (*generate.Model, error) {
	m, err := x.currentModel()
	service := x.server.options.Service
	if err != nil || service == nil || x.onlyCounts || x.Request.Method != http.MethodPost {
		return m, err
	}
	x.lease, err = service.Lease()
	if err != nil {
		return nil, err
	}
	if !x.lease.HasWaited() {
		return x.lease.Model(x.Request.Context())
	}
	return x.outsideLane(x.awaitSwitch)
}

// ModelFor is Model for a protocol whose clients need real events. A long switch begins the stream.
func (x *Exchange) ModelFor(c EarlyComposer, streamed bool) (*generate.Model, error) {
	if streamed {
		x.early = c
	}
	return x.Model()
}

// currentModel returns the model that is being served now. A switch may replace it at any time.
func (x *Exchange) currentModel() (*generate.Model, error) {
	ctx := x.Request.Context()
	if m := x.server.options.Models.Current(); m != nil {
		return m, context.Cause(ctx) // the client may have left while its request was decoded
	}
	notYet := unavailable("the model is still being downloaded or opened; try again shortly")
	briefly, cancel := context.WithTimeoutCause(ctx, openWait, notYet)
	defer cancel()
	return x.outsideLane(func() (*generate.Model, error) { return x.server.options.Models.Await(briefly) })
}

// outsideLane lets other requests be worked on during a wait.
func (x *Exchange) outsideLane(wait func() (*generate.Model, error)) (*generate.Model, error) {
	inLane := x.claim.lane != nil
	x.claim.leaveLane()
	m, err := wait()
	if err == nil && inLane {
		err = x.claim.enterLane(x.Request.Context())
	}
	return m, err
}

// awaitSwitch keeps a stream alive until it is known which model answers. A protocol's opening event names the model
// and counts the prompt's tokens, so until then there are only comments, for as long as clients put up with those.
func (x *Exchange) awaitSwitch() (*generate.Model, error) {
	stillWaiting := errors.New("the switch goes on")
	began := time.Now()
	for silence := refusalWait; ; silence = keepAlivePeriod {
		ctx, cancel := context.WithTimeoutCause(x.Request.Context(), silence, stillWaiting)
		m, err := x.lease.Model(ctx)
		cancel()
		if !errors.Is(err, stillWaiting) {
			return m, err
		}
		if !x.wantsStream {
			continue
		}
		likely := x.server.options.Models.Current() // nil once the server is stopping
		if x.early != nil && likely != nil && time.Since(began) >= commentPatience {
			x.early.Assign(likely, nil)
			if err := x.Stream(x.early).Make(x.early.Begin); err != nil {
				return nil, err
			}
			return x.lease.Model(x.Request.Context())
		}
		if err := x.comment(x.progress()); err != nil {
			return nil, err
		}
	}
}

// asksForStream reports whether a member of a request's body is "stream": true.
func asksForStream(m jsonsize.Member) bool {
	_, value, _ := bytes.Cut(m.Text, []byte(":"))
	return bytes.EqualFold(m.Key, []byte("stream")) && string(bytes.TrimSpace(value)) == "true"
}

// awaitWeights loads the model if it is unloaded, and keeps it loaded until the request ends.
func (x *Exchange) awaitWeights(first *generate.Job) error {
	if x.lease == nil {
		return nil
	}
	shown := contract.Progress{ID: first.ID(), Stage: contract.Queued, Tokens: len(first.Prompt())}
	err := x.lease.AwaitWeights(x.Request.Context(), shown)
	if x.lease.HasWaited() {
		first.SetAdmitted()
	}
	return err
}
