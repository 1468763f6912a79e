package engine

import (
	"bytes"
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"sort"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/backend"
	"strata/internal/engine/model"
	"strata/internal/engine/model/modeltest"
	"strata/internal/files/gguf"
	"strata/internal/files/gguf/gguftest"
	"strata/internal/files/storage"
	"strata/internal/plan"
	"strata/internal/sys/progress"
)

// manyExperts is a model with 192 experts a layer, far more than the buffers through which absent ones are read.
type manyExperts struct {
	t    *testing.T
	path string
	file []byte
	*model.Model
}

func newManyExperts(t *testing.T, architecture string) *manyExperts {
	t.Helper()
	files := gguftest.Load(t, modeltest.Load(t, architecture).Path)
	modeltest.SetExperts(files, 192)
	modeltest.Requantise(rand.New(rand.NewPCG(21, 22)), files)
	path := files.Write()
	m, err := model.Open(storage.FS{}, Settings{Model: path})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Close)
	return &manyExperts{t, path, files.Bytes(), m}
}

func (m *manyExperts) expertBytes() (total int64) {
	for _, op := range m.Mixtures {
		total += int64(op.Count()) * op.ExpertBytes()
	}
	return total
}

// holding returns the settings with the least RAM that holds a share of the experts.
func (m *manyExperts) holding(share float64, s Settings) Settings {
	s.MaxContext = cmp.Or(s.MaxContext, 1024)
	s.TableMode = contract.TableDirect
	withDraft, err := model.Open(storage.FS{}, Settings{Model: m.path, Draft: s.Draft})
	if err != nil {
		m.t.Fatal(err)
	}
	defer withDraft.Close()
	sizes := backend.Sizes(withDraft)
	s.RAM = int64(sort.Search(1<<30, func(ram int) bool {
		s.RAM = int64(ram + 1)
		p, err := plan.Make(sizes, plan.Machine{}, s)
		return err == nil && float64(p.ExpertsInFile) <= (1-share)*float64(m.expertBytes())
	}) + 1)
	return s
}

// expertDrive has the model's file in memory. It counts the reads of routed experts, and lets a test delay or fail
// them.
type expertDrive struct {
	*bytes.Reader
	model *model.Model
	bytes atomic.Int64
	fault atomic.Pointer[func(layer, expert int) error]
}

func (d *expertDrive) setFault(fault func(layer, expert int) error) { d.fault.Store(&fault) }

func (d *expertDrive) ReadAt(p []byte, offset int64) (int, error) {
	for layer, op := range d.model.Mixtures {
		for _, w := range op.Experts.Matrices() {
			at := offset - w.Source.(*gguf.Tensor).Offset - w.Offset
			if at < 0 || at >= int64(w.Count)*w.Stride {
				continue
			}
			d.bytes.Add(int64(len(p)))
			if fault := d.fault.Load(); fault != nil {
				if err := (*fault)(layer, int(at/w.Stride)); err != nil {
					return 0, err
				}
			}
		}
	}
	return d.Reader.ReadAt(p, offset)
}

// start returns once the weights have loaded.
func (m *manyExperts) start(s Settings, o Options) (*running, *expertDrive) {
	d := &expertDrive{Reader: bytes.NewReader(m.file), model: m.Model}
	o.FS.Generated = map[string]storage.Contents{m.path: d}
	e := start(m.t, m.path, s, o)
	e.await(func(s contract.Status) bool { return s.Ready })
	d.bytes.Store(0)
	return e, d
}

