package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/model"
	"strata/internal/engine/ple"
	"strata/internal/engine/prefix"
	"strata/internal/text/grammar"
	"strata/internal/text/sample"
)

// job is a request on its way through the engine.
type job struct {
	contract.Request
	abandoned atomic.Bool

	// The loop's own.
	tokens  []int32 // the prompt, then the answer so far
	sampler *sample.Sampler
	matcher *grammar.Matcher // nil leaves the answer free
	drafter Drafter
	guesses []int32 // for the positions after tokens
	scored  int     // the prompt's tokens before this one need no log-probability
	started bool    // it has been admitted before

	// The loop's own, from admission to parking or retirement.
	sequence *model.Sequence
	turn     prefix.Turn
	marks    []mark
	// guessed is set once the next step's guesses are made and their rows asked for.
	guessed bool
	stepped time.Time // when its last step began

	// The loop writes these under the mutex, and may read them without it.
	mutex              sync.Mutex
	rows               *ple.Stream
	progress           contract.Progress
	admitted, advanced time.Time
	resumedAt          int
	result             contract.Result
	// What the loop has left for the caller. It has no bound, so that a caller who stops reading delays nobody.
	pending []contract.Token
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

// publish makes a change that callers may see.
func (j *job) publish(change func()) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	change()
}

func (j *job) send(t contract.Token) {
	j.publish(func() { j.pending = append(j.pending, t) })
	notify(j.news)
}

func (j *job) finish(err error) {
	j.publish(func() { j.done, j.err = true, err })
	notify(j.news)
}

func (j *job) generated() int { return len(j.tokens) - len(j.Prompt) }

// unread is the tokens that the job's sequence has yet to read.
func (j *job) unread() []int32 { return j.tokens[len(j.sequence.Tokens()):] }

// answering reports whether all that is unread is the answer's latest token.
func (j *job) answering() bool { return j.generated() > 0 && len(j.unread()) == 1 }

// Generate runs a request, and calls emit with each token as it comes. It waits while the model loads. The work stops
// if ctx ends or emit returns an error.
func (e *Engine) Generate(ctx context.Context, r contract.Request, emit func(contract.Token) error) (contract.Result, error) {
	j, err := e.newJob(r)
	if err != nil {
		return contract.Result{}, err
	}
	if j.generated() > 0 && j.ended() {
		return j.result, nil
	}
	if err := e.enqueue(j); err != nil {
		return contract.Result{}, err
	}
	defer e.abandon(j)
	var (
		tokens []contract.Token
		result contract.Result
	)
	for done := false; !done; {
		select {
		case <-ctx.Done():
			j.publish(func() { result = j.result })
			return result, ctx.Err()
		case <-j.news:
		}
		j.publish(func() { tokens, j.pending, result, done = j.pending, tokens[:0], j.result, j.done })
		for _, t := range tokens {
			if err := emit(t); err != nil {
				return result, err
			}
		}
	}
	return result, j.err
}

func (e *Engine) newJob(r contract.Request) (*job, error) {
	tokens := slices.Concat(r.Prompt, r.Answered)
	if err := e.check(r.Prompt, tokens); err != nil {
		return nil, err
	}
	r.MaxTokens = min(r.MaxTokens, e.Context()-len(r.Prompt))
	j := &job{
		Request: r, tokens: tokens, sampler: sample.New(r.Sampling, r.Prompt), scored: len(r.Prompt), news: make(chan struct{}, 1),
		progress: contract.Progress{ID: r.ID, Stage: contract.Queued, Tokens: len(r.Prompt), Generated: len(r.Answered)},
	}
	if r.PromptLogprobs && len(r.Answered) == 0 {
		j.scored = 1
	}
	if r.Constraint != nil {
		compiler, err := e.compiler()
		if err == nil {
			j.matcher, err = compiler.Start(r.Constraint)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, token := range r.Answered {
		if j.sampler.Record(token); j.matcher != nil {
			if err := j.matcher.Accept(token); err != nil {
				return nil, err
			}
		}
	}
	return j, nil
}

// ended reports whether the answer's latest token is its last.
func (j *job) ended() bool {
	stopped := slices.Contains(j.StopTokens, j.tokens[len(j.tokens)-1])
	j.publish(func() { j.result.Stopped = stopped })
	return stopped || j.generated() >= j.MaxTokens
}

func (e *Engine) check(prompt, tokens []int32) error {
	if len(prompt) == 0 {
		return errors.New("the prompt is empty")
	}
	if len(tokens) > e.Context() {
		return fmt.Errorf("the prompt has %d tokens, more than the context of %d", len(tokens), e.Context())
	}
	for _, token := range tokens {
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
	if len(e.queue)+len(e.running) >= e.settings.Queue+e.settings.Parallel {
		return contract.ErrBusy
	}
	e.queue = append(e.queue, j)
	e.wake()
	return nil
}

func (e *Engine) abandon(j *job) {
	j.abandoned.Store(true)
	e.update(func(*contract.Status) { e.queue = without(e.queue, j) })
	e.wake()
}

func without(jobs []*job, j *job) []*job {
	return slices.DeleteFunc(jobs, func(other *job) bool { return other == j })
}
