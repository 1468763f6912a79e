// Package apitest runs the real server, template and parser over a scripted engine. Connections are in
// memory, so that tests can use testing/synctest's clock.
package apitest

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"strata/internal/engine"
	"strata/internal/sample"
	"strata/internal/tokenizer"
)

// The scripted engine's figures.
const (
	Context      = 4096
	CachedTokens = 1
	Logprob      = -0.5 // of every token; its alternatives are the ids from 0 up, at -1, -2 and so on
)

// Script is what the engine does with every request.
type Script struct {
	Text  string        // the answer; the model's stop token follows it
	Delay time.Duration // before each token
	Err   error         // ends the answer, in place of the stop token
}

// Engine is an api.Engine that follows a Script.
type Engine struct {
	Loading atomic.Bool

	script    Script
	tokenizer *tokenizer.Tokenizer

	mu       sync.Mutex
	requests []engine.Request
	status   engine.Status
}

// Generate implements api.Engine.
func (e *Engine) Generate(ctx context.Context, r engine.Request, emit func(engine.Token) error) (engine.Result, error) {
	e.locked(func() { e.requests = append(e.requests, r); e.status.Running++ })
	defer e.locked(func() { e.status.Running-- })

	result := engine.Result{CachedTokens: CachedTokens}
	if r.PromptLogprobs {
		for _, id := range r.Prompt[1:] {
			if err := emit(token(id, true, r)); err != nil {
				return result, err
			}
		}
	}
	answer := e.tokenizer.Encode(e.script.Text)
	for i := range r.MaxTokens {
		select {
		case <-ctx.Done():
			return result, ctx.Err()
		case <-time.After(e.script.Delay):
		}
		id := e.tokenizer.StopTokens()[0]
		if i < len(answer) {
			id = answer[i]
		} else if e.script.Err != nil {
			return result, e.script.Err
		}
		e.locked(func() { e.status.GeneratedTokens++ })
		result.Stopped = slices.Contains(r.StopTokens, id)
		if err := emit(token(id, false, r)); err != nil || result.Stopped {
			return result, err
		}
	}
	return result, nil
}

func token(id int32, inPrompt bool, r engine.Request) engine.Token {
	t := engine.Token{ID: id, InPrompt: inPrompt}
	if r.Logprobs {
		t.Logprob = Logprob
		for i := range int32(r.TopLogprobs) {
			t.Top = append(t.Top, sample.Logprob{Token: i, Logprob: float32(-1 - i)})
		}
	}
	return t
}

// Status implements api.Engine.
func (e *Engine) Status() (s engine.Status) {
	e.locked(func() { s = e.status })
	s.Device, s.Ready = "cpu (scripted)", !e.Loading.Load()
	return s
}

// Context implements api.Engine.
func (e *Engine) Context() int { return Context }

// Vocab implements api.Engine.
func (e *Engine) Vocab() int { return e.tokenizer.Size() }

// Requests returns what the engine has been asked so far.
func (e *Engine) Requests() (requests []engine.Request) {
	e.locked(func() { requests = slices.Clone(e.requests) })
	return requests
}

func (e *Engine) locked(f func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	f()
}