func TestNoTierChunkOrSaveChangesABit(t *testing.T) {
	for _, architecture := range []string{"qwen4exp", "qwen35moe"} {
		if testing.Short() && architecture == "qwen4exp" {
			continue
		}
		t.Run(architecture, func(t *testing.T) {
			rng, m := rand.New(rand.NewPCG(23, 24)), newManyExperts(t, architecture)
			// The longest prompts have several slices, and their choices of experts several waves.
			want, state := newReference(t, rng, m.path, 600, nil), t.TempDir()
			var read, cached int64
			for round, share := range []float64{0, 0.1, 0.2, 0.3, 1} {
				for i := range want.requests {
					r := &want.requests[i]
					r.Marks = []int{rng.IntN(len(r.Prompt)), rng.IntN(len(r.Prompt)), rng.IntN(len(r.Prompt))}
				}
				s := Settings{
					Threads: 1 + rng.IntN(3), Parallel: 1 + rng.IntN(5), Window: 1 + rng.IntN(contract.MaxWindow),
					Chunk: []int{70, 0, 300, 2000, 0}[round], MaxContext: 800, StateDir: state,
					CacheDisk: contract.Some(int64(round%2) << 24),
				}
				seed := rng.Uint64()
				e, drive := m.start(m.holding(share, s), Options{NewDrafter: want.oracles(seed)})
				want.check(rng, e)
				if drive.bytes.Load() > 0 != (share < 1) {
					t.Errorf("with %v of the experts in RAM, %d bytes of them were read", share, drive.bytes.Load())
				}
				read += drive.bytes.Load()
				cached += e.Status().CachedTokens
				_ = e.stop()
			}
			if read == 0 || cached == 0 {
				t.Errorf("%d bytes were read and %d tokens cached, so something went untested", read, cached)
			}
		})
	}
}

func TestAPromptReadsEachAbsentExpertOnceWhereverItIsSaved(t *testing.T) {
	m := newManyExperts(t, "qwen4exp")
	e, drive := m.start(m.holding(0.3, Settings{Chunk: 1024}), Options{})
	status := e.Status()
	absent := m.StoredBytes() - status.LoadedBytes
	if status.LoadedBytes != status.WeightBytes || absent < m.expertBytes()/2 {
		t.Fatalf("%d of %d bytes are loaded, of the model's %d",
			status.LoadedBytes, status.WeightBytes, m.StoredBytes())
	}
	prompt := text(rand.New(rand.NewPCG(1, 2)), 1000)
	e.ask(contract.Request{Prompt: prompt, MaxTokens: 1, Marks: []int{100, 333, 700}})
	// The experts whose places were borrowed are read too, and the last layer's are not needed.
	if read := drive.bytes.Load(); read > m.expertBytes() || read < absent/2 {
		t.Errorf("%d bytes were read; %d of the experts' %d are absent", read, absent, m.expertBytes())
	}
	for _, length := range []int{700, 333, 100} {
		next := contract.Request{Prompt: append(slices.Clone(prompt[:length]), endOfTurn), MaxTokens: 1}
		if got := e.ask(next).CachedTokens; got != length {
			t.Errorf("%d tokens were cached, want %d", got, length)
		}
	}
}

func TestRAMLearnsTheExpertsOfAnAnswer(t *testing.T) {
	m := newManyExperts(t, "qwen35moe")
	e, drive := m.start(m.holding(0.5, Settings{Window: 1}), Options{})
	request := contract.Request{Prompt: []int32{5, 6, 7}, MaxTokens: 12}
	e.ask(request)
	first := drive.bytes.Swap(0)
	e.ask(request)
	if again := drive.bytes.Load(); first == 0 || again > first/4 {
		t.Errorf("the first run read %d bytes, and the second %d", first, again)
	}
}

