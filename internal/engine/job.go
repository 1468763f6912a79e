package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"strata/internal/model"
	"strata/internal/sample"
)

// job is a request on its way through the engine.
type job struct {
	Request
	abandoned atomic.Bool

	// The loop's own.
	tokens   []int32 // the prompt, then the answer so far
	sequence *model.Sequence
	sampler  *sample.Sampler
	result   Result

	// What the loop has left for the caller. It has no bound, so that a caller who stops reading delays nobody.
	mutex   sync.Mutex
	pending []Token
	done    bool
	err     error
	news    chan struct{} // holds a value if there may be something to collect
}

func notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (j *job) send(t Token) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	j.pending = append(j.pending, t)
	notify(j.news)
}

func (j *job) finish(err error) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	j.done, j.err = true, err
	notify(j.news)
}

// collect takes the pending tokens, and leaves spare to be filled next.
func (j *job) collect(spare []Token) (tokens []Token, done bool) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	tokens, j.pending = j.pending, spare[:0]
	return tokens, j.done
}

// Generate runs a request, and calls emit with each token as it comes. It waits while the model loads. The work stops
// if ctx ends or emit returns an error.
func (e *Engine) Generate(ctx context.Context, r Request, emit func(Token) error) (Result, error) {
	if err := e.check(r); err != nil {
		return Result{}, err
	}
	r.MaxTokens = min(r.MaxTokens, e.Context()-len(r.Prompt))
	j := &job{Request: r, tokens: slices.Clone(r.Prompt), sampler: sample.New(r.Sampling, r.Prompt), news: make(chan struct{}, 1)}
	if err := e.enqueue(j); err != nil {
		return Result{}, err
	}
	defer e.abandon(j)
	var tokens []Token
	for done := false; !done; {
		select {
		case <-ctx.Done():
			return j.soFar(), ctx.Err()
		case <-j.news:
		}
		tokens, done = j.collect(tokens)
		for _, t := range tokens {
			if err := emit(t); err != nil {
				return j.soFar(), err
			}
		}
	}
	return j.result, j.err
}

// soFar is the result of a job that the caller is giving up.
func (j *job) soFar() Result {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	return Result{CachedTokens: j.result.CachedTokens}
}

func (e *Engine) check(r Request) error {
	if len(r.Prompt) == 0 {
		return errors.New("the prompt is empty")
	}
	if len(r.Prompt) > e.Context() {
		return fmt.Errorf("the prompt has %d tokens, more than the context of %d", len(r.Prompt), e.Context())
	}
	for _, token := range r.Prompt {
		if token < 0 || int(token) >= e.Vocab() {
			return fmt.Errorf("token %d is outside the vocabulary of %d", token, e.Vocab())
		}
	}
	return nil
}

func (e *Engine) enqueue(j *job) error {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.ended != nil {
		return e.ended
	}
	e.queue = append(e.queue, j)
	notify(e.arrived)
	return nil
}

func (e *Engine) abandon(j *job) {
	j.abandoned.Store(true)
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if i := slices.Index(e.queue, j); i >= 0 {
		e.queue = slices.Delete(e.queue, i, i+1)
	}
}

// dequeue moves the request that has waited longest from the queue to the running ones. It returns nil if there is none.
func (e *Engine) dequeue() *job {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if len(e.queue) == 0 {
		return nil
	}
	j := e.queue[0]
	e.queue = slices.Delete(e.queue, 0, 1)
	e.status.Running++
	return j
}
