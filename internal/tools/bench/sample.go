package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"strata/internal/contract"
	"strata/internal/engine"
	"strata/internal/engine/draft"
	"strata/internal/sys/clock"
	"strata/internal/text/sample"
)

// measurement is one run of a test.
type measurement struct {
	tokens int
	took   time.Duration
	work   []Work
	reads  Reads

	// These cover the untimed parts of the run too.
	pass              *Pass
	drafted, accepted int64
}

// startTimer begins the timed part of a run, and returns the function that ends it.
func (r *runner) startTimer(m *measurement) (stop func()) {
	r.cpu.take()
	r.reads.take()
	began := clock.Now()
	return func() {
		m.took = clock.Since(began)
		m.work = r.cpu.take()
		m.reads = r.reads.take()
	}
}

// sample runs a test once. The purpose is for the log.
func (r *runner) sample(ctx context.Context, t Test, purpose string) (m measurement, err error) {
	r.test.Store(&t)
	before := r.engine.Status()
	// The context is the same in every run, so that it is computed once and then comes from the saved prefixes.
	earlier := r.randomTokens(rand.New(rand.NewPCG(1, 1)), t.Depth)
	if t.Depth > 0 {
		if _, err := r.engine.Generate(ctx, contract.Request{Prompt: earlier}, ignore); err != nil {
			return m, err
		}
	}
	if t.Prompt > 0 {
		m, err = r.prefill(ctx, t, earlier)
	} else {
		m, err = r.decode(ctx, t, earlier)
	}
	if err != nil {
		return m, err
	}
	after := r.engine.Status()
	m.drafted = after.Drafted - before.Drafted
	m.accepted = after.Accepted - before.Accepted
	m.pass = r.gpu.takeWidest()
	if m.took >= slowSample {
		r.log.Info(fmt.Sprintf("%v, %s: %.1f tokens/s", t, purpose, float64(m.tokens)/m.took.Seconds()))
	}
	return m, nil
}

func (r *runner) randomTokens(rng *rand.Rand, n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = rng.Int32N(int32(r.engine.Vocab()))
	}
	return tokens
}

func ignore(contract.Token) error { return nil }

// prefill times a prompt up to its first token.
func (r *runner) prefill(ctx context.Context, t Test, earlier []int32) (m measurement, err error) {
	request := contract.Request{Prompt: slices.Concat(earlier, r.randomTokens(r.rng, t.Prompt)), MaxTokens: 1}
	stopTimer := r.startTimer(&m)
	result, err := r.engine.Generate(ctx, request, func(contract.Token) error {
		stopTimer()
		return nil
	})
	m.tokens = len(request.Prompt) - result.CachedTokens
	return m, err
}

// decode times the span from when every sequence has its first token until one has its last.
func (r *runner) decode(ctx context.Context, t Test, earlier []int32) (m measurement, err error) {
	var (
		mutex     sync.Mutex
		received  = make([]int, t.Sequences)
		stopTimer func()
		ended     bool
	)
	count := func(sequence int) {
		mutex.Lock()
		defer mutex.Unlock()
		received[sequence]++
		switch {
		case stopTimer == nil && !slices.Contains(received, 0):
			stopTimer = r.startTimer(&m)
		case stopTimer != nil && !ended:
			m.tokens++
			if received[sequence] == 1+t.Decode {
				stopTimer()
				ended = true
			}
		}
	}
	var all errgroup.Group
	for sequence := range t.Sequences {
		request := r.decodeRequest(t, earlier)
		all.Go(func() error {
			_, err := r.engine.Generate(ctx, request, func(contract.Token) error {
				count(sequence)
				return nil
			})
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return m, err
	}
	if !ended {
		return m, fmt.Errorf("%v: the sequences did not run at once; give them more tokens or more memory", t)
	}
	return m, nil
}

func (r *runner) decodeRequest(t Test, earlier []int32) contract.Request {
	if t.Text != nil {
		return contract.Request{Prompt: t.Text, MaxTokens: 1 + t.Decode}
	}
	return contract.Request{
		Prompt:    slices.Concat(earlier, r.randomTokens(r.rng, 1)),
		MaxTokens: t.Decode + t.Window,
		// So high a temperature keeps the text from repeating itself, which would use the same few experts.
		Sampling: sample.Params{Temperature: 100, TopK: 40, Seed: r.rng.Uint64()},
	}
}

func (r *runner) newDrafter(costs *draft.Costs) engine.Drafter {
	t := r.test.Load()
	if t.Text != nil && t.Window > 1 {
		return draft.New(costs)
	}
	return &fillingDrafter{runner: r, rng: rand.New(rand.NewPCG(rand.Uint64(), 0)), length: t.Window - 1}
}

// fillingDrafter fills every verify window, so that its cost can be timed whatever the model. Its tokens are random.
// With random weights they come from the draft layer, since no real answer can show what that layer costs.
type fillingDrafter struct {
	runner *runner
	rng    *rand.Rand
	length int

	wanted int
	tokens []int32
}

func (d *fillingDrafter) Begin(_ []int32, limit, _ int, hasLayer bool) {
	d.wanted = min(limit, d.length)
	if hasLayer && d.runner.RandomWeights != nil {
		d.tokens = nil
	} else {
		d.tokens = d.runner.randomTokens(d.rng, d.wanted)
	}
}

func (d *fillingDrafter) WantsLayer() bool                { return len(d.tokens) < d.wanted }
func (d *fillingDrafter) Offer(token int32, _, _ float32) { d.tokens = append(d.tokens, token) }
func (d *fillingDrafter) Tokens() []int32                 { return d.tokens }
