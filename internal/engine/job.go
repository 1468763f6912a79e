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
	"strata/internal/sys/clock"
	"strata/internal/sys/mailbox"
	"strata/internal/text/grammar"
	"strata/internal/text/sample"
)

// job is a request on its way through the engine.
type job struct {
	contract.Request
	abandoned atomic.Bool

	// The loop's own.
	tokens  []int32 // the prompt, then the answer so far
	album   album
	sampler *sample.Sampler
	matcher *grammar.Matcher // nil leaves the answer free
	drafter Drafter
	scored  int  // the prompt's tokens before this one need no log-probability
	started bool // it has been admitted before

	// The loop's own, from admission to parking or retirement.
	sequence *model.Sequence
	turn     prefix.Turn
	marks    []mark
	saved    int // the length of its latest save
	// window is the next decode step's tokens, once they are drafted: the answer's latest, and the draft.
	window []int32
	// windowDue is when the next step stops waiting for the window's rows of the table.
	windowDue clock.Time
	// prefill is the long one that it is in the middle of, and detached is set if the request has ended meanwhile.
	prefill  *prefill
	detached bool
	stepped  time.Time // when its last pass ran

	// The loop writes these under the mutex, and may read them without it.
	mutex              sync.Mutex
	rows               *ple.Stream
	progress           contract.Progress
	admitted, advanced time.Time
	// The prompt's pace is measured from pacedSince, when pacedFrom of its tokens were done.
	pacedSince time.Time
	pacedFrom  int
	result     contract.Result

	tokensOut *mailbox.Box[contract.Token]
}

// publish makes a change that callers may see.
func (j *job) publish(change func()) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	change()
}

// setPace starts the measurement afresh. The caller holds the mutex.
func (j *job) setPace(done int) {
	j.pacedFrom = done
	j.pacedSince = time.Now()
	j.advanced = j.pacedSince
}

// advance notes that the work of so many tokens is done.
func (j *job) advance(tokens int) {
	j.publish(func() {
		j.progress.Done = min(tokens, len(j.Prompt))
		j.advanced = time.Now()
	})
}

func (j *job) generated() int          { return len(j.tokens) - len(j.Prompt) }
func (j *job) lastToken() int32        { return j.tokens[len(j.tokens)-1] }
func (j *job) isStop(token int32) bool { return slices.Contains(j.StopTokens, token) }

// uncomputed is the tokens that have yet to enter a pass.
func (j *job) uncomputed() []int32 { return j.tokens[len(j.sequence.Tokens()):] }

// decoding reports whether only the answer's latest token is uncomputed.
func (j *job) decoding() bool {
	return j.generated() > 0 && len(j.uncomputed()) == 1 && j.prefill == nil
}

// prefillLeft is the length of what is left of a prompt, and 0 for an answer.
func (j *job) prefillLeft() int {
	if j.decoding() {
		return 0
	}
	return len(j.uncomputed())
}

// Generate runs a request, and calls emit with each token as it comes. It waits while the model loads. The work stops
// if ctx ends or emit returns an error.
func (e *Engine) Generate(
	ctx context.Context, r contract.Request, emit func(contract.Token) error,
) (contract.Result, error) {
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
	err = j.tokensOut.Receive(ctx, emit)
	var result contract.Result
	j.publish(func() { result = j.result })
	return result, err
}

func (e *Engine) newJob(r contract.Request) (*job, error) {
	tokens := slices.Concat(r.Prompt, r.Answered)
	if err := e.check(r.Prompt, tokens); err != nil {
		return nil, err
	}
	if err := e.checkPictures(&r); err != nil {
		return nil, err
	}
	r.MaxTokens = min(r.MaxTokens, e.Context()-len(r.Prompt))
	j := &job{
		Request: r, tokens: tokens, sampler: sample.New(r.Sampling, r.Prompt), scored: len(r.Prompt),
		album: e.newAlbum(&r), tokensOut: mailbox.New[contract.Token](),
		progress: contract.Progress{
			ID: r.ID, Stage: contract.Queued, Tokens: len(r.Prompt), Generated: len(r.Answered),
			Pictures: len(r.Pictures),
		},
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
		j.sampler.Record(token)
		if j.matcher != nil {
			if err := j.matcher.Accept(token); err != nil {
				return nil, err
			}
		}
	}
	return j, nil
}

// ended reports whether the answer's latest token is its last.
func (j *job) ended() bool {
	stopped := j.isStop(j.lastToken())
	j.publish(func() { j.result.Stopped = stopped })
	return stopped || j.generated() >= j.MaxTokens
}

func (e *Engine) check(prompt, tokens []int32) error {
	if len(prompt) == 0 {
		return errors.New("the prompt is empty")
	}
	if len(tokens) > e.Context() {
		return fmt.Errorf("%w: the prompt has %d tokens, more than the context of %d",
			contract.ErrContextFull, len(tokens), e.Context())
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
	if !j.Admitted && len(e.queue)+len(e.running) >= e.settings.Queue+e.settings.Parallel {
		return contract.ErrBusy
	}
	e.queue = append(e.queue, j)
	e.awake.Notify()
	return nil
}

func (e *Engine) abandon(j *job) {
	j.abandoned.Store(true)
	e.update(func(*contract.Status) { e.queue = without(e.queue, j) })
	e.awake.Notify()
}

func without(jobs []*job, j *job) []*job {
	return slices.DeleteFunc(jobs, func(other *job) bool { return other == j })
}
