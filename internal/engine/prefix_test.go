package engine

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"strata/internal/contract"
	"strata/internal/engine/model/modeltest"
	"strata/internal/files/statedir"
	"strata/internal/files/storage"
	"strata/internal/text/sample"
)

// turn asks for an answer that never ends early. Its prompt ends as a chat's does, in a few tokens that open the
// answer.
func turn(history []int32) contract.Request {
	return contract.Request{
		Prompt: slices.Concat(history, []int32{endOfTurn, 1, 2, 3, 4, 5}), MaxTokens: 20,
		StopTokens: []int32{endOfTurn},
		Sampling:   sample.Params{LogitBias: map[int32]float32{endOfTurn: -100}},
	}
}

func computed(r contract.Request, a answer) int { return len(r.Prompt) - a.CachedTokens }

func TestEachTurnComputesLittleMoreThanItsNewTokens(t *testing.T) {
	for _, architecture := range []string{"qwen4exp", "qwen35moe", "qwen3"} {
		t.Run(architecture, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(1, 2))
			// There is room for the conversation and a little more, and no disk to fall back on.
			probe := startFixture(t, architecture, Settings{})
			e := startFixture(t, architecture, Settings{
				CacheRAM: probe.model.SequenceBytes(1800)*3/2 + 8*probe.model.SequenceBytes(1),
			})
			history := slices.Concat(text(rng, 700), []int32{endOfTurn}, text(rng, 30))
			subagent := slices.Concat(text(rng, 200), []int32{endOfTurn})
			fresh := len(history)
			for n := range 10 {
				request := turn(history)
				answer := e.ask(request)
				if computed(request, answer) > fresh+16 {
					t.Errorf("turn %d has %d new tokens, and computed %d", n, fresh, computed(request, answer))
				}
				result := text(rng, 40)
				if fresh = len(result); n%2 == 0 {
					history = slices.Concat(request.Prompt, answer.ids, result)
				} else {
					// The answer comes back without its reasoning.
					history = slices.Concat(request.Prompt[:len(request.Prompt)-2], answer.ids[10:], result)
					fresh += 10
				}
				e.askAtOnce([]contract.Request{
					turn(text(rng, 90)), turn(text(rng, 90)), turn(slices.Concat(subagent, text(rng, 20))),
				})
			}
			if s := e.Status().Cache; s.Saves >= 60 && architecture == "qwen35moe" {
				t.Errorf("nothing was evicted: %+v", s)
			}
		})
	}
}

func TestAnOpeningOutlivesTheEngine(t *testing.T) {
	if testing.Short() {
		t.Skip("reads long prompts")
	}
	rng, path := rand.New(rand.NewPCG(3, 4)), modeltest.Load(t, "qwen35moe").Path
	for name, c := range map[string]struct {
		opening []int32
		marks   []int
	}{
		"ended by a turn":    {slices.Concat(text(rng, 599), []int32{endOfTurn}), nil},
		"marked":             {text(rng, 600), []int{600}},
		"after a short turn": {slices.Concat(text(rng, 30), []int32{endOfTurn}, text(rng, 4000)), nil},
		"plain text":         {text(rng, 8000), nil},
	} {
		o := Settings{StateDir: t.TempDir(), MaxContext: 9000, Window: 1}
		first, e := turn(slices.Concat(c.opening, text(rng, 60))), start(t, path, o)
		first.Marks = c.marks
		e.ask(first)
		_ = e.stop()
		second := turn(slices.Concat(c.opening, text(rng, 60)))
		if got := start(t, path, o).ask(second); 100*got.CachedTokens < 95*len(c.opening) {
			t.Errorf("%s: %d of %d tokens were cached", name, got.CachedTokens, len(c.opening))
		}
	}
}

