package generate

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"strata/internal/contract"
	"strata/internal/front/chat"
	"strata/internal/sys/awake"
	"strata/internal/text/sample"
)

// lastID numbers the requests of this process.
var lastID atomic.Uint64

// Job is one answer that has been checked and is ready to run.
type Job struct {
	Thinking bool // the answer is expected to open with reasoning

	engine     Engine
	request    contract.Request
	newReader  func() *chat.Reader
	calls      *callMemory
	callPrefix string
	textBytes  int  // of the conversation, which the parser's prompt may keep
	variant    bool // another answer to an earlier job's prompt

	hidesReasoning bool
	lineLimits     LineLimits
}

// Step is what a token adds to an answer. Its fields are valid until the callback returns.
type Step struct {
	Token  *contract.Token // nil for events that belong to no generated token
	Events []chat.Event
}

// Ending tells why an answer ended.
type Ending int

// The endings.
const (
	EndTurn       Ending = iota // the model was done
	EndCalls                    // it was done, and waits for the results of its calls
	EndStopString               // Outcome.StopString says which
	EndLength                   // the token limit or the end of the context cut it off
)

// Outcome tells how an answer ended, and what it cost. Only the cost is known of one that failed.
type Outcome struct {
	Ending     Ending
	StopString string
	Usage
}

// ID is the job's number in the engine's status.
func (j *Job) ID() uint64 { return j.request.ID }

// IsVariant reports whether the job is another answer to an earlier job's prompt.
func (j *Job) IsVariant() bool { return j.variant }

// Prompt returns the tokens that the engine reads.
func (j *Job) Prompt() []int32 { return j.request.Prompt }

// Sampling returns the settings that the answer is drawn with.
func (j *Job) Sampling() sample.Params { return j.request.Sampling }

// PromptBytes is about the memory that the job keeps of its prompt.
func (j *Job) PromptBytes() int {
	bytes := j.textBytes + 4*len(j.request.Prompt)
	for _, p := range j.request.Pictures {
		bytes += len(p.File)
	}
	return bytes
}

// SetAdmitted says that another job of the same request has begun, so that a full queue must not refuse this one.
func (j *Job) SetAdmitted() { j.request.Admitted = true }

// Variants returns n jobs that answer the prompt independently. The first is j.
func (j *Job) Variants(n int) []*Job {
	const stride = 0x9e3779b97f4a7c15 // keeps the variants of neighbouring seeds apart
	jobs := []*Job{j}
	for len(jobs) < n {
		next := *jobs[len(jobs)-1]
		next.request.Sampling.Seed += stride
		next.request.ID = lastID.Add(1)
		next.variant = true
		jobs = append(jobs, &next)
	}
	return jobs
}

// errComplete stops the engine when the text shows that the answer is over.
var errComplete = errors.New("the answer is complete")

// run is the state of a job that is running.
type run struct {
	*Job
	parser    *chat.Reader
	lines     lineWatch
	emit      func(Step) error
	usage     Usage
	started   time.Time
	call      chat.ToolCall // the latest
	arguments strings.Builder
}

// Run generates the answer, and calls emit with each step of it. An error from emit, or the end of ctx,
// stops the work.
func (j *Job) Run(ctx context.Context, emit func(Step) error) (Outcome, error) {
	if ctx.Err() != nil {
		return Outcome{}, context.Cause(ctx)
	}
	r := run{Job: j, parser: j.newReader(), emit: emit, started: time.Now()}
	r.lines.LineLimits = j.lineLimits
	r.usage.PromptTokens = len(j.request.Prompt)
	result, err := r.generate(ctx)
	r.usage.setResult(result)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}

	outcome := Outcome{Usage: r.usage}
	stop, stopped := r.parser.Stopped()
	switch {
	case stopped:
		outcome.Ending = EndStopString
		outcome.StopString = stop
	case !result.Stopped:
		outcome.Ending = EndLength
	case r.parser.Calls() > 0:
		outcome.Ending = EndCalls
	}
	return outcome, err
}

func (r *run) generate(ctx context.Context) (contract.Result, error) {
	defer awake.Hold()()
	result, err := r.engine.Generate(ctx, r.request, r.token)
	r.usage.ReasoningTokens = r.parser.ReasoningTokens()
	if err != nil && !errors.Is(err, errComplete) {
		return result, err
	}
	if r.usage.GeneratedTokens == 0 {
		r.usage.promptTime = time.Since(r.started)
	}
	return result, r.step(nil, r.parser.Close())
}

func (r *run) token(t contract.Token) error {
	if t.InPrompt {
		return r.emit(Step{Token: &t})
	}
	r.usage.countToken(time.Since(r.started))
	if err := r.step(&t, r.parser.Token(t.ID)); err != nil {
		return err
	}
	if _, stopped := r.parser.Stopped(); stopped || r.lines.reached {
		return errComplete
	}
	return nil
}

func (r *run) step(t *contract.Token, events []chat.Event) error {
	events = r.lines.pass(events, r.usage.decodeTime)
	if r.hidesReasoning {
		events = slices.DeleteFunc(events, func(e chat.Event) bool { return e.Kind == chat.EventReasoning })
	}
	for i, e := range events {
		switch e.Kind {
		case chat.EventCall:
			r.call = chat.ToolCall{ID: r.callPrefix + rand.Text(), Name: e.Text}
			events[i].ID = r.call.ID
			r.arguments.Reset()
		case chat.EventArguments:
			r.arguments.WriteString(e.Text)
		case chat.EventCallEnd:
			r.call.Arguments = r.arguments.String()
			r.calls.add(r.call)
		}
	}
	if t == nil && len(events) == 0 {
		return nil
	}
	return r.emit(Step{Token: t, Events: events})
}
