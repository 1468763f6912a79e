package engine

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"strata/internal/contract"
	"strata/internal/engine/device"
)

// stepper is a device that lets a test run code in the middle of a long prefill, at the start of a given layer's
// experts.
type stepper struct {
	device.Device
	at func(layer int)
}

func (s stepper) Mixture(x device.Buffer, op *device.Mixture, failed []error) device.Buffer {
	if x.Rows > 2*shortPrompt {
		s.at(op.Index)
	}
	return s.Device.Mixture(x, op, failed)
}

func startStepping(t *testing.T, at func(layer int)) *running {
	t.Helper()
	wrap := func(d device.Device) device.Device { return stepper{d, at} }
	return startFixture(t, "qwen4exp", Settings{TableMode: contract.TableRAM}, Options{WrapDevice: wrap})
}

func TestALongPrefillShowsProgressAndLetsShorterRequestsBy(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	long := contract.Request{ID: 1, Prompt: text(rng, 900), MaxTokens: 3}
	others := []contract.Request{
		{ID: 2, Prompt: text(rng, 5), MaxTokens: 1}, {ID: 3, Prompt: text(rng, 100), MaxTokens: 1},
	}
	want := startFixture(t, "qwen4exp", Settings{Chunk: 50}).askAtOnce(append(others, long))

	var (
		e        *running
		asking   sync.WaitGroup
		got      []answer
		statuses []contract.Status
	)
	e = startStepping(t, func(layer int) {
		statuses = append(statuses, e.Status())
		if layer == 0 {
			asking.Go(func() { got = e.askAtOnce(others) })
			e.await(func(s contract.Status) bool { return s.Queued == len(others) })
		}
	})
	awaitTable(e)
	last := e.ask(long)
	asking.Wait()
	for i, a := range append(got, last) {
		if !slices.Equal(a.ids, want[i].ids) {
			t.Errorf("request %d: got %v, want %v", i, a.ids, want[i].ids)
		}
	}
	// One chunk, and so one call for each layer but the last.
	if len(statuses) != 7 || statuses[1].GeneratedTokens != 2 {
		t.Fatalf("got %+v", statuses)
	}
	for layer, s := range statuses {
		if done := s.Requests[0].Done; 8*done <= 900*layer || 8*done >= 900*(layer+1) {
			t.Errorf("in layer %d of 8, %d of 900 tokens are done", layer, done)
		}
	}
}

// awaitTable waits for the table to be in RAM, so that no prompt waits for its rows.
func awaitTable(e *running) {
	e.await(func(s contract.Status) bool { return s.Ready && s.Table.BytesInRAM == s.Table.Size })
}

func TestAHangUpStopsAPrefillAndARetryGoesOnWithIt(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	request, other := turn(text(rng, 900)), turn(text(rng, 800))
	reference := startFixture(t, "qwen4exp", Settings{})
	for name, c := range map[string]struct {
		next   contract.Request
		layers []int
	}{"a retry": {request, []int{0, 1, 2, 3, 4, 5, 6}}, "another prompt": {other, []int{0, 1, 0, 1, 2, 3, 4, 5, 6}}} {
		ctx, hangUp := context.WithCancel(t.Context())
		gone := make(chan struct{})
		var layers []int
		e := startStepping(t, func(layer int) {
			layers = append(layers, layer)
			if len(layers) == 2 {
				hangUp()
				<-gone
			}
		})
		awaitTable(e)
		if _, err := e.Generate(ctx, request, func(contract.Token) error { return nil }); err == nil {
			t.Fatal("the request ended well")
		}
		close(gone)
		e.await(func(s contract.Status) bool { return s.Running == 0 })
		if got, want := e.ask(c.next), reference.ask(c.next); !slices.Equal(got.ids, want.ids) ||
			!slices.Equal(layers, c.layers) {
			t.Errorf("%s: got %v after the layers %v; want %v after %v", name, got.ids, layers, want.ids, c.layers)
		}
	}
}

// logitCounter is a device that notes the most rows of logits that one step reads.
type logitCounter struct {
	device.Device
	most *int
}

func (c logitCounter) Read(x device.Buffer) ([]float32, error) {
	*c.most = max(*c.most, x.Rows)
	return c.Device.Read(x)
}

func TestScoringAPromptTakesShortSteps(t *testing.T) {
	const length = 700
	most := 0
	wrap := func(d device.Device) device.Device { return logitCounter{d, &most} }
	e := startFixture(t, "llama", Settings{MaxContext: length}, Options{WrapDevice: wrap})
	prompt := text(rand.New(rand.NewPCG(5, 6)), length)
	a := e.ask(contract.Request{Prompt: prompt, Logprobs: true, PromptLogprobs: true})
	if !slices.Equal(a.ids, prompt[1:]) || most == 0 || most > contract.SliceRows/2 {
		t.Errorf("%d tokens were scored, %d in one step", len(a.ids), most)
	}
}
