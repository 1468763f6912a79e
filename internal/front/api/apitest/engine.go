// Package apitest runs the real server, template and parser over a scripted engine. Connections are in
// memory, so that tests can use testing/synctest's clock.
package apitest

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"strata/internal/contract"
	"strata/internal/text/grammar"
	"strata/internal/text/sample"
	"strata/internal/text/tokenizer"
)

// The scripted engine's figures.
const (
	Context      = 4096
	CachedTokens = 1
	Logprob      = -0.5 // of every token; its alternatives are the ids from 0 up, at -1, -2 and so on
)

// Script is what the engine does with a request.
type Script struct {
	Text  string        // the answer; the model's stop token follows it
	Wait  time.Duration // before the first token
	Delay time.Duration // before each token
	Err   error         // ends the answer, in place of the stop token
	// Cuts are the sizes, over and over, of the pieces of Text that are tokenized apart.
	Cuts []int
	// Unruly lets the answer break the request's constraint. Otherwise that is an error.
	Unruly bool
	// Remembers reports as cached the longest earlier prompt, or prompt and answer, that a prompt begins with.
	Remembers bool
	// For, if set, chooses the script for each prompt.
	For func(prompt string) Script
}

func (s Script) tokens(t *tokenizer.Tokenizer) (ids []int32) {
	for i, text := 0, s.Text; text != ""; i++ {
		size := len(text)
		if len(s.Cuts) > 0 {
			size = min(size, s.Cuts[i%len(s.Cuts)])
		}
		ids = append(ids, t.Encode(text[:size])...)
		text = text[size:]
	}
	return ids
}

// Engine is a contract.Engine that follows a Script.
type Engine struct {
	Loading atomic.Bool

	context   atomic.Int64
	tokenizer *tokenizer.Tokenizer
	compiler  func() *grammar.Compiler

	mu       sync.Mutex
	script   Script
	requests []contract.Request
	saved    [][]int32
	status   contract.Status
}

// NewEngine returns an engine with a context of some tokens.
func NewEngine(t *tokenizer.Tokenizer, contextTokens int, script Script) *Engine {
	compiler := sync.OnceValue(func() *grammar.Compiler { return grammar.NewCompiler(t) })
	e := &Engine{tokenizer: t, script: script, compiler: compiler}
	e.SetContext(contextTokens)
	return e
}

// SetContext changes what Context says, as a restart with another memory plan would.
func (e *Engine) SetContext(tokens int) { e.context.Store(int64(tokens)) }

// Follow sets the script for the next requests.
func (e *Engine) Follow(script Script) { e.locked(func() { e.script = script }) }

// Report changes what Status says.
func (e *Engine) Report(change func(*contract.Status)) { e.locked(func() { change(&e.status) }) }

// begin records a request, and returns its script and its cached tokens.
func (e *Engine) begin(r contract.Request) (script Script, cached int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.requests = append(e.requests, r)
	e.status.Running++
	script = e.script
	cached = CachedTokens
	if script.Remembers {
		for _, earlier := range e.saved {
			if len(earlier) < len(r.Prompt) && slices.Equal(earlier, r.Prompt[:len(earlier)]) {
				cached = max(cached, len(earlier))
			}
		}
	}
	if script.For != nil {
		script = script.For(e.tokenizer.Decode(r.Prompt))
	}
	return script, cached
}

// Generate implements contract.Engine.
func (e *Engine) Generate(
	ctx context.Context, r contract.Request, emit func(contract.Token) error,
) (contract.Result, error) {
	script, cached := e.begin(r)
	defer e.locked(func() { e.status.Running-- })

	result := contract.Result{CachedTokens: cached}
	accept := func(int32) error { return nil }
	if r.Constraint != nil && !script.Unruly {
		matcher, err := e.compiler().Start(r.Constraint)
		if err != nil {
			return result, err
		}
		accept = matcher.Accept
	}
	if r.PromptLogprobs {
		for _, id := range r.Prompt[1:] {
			if err := emit(token(id, true, r)); err != nil {
				return result, err
			}
		}
	}
	answer := script.tokens(e.tokenizer)
	e.locked(func() { e.saved = append(e.saved, r.Prompt, slices.Concat(r.Prompt, answer)) })
	for i := range r.MaxTokens {
		select {
		case <-ctx.Done():
			return result, ctx.Err()
		case <-time.After(script.Wait + script.Delay):
			script.Wait = 0
		}
		id := e.tokenizer.StopTokens()[0]
		if i < len(answer) {
			id = answer[i]
		} else if script.Err != nil {
			return result, script.Err
		}
		if err := accept(id); err != nil {
			return result, err
		}
		e.locked(func() { e.status.GeneratedTokens++ })
		result.Stopped = slices.Contains(r.StopTokens, id)
		if err := emit(token(id, false, r)); err != nil || result.Stopped {
			return result, err
		}
	}
	return result, nil
}

func token(id int32, inPrompt bool, r contract.Request) contract.Token {
	t := contract.Token{ID: id, InPrompt: inPrompt}
	if r.Logprobs {
		t.Logprob = Logprob
		for i := range int32(r.TopLogprobs) {
			t.Top = append(t.Top, sample.Logprob{Token: i, Logprob: float32(-1 - i)})
		}
	}
	return t
}

// Run implements contract.Engine.
func (e *Engine) Run(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

// Status implements contract.Engine.
func (e *Engine) Status() (s contract.Status) {
	e.locked(func() { s = e.status })
	s.Device = "cpu (scripted)"
	s.Ready = !e.Loading.Load()
	return s
}

// Context implements contract.Engine.
func (e *Engine) Context() int { return int(e.context.Load()) }

// Vocab implements contract.Engine.
func (e *Engine) Vocab() int { return e.tokenizer.Size() }

// Requests returns what the engine has been asked so far.
func (e *Engine) Requests() (requests []contract.Request) {
	e.locked(func() { requests = slices.Clone(e.requests) })
	return requests
}

func (e *Engine) locked(f func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	f()
}
