package engine

import (
	"cmp"
	"context"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/backend"
	"strata/internal/engine/model/modeltest"
)

// running is an engine that stops when the test ends, if not before.
type running struct {
	*Engine
	t    *testing.T
	stop func() error
}

// Settings is short for the tests' tables.
type Settings = contract.Settings

// start runs on one thread of the CPU, unless the settings say otherwise. It takes at most one Options.
func start(t *testing.T, path string, s Settings, options ...Options) *running {
	t.Helper()
	s.Model, s.Threads, s.Device = path, cmp.Or(s.Threads, 1), cmp.Or(s.Device, contract.DeviceCPU)
	e, err := Open(s, append(options, Options{})[0])
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- e.Run(ctx) }()
	r := &running{e, t, sync.OnceValue(func() error {
		cancel()
		defer e.Close()
		return <-ended
	})}
	t.Cleanup(func() { _ = r.stop() })
	return r
}

func startFixture(t *testing.T, architecture string, s Settings, options ...Options) *running {
	t.Helper()
	return start(t, modeltest.Load(t, architecture).Path, s, options...)
}

type answer struct {
	contract.Result
	tokens []contract.Token
	ids    []int32
	err    error
}

func (r *running) try(request contract.Request) (a answer) {
	a.Result, a.err = r.Generate(r.t.Context(), request, func(t contract.Token) error {
		a.tokens, a.ids = append(a.tokens, t), append(a.ids, t.ID)
		return nil
	})
	return a
}

func (r *running) ask(request contract.Request) answer {
	a := r.try(request)
	if a.err != nil {
		r.t.Error(a.err)
	}
	return a
}

func (r *running) askAtOnce(requests []contract.Request) []answer {
	answers := make([]answer, len(requests))
	var all sync.WaitGroup
	for i, request := range requests {
		all.Go(func() { answers[i] = r.ask(request) })
	}
	all.Wait()
	return answers
}

func (r *running) await(condition func(contract.Status) bool) {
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

func needVulkan(t *testing.T) {
	t.Helper()
	machine, _ := backend.Machine(Settings{Device: contract.DeviceVulkan})
	if testing.Short() || machine.GPU == nil && os.Getenv("CI") != "true" {
		t.Skip("needs a Vulkan device, and time to compile shaders")
	}
}
