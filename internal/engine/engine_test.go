package engine

import (
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"strata/internal/contract"
	"strata/internal/engine/device"
	"strata/internal/engine/model/modeltest"
	"strata/internal/files/gguf/gguftest"
	"strata/internal/text/sample"
)

// gate is a device that begins each pass only when the test lets it.
type gate struct {
	device.Device
	arrived, leave, opened chan struct{}
}

func startGated(t *testing.T, architecture string, o Settings) (*running, *gate) {
	t.Helper()
	g := newGate()
	o.Window = 1 // a draft layer embeds too
	return startFixture(t, architecture, o, Options{WrapDevice: g.wrap}), g
}

func newGate() *gate {
	return &gate{arrived: make(chan struct{}), leave: make(chan struct{}), opened: make(chan struct{})}
}

func (g *gate) wrap(d device.Device) device.Device {
	g.Device = d
	return g
}

func (g *gate) Embed(table *device.Weight, tokens []int32, streams int) device.Buffer {
	select {
	case g.arrived <- struct{}{}:
		select {
		case <-g.leave:
		case <-g.opened:
		}
	case <-g.opened:
	}
	return g.Device.Embed(table, tokens, streams)
}

// hold returns once a pass is waiting.
func (g *gate) hold() { <-g.arrived }
func (g *gate) open() { close(g.opened) }

func (g *gate) pass(n int) {
	for range n {
		g.hold()
		g.leave <- struct{}{}
	}
}

func TestAShortRequestPassesALongPrompt(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	e, gate := startGated(t, "qwen35moe", Settings{Chunk: 32})
	var all sync.WaitGroup
	all.Go(func() { e.ask(contract.Request{ID: 1, Prompt: text(rng, 640), MaxTokens: 1}) })
	gate.hold()
	all.Go(func() { e.ask(contract.Request{ID: 2, Prompt: []int32{1, 2, 3}, MaxTokens: 4}) })
	e.await(func(s contract.Status) bool { return s.Queued == 1 })
	gate.leave <- struct{}{}
	gate.pass(4)
	gate.hold()
	s := e.Status()
	if len(s.Requests) != 1 || s.Requests[0].ID != 1 || s.Requests[0].Stage != contract.Prefill ||
		s.Requests[0].Done < 32 || s.GeneratedTokens != 4 {
		t.Errorf("after five steps, %d tokens are generated and these are left: %+v", s.GeneratedTokens, s.Requests)
	}
	gate.open()
	all.Wait()
}

func TestAFullQueueRefusesAndShutdownEndsTheRest(t *testing.T) {
	e, gate := startGated(t, "llama", Settings{Parallel: 1, Queue: 2})
	request, ends := contract.Request{Prompt: []int32{1}, MaxTokens: 4000}, make(chan error, 3)
	for range 3 {
		go func() { ends <- e.try(request).err }()
	}
	e.await(func(s contract.Status) bool { return s.Running == 1 && s.Queued == 2 })
	if err := e.try(request).err; !errors.Is(err, contract.ErrBusy) {
		t.Errorf("got %v", err)
	}
	gate.open()
	if err := e.stop(); err != nil {
		t.Error(err)
	}
	for _, err := range []error{<-ends, <-ends, <-ends, e.try(request).err} {
		if !errors.Is(err, contract.ErrStopped) {
			t.Errorf("got %v", err)
		}
	}
}

func TestACallerWhoStopsReadingHoldsUpNobody(t *testing.T) {
	e, release := startFixture(t, "llama", Settings{Parallel: 1}), make(chan struct{})
	request, got := contract.Request{Prompt: []int32{1}, MaxTokens: 100}, 0
	var slow sync.WaitGroup
	slow.Go(func() {
		_, _ = e.Generate(t.Context(), request, func(contract.Token) error {
			<-release
			got++
			return nil
		})
	})
	e.await(func(s contract.Status) bool { return s.GeneratedTokens > 0 })
	e.ask(request)
	close(release)
	if slow.Wait(); got != 100 {
		t.Errorf("the slow caller got %d tokens", got)
	}
}

// scarce is a device with room for only so many pages.
type scarce struct {
	device.Device
	left *atomic.Int32
}

type scarcePage struct {
	device.Memory
	left *atomic.Int32
}

func (s scarce) NewPage(bytes int) (device.Memory, error) {
	if s.left.Load() == 0 {
		return nil, errors.New("no more pages")
	}
	s.left.Add(-1)
	page, err := s.Device.NewPage(bytes)
	return scarcePage{page, s.left}, err
}

func (p scarcePage) Free() {
	p.left.Add(1)
	p.Memory.Free()
}

func (s scarce) CopyPage(dst, src device.Memory) {
	s.Device.CopyPage(dst.(scarcePage).Memory, src.(scarcePage).Memory)
}

func (s scarce) Attention(x device.Buffer, op *device.Attention, spans []device.Span) device.Buffer {
	spans = slices.Clone(spans)
	for i, span := range spans {
		spans[i].Pages = nil
		for _, page := range span.Pages {
			spans[i].Pages = append(spans[i].Pages, page.(scarcePage).Memory)
		}
	}
	return s.Device.Attention(x, op, spans)
}