func TestStoredStatesServeOnlyTheirOwnSettingsAndOnlyWhole(t *testing.T) {
	folder, path := t.TempDir(), modeltest.Load(t, "qwen35").Path
	request := turn(text(rand.New(rand.NewPCG(5, 6)), 600))
	run := func(o Settings) answer {
		o.StateDir = folder
		e := start(t, path, o)
		defer func() { _ = e.stop() }()
		return e.ask(request)
	}
	want := run(Settings{}).ids
	expect := func(when string, got answer, cached int) {
		t.Helper()
		if got.CachedTokens != cached || !slices.Equal(got.ids, want) {
			t.Errorf("%s: %d tokens cached, want %d; got %v, want %v", when, got.CachedTokens, cached, got.ids, want)
		}
	}
	expect("after a restart", run(Settings{}), len(request.Prompt)-1)
	for _, extension := range []string{"page", "state", "entry"} {
		files, _ := filepath.Glob(filepath.Join(folder, "prefix", "*."+extension))
		for _, file := range files {
			data, _ := os.ReadFile(file)
			data[len(data)/2]++
			if err := os.WriteFile(file, data, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		expect("with a damaged "+extension, run(Settings{}), 0)
		expect("once the "+extension+" is stored again", run(Settings{}), len(request.Prompt)-1)
	}
	if got := run(Settings{Int8KV: true}); got.CachedTokens != 0 {
		t.Errorf("another cache format used %d tokens", got.CachedTokens)
	}
}

func TestTheCacheKeepsWithinItsBounds(t *testing.T) {
	const ram, disk = 2 << 20, 3 << 20
	rng, folder := rand.New(rand.NewPCG(7, 8)), t.TempDir()
	for _, architecture := range []string{"qwen35", "qwen3"} {
		e := startFixture(t, architecture, Settings{
			CacheRAM: ram, CacheDisk: contract.Some[int64](disk), StateDir: folder,
		})
		for range 25 {
			e.ask(turn(text(rng, 100)))
		}
		e.await(func(s contract.Status) bool { return s.Cache.RAM <= ram })
		_ = e.stop()
		size := int64(0)
		for _, file := range statedir.Open(storage.FS{}, folder, nil).List("prefix") {
			size += file.Size
		}
		if size > disk || size < disk/2 {
			t.Errorf("%s left %d bytes on disk", architecture, size)
		}
	}
}

func TestAHangUpLosesNoWork(t *testing.T) {
	e, gate := startGated(t, "qwen35moe", Settings{Chunk: 50})
	request := turn(text(rand.New(rand.NewPCG(9, 10)), 400))
	ctx, hangUp := context.WithCancel(t.Context())
	gone := make(chan error)
	go func() {
		_, err := e.Generate(ctx, request, func(contract.Token) error { return nil })
		gone <- err
	}()
	gate.pass(2)
	gate.hold()
	hangUp()
	if err := <-gone; err == nil {
		t.Fatal("the request ended well")
	}
	gate.open()
	e.await(func(s contract.Status) bool { return s.Running == 0 })
	if got := e.ask(request); got.CachedTokens != 150 {
		t.Errorf("%d tokens were cached after three chunks of 50", got.CachedTokens)
	}
}

func TestRequestsThatArriveTogetherComputeTheirOpeningOnce(t *testing.T) {
	rng, e := rand.New(rand.NewPCG(11, 12)), startFixture(t, "qwen35moe", Settings{Chunk: 100})
	opening := text(rng, 500)
	var requests []contract.Request
	for range 4 {
		requests = append(requests, turn(slices.Concat(opening, text(rng, 30))))
	}
	total := 0
	for i, answer := range e.askAtOnce(requests) {
		total += computed(requests[i], answer)
	}
	// One that comes after the first has passed the fork finds it unsaved, and computes it a second time.
	if total > 2*len(opening)+4*36 {
		t.Errorf("%d tokens were computed", total)
	}
}

func TestTheNextTurnIsCheapWithTinyChunksOrHardlyAnyRAM(t *testing.T) {
	for name, o := range map[string]Settings{
		"chunks of 1":    {Chunk: 1},
		"hardly any RAM": {CacheRAM: 1, StateDir: t.TempDir()},
	} {
		rng, e := rand.New(rand.NewPCG(13, 14)), startFixture(t, "qwen35moe", o)
		first := turn(slices.Concat(text(rng, 300), []int32{endOfTurn}, text(rng, 300)))
		e.ask(first)
		second := turn(slices.Concat(first.Prompt[:len(first.Prompt)-4], text(rng, 20)))
		if got := e.ask(second); got.CachedTokens != len(first.Prompt)-4 {
			t.Errorf("%s: %d of %d tokens were cached", name, got.CachedTokens, len(first.Prompt)-4)
		}
	}
}

func TestAFewSharedTokensAreNotWorthReadingALongSave(t *testing.T) {
	rng, path := rand.New(rand.NewPCG(15, 16)), modeltest.Load(t, "qwen3").Path
	o, long := Settings{StateDir: t.TempDir()}, text(rng, 1000)
	e := start(t, path, o)
	e.ask(turn(long))
	_ = e.stop()
	e = start(t, path, o)
	for _, c := range [][2]int{{30, 0}, {700, 700}} {
		if got := e.ask(turn(long[:c[0]])).CachedTokens; got != c[1] {
			t.Errorf("sharing %d tokens, %d were cached", c[0], got)
		}
	}
}
