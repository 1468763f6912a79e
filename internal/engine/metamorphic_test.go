package engine

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"strata/internal/contract"
	"strata/internal/engine/draft"
	"strata/internal/engine/model/modeltest"
	"strata/internal/text/sample"
)

func greedyCases(fixture *modeltest.Fixture) []modeltest.Case {
	return append(slices.Clone(fixture.Prompts), fixture.Cases["short"], fixture.Cases["eos"], fixture.Cases["long"])
}

// checkGreedy sends the cases at once, and compares the answers with transformers'.
func checkGreedy(e *running, cases []modeltest.Case) {
	var requests []contract.Request
	for _, c := range cases {
		requests = append(requests, contract.Request{
			Prompt: c.Tokens, Pictures: c.Pictures, MaxTokens: len(c.Greedy), Logprobs: true, TopLogprobs: 10,
		})
	}
	for i, got := range e.askAtOnce(requests) {
		if !slices.Equal(got.ids, cases[i].Greedy) {
			e.t.Fatalf("with %+v: got %v, want %v", e.settings, got.ids, cases[i].Greedy)
		}
		for step, token := range got.tokens {
			for rank, id := range cases[i].Top5IDs[step] {
				at := slices.IndexFunc(token.Top, func(l sample.Logprob) bool { return l.Token == id })
				if want := cases[i].Top5Logprobs[step][rank]; at < 0 ||
					math.Abs(float64(token.Top[at].Logprob-want)) > modeltest.ToleranceF16 {
					e.t.Fatalf("with %+v, step %d: token %d should have %v; got %v",
						e.settings, step, id, want, token.Top)
				}
			}
		}
	}
}

func TestGreedyAnswersMatchTransformers(t *testing.T) {
	fixture := modeltest.Load(t, "qwen4exp")
	e := start(t, fixture.Path, Settings{Threads: 2, Chunk: 37, Draft: fixture.DraftPath})
	if checkGreedy(e, greedyCases(fixture)); e.Status().Drafted == 0 {
		t.Error("the draft layer was never tried")
	}
}

func TestNothingChangesAnAnswerOnVulkanBeyondRounding(t *testing.T) {
	needVulkan(t)
	rng, fixture, state := rand.New(rand.NewPCG(13, 14)), modeltest.Load(t, "qwen4exp"), t.TempDir()
	cases, total := greedyCases(fixture), contract.Status{}
	var texts [][]int32
	for _, c := range cases {
		texts = append(texts, slices.Concat(c.Tokens, c.Greedy))
	}
	for _, experts := range []int{0, 40, 1000} {
		seed := rng.Uint64()
		e := start(t, fixture.Path, Settings{
			Threads: 1 + rng.IntN(2), Chunk: 9 + rng.IntN(90), Parallel: 2 + rng.IntN(3),
			Window: 3 + rng.IntN(contract.MaxWindow-2), StateDir: state,
			Device: contract.DeviceVulkan, ExpertCache: contract.Some(experts),
		}, Options{
			NewDrafter: func(*draft.Costs) Drafter {
				return &oracle{rng: rand.New(rand.NewPCG(seed, 0)), texts: texts}
			},
		})
		rng.Shuffle(len(cases), func(a, b int) { cases[a], cases[b] = cases[b], cases[a] })
		checkGreedy(e, cases[:4])
		checkGreedy(e, cases[2:4])
		s := e.Status()
		if !strings.HasPrefix(s.Device, "vulkan") {
			t.Fatalf("it ran on %s", s.Device)
		}
		total.Drafted += s.Drafted
		total.Accepted += s.Accepted
		total.CachedTokens += s.CachedTokens
		_ = e.stop()
	}
	checkCoverage(t, total)
}

func checkCoverage(t *testing.T, total contract.Status) {
	t.Helper()
	if total.Accepted == 0 || total.Accepted == total.Drafted || total.CachedTokens == 0 {
		t.Errorf("%d of %d drafted tokens were right and %d tokens cached, so something went untested",
			total.Accepted, total.Drafted, total.CachedTokens)
	}
}

// oracle knows the answers, and drafts them wholly, partly or not at all.
type oracle struct {
	rng     *rand.Rand
	texts   [][]int32
	drafted []int32
}

func (o *oracle) Begin(text []int32, limit, _ int, _ bool) {
	o.drafted = nil
	for _, whole := range o.texts {
		if len(whole) > len(text) && slices.Equal(whole[:len(text)], text) {
			o.drafted = slices.Clone(whole[len(text):][:min(o.rng.IntN(limit+1), len(whole)-len(text))])
		}
	}
	if wrong := o.rng.IntN(2*len(o.drafted) + 1); wrong < len(o.drafted) {
		o.drafted[wrong] = o.rng.Int32N(endOfTurn)
	}
}

