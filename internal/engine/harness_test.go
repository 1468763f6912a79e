package engine

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"strata/internal/engine/model/modeltest"
	"strata/internal/files/gguf/gguftest"
)

// running is an engine that stops when the test ends, if not before.
type running struct {
	*Engine
	t    *testing.T
	stop func() error
}

func start(t *testing.T, path string, o Options) *running {
	t.Helper()
	if o.Threads == 0 {
		o.Threads = 1
	}
	e, err := New(gguftest.Open(t, path), o)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- e.Run(ctx) }()
	r := &running{e, t, sync.OnceValue(func() error {
		cancel()
		return <-ended
	})}
	t.Cleanup(func() { _ = r.stop() })
	return r
}

func startFixture(t *testing.T, architecture string, o Options) *running {
	t.Helper()
	return start(t, modeltest.Load(t, architecture).Path, o)
}

type answer struct {
	Result
	tokens []Token
	ids    []int32
	err    error
}

func (r *running) try(request Request) (a answer) {
	a.Result, a.err = r.Generate(r.t.Context(), request, func(t Token) error {
		a.tokens, a.ids = append(a.tokens, t), append(a.ids, t.ID)
		return nil
	})
	return a
}

func (r *running) ask(request Request) answer {
	a := r.try(request)
	if a.err != nil {
		r.t.Error(a.err)
	}
	return a
}

func (r *running) askAtOnce(requests []Request) []answer {
	answers := make([]answer, len(requests))
	var all sync.WaitGroup
	for i, request := range requests {
		all.Go(func() { answers[i] = r.ask(request) })
	}
	all.Wait()
	return answers
}

func (r *running) await(condition func(Status) bool) {
	for !condition(r.Status()) {
		time.Sleep(time.Millisecond)
	}
}

// endOfTurn is the one token that text never has.
const endOfTurn = 300

func text(rng *rand.Rand, n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = rng.Int32N(endOfTurn)
	}
	return tokens
}