func TestAFailedOrHungReadFailsOnlyTheRequestsThatNeedIt(t *testing.T) {
	m, rng := newManyExperts(t, "qwen4exp"), rand.New(rand.NewPCG(3, 4))
	short := []contract.Request{{Prompt: []int32{5}, MaxTokens: 3}, {Prompt: []int32{9}, MaxTokens: 3}}
	long := contract.Request{Prompt: text(rng, 400), MaxTokens: 2}
	settings := m.holding(0, Settings{Window: 1, ReadLimit: time.Second})

	// Find an expert that only the first request uses.
	var used [2]sync.Map
	var want [2][]int32
	for i, request := range short {
		e, drive := m.start(settings, Options{})
		drive.setFault(func(layer, expert int) error {
			used[i].Store([2]int{layer, expert}, true)
			return nil
		})
		want[i] = e.ask(request).ids
		_ = e.stop()
	}
	spoilt := [2]int{0, -1}
	for expert := range 192 {
		_, first := used[0].Load([2]int{0, expert})
		_, second := used[1].Load([2]int{0, expert})
		if first && !second {
			spoilt[1] = expert
		}
	}

	released := make(chan struct{})
	defer close(released)
	for name, fail := range map[string]func() error{
		"failed": func() error { return errors.New("a bad sector") },
		"hung":   func() error { <-released; return nil }, //nolint:unparam // the other fault has an error
	} {
		g := newGate()
		e, drive := m.start(settings, Options{WrapDevice: g.wrap})
		drive.setFault(func(layer, expert int) error {
			if [2]int{layer, expert} == spoilt {
				return fail()
			}
			return nil
		})
		// A third request holds the engine until both are queued, so that they share their steps.
		var all sync.WaitGroup
		var answers [2]answer
		all.Go(func() { e.try(contract.Request{Prompt: []int32{9}}) })
		g.hold()
		for i, request := range short {
			all.Go(func() { answers[i] = e.try(request) })
		}
		e.await(func(s contract.Status) bool { return s.Queued == 2 })
		g.open()
		all.Wait()
		if answers[1].err != nil || !slices.Equal(answers[1].ids, want[1]) {
			t.Errorf("%s: the other request got %v, %v", name, answers[1].ids, answers[1].err)
		}
		drive.setFault(func(int, int) error { return fail() })
		for _, err := range []error{answers[0].err, e.try(long).err} {
			if !errors.Is(err, contract.ErrUnavailable) || !strings.Contains(err.Error(), m.path) {
				t.Errorf("%s: got %v", name, err)
			}
		}
		drive.setFault(func(int, int) error { return nil })
		if e.ask(long); !slices.Equal(e.ask(short[0]).ids, want[0]) {
			t.Errorf("%s: the engine did not recover", name)
		}
	}
}

func TestAWaitForExpertsIsTheDrivesAndNotComputes(t *testing.T) {
	m := newManyExperts(t, "qwen4exp")
	for _, tokens := range []int{3, 400} {
		e, drive := m.start(m.holding(0.2, Settings{}), Options{})
		paused := make(chan struct{})
		drive.setFault(func(int, int) error { <-paused; return nil })
		var asking sync.WaitGroup
		asking.Go(func() { e.ask(contract.Request{Prompt: text(rand.New(rand.NewPCG(5, 6)), tokens), MaxTokens: 2}) })
		var waits []progress.State
		e.await(func(s contract.Status) bool {
			waits = s.Waits
			return slices.ContainsFunc(waits, func(w progress.State) bool { return w.Stage == "reading experts" })
		})
		waits = e.Status().Waits
		if slices.ContainsFunc(waits, func(w progress.State) bool { return w.Kind == progress.Compute }) {
			t.Errorf("%d tokens: the watchdog would see %+v", tokens, waits)
		}
		close(paused)
		asking.Wait()
	}
}

func TestClientsAreToldAContextThatFits(t *testing.T) {
	e := startFixture(t, "qwen4exp", Settings{RAM: 80 << 20})
	context := e.Context()
	if context < 4096 || e.model.SequenceBytes(context) > 16<<20 {
		t.Fatalf("a context of %d tokens takes %d bytes", context, e.model.SequenceBytes(context))
	}
	if err := e.try(contract.Request{Prompt: make([]int32, context+1)}).err; !errors.Is(err, contract.ErrContextFull) {
		t.Errorf("got %v", err)
	}
}