func TestWhenMemoryRunsOutRequestsAreParkedNotFailed(t *testing.T) {
	rng, roomy := rand.New(rand.NewPCG(3, 4)), startFixture(t, "qwen35moe", Settings{})
	var requests []contract.Request
	for range 3 {
		requests = append(requests, contract.Request{Prompt: text(rng, 200), MaxTokens: 330})
	}
	want := roomy.askAtOnce(requests)
	var pages atomic.Int32
	pages.Store(4)
	for name, o := range map[string]struct {
		Settings
		Options
	}{
		"by its budget": {Settings: Settings{CacheRAM: 2 * roomy.model.SequenceBytes(512)}},
		"in the system": {Options: Options{WrapDevice: func(d device.Device) device.Device {
			return scarce{d, &pages}
		}}},
	} {
		e := startFixture(t, "qwen35moe", o.Settings, o.Options)
		for i, got := range e.askAtOnce(requests) {
			if !slices.Equal(got.ids, want[i].ids) || got.CachedTokens != 0 {
				t.Errorf("%s: request %d has another answer, or %d cached tokens", name, i, got.CachedTokens)
			}
		}
		if e.Status().Parked == 0 {
			t.Errorf("%s: nothing was parked", name)
		}
		if o.WrapDevice != nil {
			if err := e.try(contract.Request{Prompt: text(rng, 1100), MaxTokens: 1}).err; err == nil ||
				!strings.Contains(err.Error(), "no more pages") {
				t.Errorf("a request that can't fit alone: got %v", err)
			}
		}
	}
}

func TestNonFiniteLogitsFailOnlyTheirOwnRequest(t *testing.T) {
	m := gguftest.Load(t, modeltest.Load(t, "qwen4exp").Path)
	embedding := m.Tensor("token_embd.weight")
	binary.LittleEndian.PutUint32(embedding.Data[4*7*embedding.Shape[0]:], math.Float32bits(float32(math.NaN())))
	e := start(t, m.Write(), Settings{})
	for range 2 {
		if got := e.try(contract.Request{Prompt: []int32{5, 7, 9}, MaxTokens: 3}); len(got.ids) > 0 || got.err == nil ||
			!strings.Contains(got.err.Error(), "not finite") {
			t.Errorf("got %v and %v", got.ids, got.err)
		}
		if got := e.ask(contract.Request{Prompt: []int32{5, 8, 9}, MaxTokens: 3}); len(got.ids) != 3 {
			t.Errorf("got %v", got.ids)
		}
	}
}

func TestRequestsAreCheckedAndAnswersEndWithTheContext(t *testing.T) {
	e := startFixture(t, "llama", Settings{MaxContext: 10})
	for want, prompt := range map[string][]int32{
		"empty": nil, "more than the context of 10": make([]int32, 11), "token -1": {-1}, "token 367": {367},
	} {
		if err := e.try(contract.Request{Prompt: prompt}).err; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if got := e.ask(contract.Request{Prompt: make([]int32, 4), MaxTokens: 99}); len(got.ids) != 6 || got.Stopped {
		t.Errorf("got %+v", got)
	}
}

// unreadable is a device whose passes fail for as long as it has a fault.
type unreadable struct {
	device.Device
	fault *atomic.Pointer[error]
}

func (u unreadable) Read(x device.Buffer) ([]float32, error) {
	if err := u.fault.Load(); err != nil {
		return nil, *err
	}
	return u.Device.Read(x)
}

func TestAFailedReadEndsItsRequestsAndAnyOtherFaultTheEngine(t *testing.T) {
	var fault atomic.Pointer[error]
	e := startFixture(t, "llama", Settings{}, Options{WrapDevice: func(d device.Device) device.Device {
		return unreadable{d, &fault}
	}})
	request := contract.Request{Prompt: []int32{1, 2, 3}, MaxTokens: 3}
	read, lost := error(&device.ReadError{Err: errors.New("model.gguf: no answer")}), errors.New("lost")
	fault.Store(&read)
	if err := e.try(request).err; !errors.Is(err, contract.ErrUnavailable) ||
		!strings.Contains(err.Error(), "model.gguf") {
		t.Errorf("got %v", err)
	}
	fault.Store(nil)
	e.ask(request)
	fault.Store(&lost)
	if err := e.try(request).err; !errors.Is(err, contract.ErrStopped) {
		t.Errorf("got %v", err)
	}
	e.await(func(s contract.Status) bool { return !s.Ready })
	if err := e.stop(); !errors.Is(err, lost) {
		t.Errorf("the engine ended with %v", err)
	}
}

func TestASteadyDecodeStepAllocatesNothing(t *testing.T) {
	e, seed := startFixture(t, "qwen4exp", Settings{Threads: 2, Window: 1, TableMode: contract.TableMmap}), uint64(0)
	allocations := func(tokens int) float64 {
		return testing.AllocsPerRun(3, func() {
			seed++
			request := contract.Request{
				Prompt: []int32{int32(seed)}, MaxTokens: tokens,
				Sampling: sample.Params{Temperature: 1, TopK: 20, Seed: seed},
			}
			if _, err := e.Generate(t.Context(), request, func(contract.Token) error { return nil }); err != nil {
				t.Error(err)
			}
		})
	}
	// A request has allocations of its own, and its lists double in size now and then.
	if long, short := allocations(250), allocations(50); long-short > 40 {
		t.Errorf("200 more steps made %v more allocations", long-short)
	}
}

func TestAFullQueueTakesTheRestOfAnAdmittedRequest(t *testing.T) {
	e := startFixture(t, "llama", Settings{Parallel: 1, Queue: 1})
	request := contract.Request{Prompt: []int32{1}, MaxTokens: 20, Admitted: true}
	for _, a := range e.askAtOnce([]contract.Request{request, request, request, request, request, request}) {
		if len(a.ids) != request.MaxTokens {
			t.Errorf("got %d tokens", len(a.ids))
		}
	}
}