func (o *oracle) Tokens() []int32             { return o.drafted }
func (*oracle) WantsLayer() bool              { return false }
func (*oracle) Offer(int32, float32, float32) {}

// relatedRequests share beginnings of all sorts of lengths, around the edges of pages too.
func relatedRequests(rng *rand.Rand, longest int) (requests []contract.Request) {
	trunk := slices.Concat(text(rng, 70), []int32{endOfTurn}, text(rng, longest-71))
	for i, shared := range []int{0, 71, 130, 253, 256, 259, longest, longest} {
		r := contract.Request{
			Prompt: slices.Concat(trunk[:shared], text(rng, 1+i%3*9)), MaxTokens: 8 + rng.IntN(24), Logprobs: true,
			TopLogprobs: 2,
		}
		if r.StopTokens = []int32{endOfTurn}; i%2 == 1 {
			r.Sampling = sample.Params{
				Temperature: 0.9, TopP: 0.95, PresencePenalty: 0.5, RepetitionPenalty: 1.1, Seed: rng.Uint64(),
			}
		}
		r.PromptLogprobs = i == 2
		requests = append(requests, r)
	}
	return requests
}

// addPictures lays pictures over the requests' prompts, across a page's edge too. The last differs between requests.
func addPictures(requests []contract.Request, vision *modeltest.Vision) {
	for i := range requests {
		r := &requests[i]
		for k, name := range []string{"exact", "large", "small", []string{"exact", "other"}[i%2]} {
			p := vision.Pictures[name]
			p.At = []int{20, 101, 250, 270}[k]
			if p.At+p.Tokens() <= len(r.Prompt) {
				copy(r.Prompt[p.At:], slices.Repeat([]int32{vision.Pad}, p.Tokens()))
				r.Pictures = append(r.Pictures, p)
			}
		}
	}
}

// reference is some requests, and what engines that do nothing clever answer to them.
type reference struct {
	requests []contract.Request
	answers  []answer
	texts    [][]int32
	tower    string
}

// newReference has pictures unless vision is nil.
func newReference(t *testing.T, rng *rand.Rand, path string, longest int, vision *modeltest.Vision) (r reference) {
	t.Helper()
	r.requests = relatedRequests(rng, longest)
	if vision != nil {
		r.tower = vision.TowerPath
		addPictures(r.requests, vision)
	}
	for i := 0; i < len(r.requests); i++ {
		alone := start(t, path, Settings{Window: 1, Chunk: 64, Tower: r.tower})
		a := alone.ask(r.requests[i])
		generated := a.ids[slices.IndexFunc(a.tokens, func(t contract.Token) bool { return !t.InPrompt }):]
		r.answers, r.texts = append(r.answers, a), append(r.texts, slices.Concat(r.requests[i].Prompt, generated))
		if i == 3 || i == 6 {
			r.requests = append(r.requests, contract.Request{
				Prompt: slices.Concat(r.texts[i], text(rng, 5)), Pictures: r.requests[i].Pictures, MaxTokens: 9,
			})
		}
		_ = alone.stop()
	}
	return r
}

// oracles makes drafters that know the answers.
func (r *reference) oracles(seed uint64) func(*draft.Costs) Drafter {
	return func(*draft.Costs) Drafter { return &oracle{rng: rand.New(rand.NewPCG(seed, 0)), texts: r.texts} }
}

// check sends the requests in a random order and in random batches, some of them twice.
func (r *reference) check(rng *rand.Rand, e *running) {
	order := slices.Concat(rng.Perm(len(r.requests)), rng.Perm(len(r.requests))[:3])
	for batch := range slices.Chunk(order, 1+rng.IntN(6)) {
		var asked []contract.Request
		for _, i := range batch {
			asked = append(asked, r.requests[i])
		}
		for k, got := range e.askAtOnce(asked) {
			if want := r.answers[batch[k]]; !reflect.DeepEqual(got.tokens, want.tokens) || got.Stopped != want.Stopped {
				e.t.Fatalf("request %d with %+v: got %v, want %v", batch[k], e.settings, got.ids, want.ids)
			}
		}
	}
}

