package api

import (
	"strata/internal/front/chat"
	"strata/internal/front/generate"
)

// Composer builds a protocol's response to a request for one answer, and returns the stream's events for each step.
// An unstreamed response is built in the same way, so the two forms cannot differ.
// Its methods are called one at a time.
type Composer interface {
	StreamProtocol
	Begin() []Event
	Add(chat.Event) []Event
	End(generate.Outcome) []Event
	// Whole is the response, once it has ended.
	Whole() any
}

// EarlyComposer is a Composer whose stream can begin before there is a job.
type EarlyComposer interface {
	Composer
	// Assign comes before Begin. With a nil job, the model is only the likely one, and a second call follows.
	Assign(*generate.Model, *generate.Job)
}

// Answer runs a job and sends its answer.
func (x *Exchange) Answer(job *generate.Job, streamed bool, c Composer) error {
	if streamed {
		if err := x.Stream(c).Make(c.Begin); err != nil {
			return err
		}
	}
	return x.compose(job, c)
}

// AnswerWith is Answer for a request that got its model from ModelFor.
func (x *Exchange) AnswerWith(m *generate.Model, job *generate.Job, streamed bool, c EarlyComposer) error {
	if x.stream == nil {
		c.Assign(m, job)
		return x.Answer(job, streamed, c)
	}
	x.claim.leaveLane()
	_ = x.stream.Make(func() []Event { // it sends nothing, and only keeps a keep-alive from running meanwhile
		c.Assign(m, job)
		return nil
	})
	return x.compose(job, c)
}

// compose sends the rest of the stream, if one has begun, and otherwise the whole response.
func (x *Exchange) compose(job *generate.Job, c Composer) error {
	l := composing{composer: c, send: discard, finish: discard}
	streamed := x.stream != nil
	if streamed {
		l.send = x.stream.Make
		l.finish = x.stream.Finish
	}
	if _, err := x.Run([]*generate.Job{job}, func(int) Listener { return l }); err != nil || streamed {
		return err
	}
	return x.Reply(c.Whole())
}

// discard lets a composer take a step whose events nobody wants.
func discard(events func() []Event) error {
	events()
	return nil
}

// composing is the Listener that feeds a Composer.
type composing struct {
	composer     Composer
	send, finish func(func() []Event) error
}

func (l composing) Step(s generate.Step) error {
	return l.send(func() (events []Event) {
		for _, e := range s.Events {
			events = append(events, l.composer.Add(e)...)
		}
		return events
	})
}

func (l composing) End(o generate.Outcome) error {
	return l.finish(func() []Event { return l.composer.End(o) })
}

// Object is a JSON object that is only ever written.
type Object = map[string]any