func TestNothingChangesAnAnswer(t *testing.T) {
	for _, architecture := range []string{"qwen4exp", "qwen35moe", "llama"} {
		t.Run(architecture, func(t *testing.T) {
			rng, fixture := rand.New(rand.NewPCG(11, 12)), modeltest.Load(t, architecture)
			path := modeltest.Quantised(t, rng, fixture.Path).Write()
			var vision *modeltest.Vision
			if slices.Contains(modeltest.SeeingArchitectures, architecture) {
				vision = modeltest.LoadVision(t, architecture)
			}
			want, state, total := newReference(t, rng, path, 301, vision), t.TempDir(), contract.Status{}
			for round := range 6 {
				o := Settings{
					Threads: 1 + rng.IntN(3), Chunk: 3 + rng.IntN(1<<(3+round)), Parallel: 1 + rng.IntN(6),
					Window:   2 + rng.IntN(contract.MaxWindow-1),
					StateDir: state, CacheDisk: contract.Some(int64(1) << (20 + rng.IntN(6))),
					CacheRAM: int64(round%2) << (19 + rng.IntN(3)), Tower: want.tower,
				}
				var options Options
				if seed := rng.Uint64(); round%3 < 2 {
					options.NewDrafter = want.oracles(seed)
				} else if architecture == "qwen4exp" {
					o.Draft = fixture.DraftPath
				}
				e := start(t, path, o, options)
				want.check(rng, e)
				s := e.Status()
				total.Drafted += s.Drafted
				total.Accepted += s.Accepted
				total.CachedTokens += s.CachedTokens
				_ = e.stop()
			}
			checkCoverage(t, total)
		})
	}
}

func TestAnAnswerGoesOnFromWhereAnotherEngineLeftIt(t *testing.T) {
	request := contract.Request{
		Prompt: text(rand.New(rand.NewPCG(1, 2)), 40), MaxTokens: 12,
		Sampling: sample.Params{Temperature: 1, FrequencyPenalty: 2, Seed: 5},
	}
	want := startFixture(t, "qwen4exp", Settings{}).ask(request).ids
	for _, answered := range []int{1, 2, 11, 12} {
		request.Answered = want[:answered]
		if got := startFixture(t, "qwen4exp", Settings{}).ask(request).ids; !slices.Equal(got, want[answered:]) {
			t.Errorf("after %d tokens: got %v, want %v", answered, got, want[answered:])
		}
	}
}

func TestPromptLogprobsMatchTransformers(t *testing.T) {
	fixture := modeltest.Load(t, "qwen4exp")
	c, e := fixture.Cases["long"], start(t, fixture.Path, Settings{Chunk: 64})
	e.ask(contract.Request{Prompt: c.Tokens}) // a cached prompt must be computed all the same
	got := e.ask(contract.Request{Prompt: c.Tokens, Logprobs: true, PromptLogprobs: true})
	logits := fixture.Values(c.Logits)
	if !slices.Equal(got.ids, c.Tokens[1:]) {
		t.Fatalf("got %v", got.ids)
	}
	for i, token := range got.tokens {
		row, sum := logits[i*e.Vocab():][:e.Vocab()], 0.0
		for _, logit := range row {
			sum += math.Exp(float64(logit))
		}
		if want := float64(row[token.ID]) - math.Log(sum); !token.InPrompt ||
			math.Abs(float64(token.Logprob)-want) > modeltest.ToleranceF16 {
			t.Errorf("token %d: got %+v, want %v", i+1, token, want)
		}
	}
}

// The GPU is sent the experts that it lacks, and captures a save in the middle of the chunk.
func TestALongPrefillOnVulkanMatchesTheCPU(t *testing.T) {
	needVulkan(t)
	rng, path := rand.New(rand.NewPCG(15, 16)), modeltest.Load(t, "qwen4exp").Path
	first := contract.Request{Prompt: text(rng, 700), MaxTokens: 1, Marks: []int{300}, Logprobs: true, TopLogprobs: 20}
	second := first
	second.Prompt = slices.Concat(first.Prompt[:300], text(rng, 5))
	cpu := start(t, path, Settings{})
	gpu := start(t, path, Settings{
		Device: contract.DeviceVulkan, ExpertCache: contract.Some(20), KVResident: contract.Some(256),
	})
	for i, request := range []contract.Request{first, second} {
		got, want := gpu.ask(request), cpu.ask(request).tokens[0]
		at := slices.IndexFunc(got.tokens[0].Top, func(l sample.Logprob) bool { return l.Token == want.ID })
		if math.Abs(float64(got.tokens[0].Top[at].Logprob-want.Logprob)) > modeltest.ToleranceF16 ||
			got.CachedTokens != 300*i {
			t.Errorf("request %d: got %v with %d tokens cached, want %v",
				i, got.tokens[0].Top[at], got.CachedTokens, want.Logprob)
		}
	}
}
