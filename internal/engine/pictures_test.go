package engine

import (
	"crypto/sha256"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"strata/internal/contract"
	"strata/internal/engine/device"
	"strata/internal/engine/draft"
	"strata/internal/engine/model/modeltest"
	"strata/internal/engine/prefix"
)

// checkPictureCases runs each architecture's cases with each of the settings, at once and then one by one.
func checkPictureCases(t *testing.T, architectures []string, all ...Settings) {
	t.Helper()
	for _, architecture := range architectures {
		t.Run(architecture, func(t *testing.T) {
			fixture, vision := modeltest.Load(t, architecture), modeltest.LoadVision(t, architecture)
			var cases []modeltest.Case
			var texts [][]int32
			for _, name := range slices.Sorted(maps.Keys(vision.Cases)) {
				c := vision.Cases[name]
				cases = append(cases, c)
				texts = append(texts, slices.Concat(c.Tokens, c.Greedy))
			}
			for i, s := range all {
				s.Tower, s.Draft = vision.TowerPath, fixture.DraftPath
				var o Options
				if i%2 == 1 { // the others' drafts are the draft layer's, which are seldom right
					o.NewDrafter = func(*draft.Costs) Drafter {
						return &oracle{rng: rand.New(rand.NewPCG(1, 2)), texts: texts}
					}
				}
				e := start(t, fixture.Path, s, o)
				checkGreedy(e, cases)
				for _, c := range cases {
					checkGreedy(e, []modeltest.Case{c})
				}
				got := e.Status()
				if got.Drafted > 0 != (s.Window != 1) || !strings.HasPrefix(got.Device, string(e.settings.Device)) {
					t.Errorf("with %+v, %d tokens were drafted on %s", s, got.Drafted, got.Device)
				}
				if got.Tower.VRAM > 0 != (s.Device == contract.DeviceVulkan) {
					t.Errorf("on %s, the tower has %+v", got.Device, got.Tower)
				}
				_ = e.stop()
			}
		})
	}
}

func TestPicturesMatchTransformers(t *testing.T) {
	architectures := modeltest.SeeingArchitectures
	if testing.Short() {
		architectures = []string{"qwen35moe"}
	}
	checkPictureCases(t, architectures,
		Settings{Window: 1}, Settings{Chunk: 7, Threads: 2}, Settings{Chunk: 37}, Settings{Chunk: 5, Window: 1})
}

func TestPicturesMatchTransformersOnVulkan(t *testing.T) {
	needVulkan(t)
	if os.Getenv("STRATA_TEST_THOROUGH") == "" {
		t.Skip(".ci/checks.d/vulkan.sh runs this")
	}
	gpu := contract.DeviceVulkan
	checkPictureCases(t, modeltest.SeeingArchitectures,
		Settings{Device: gpu, Window: 1}, Settings{Device: gpu, Chunk: 7, ExpertCache: contract.Some(20)},
		Settings{Device: gpu, Chunk: 37})
}

// seeing is the tiny qwen4exp with its tower.
type seeing struct {
	*modeltest.Vision
	t   *testing.T
	rng *rand.Rand
}

func newSeeing(t *testing.T) seeing {
	t.Helper()
	return seeing{modeltest.LoadVision(t, "qwen4exp"), t, rand.New(rand.NewPCG(21, 22))}
}

func (v seeing) start(s Settings, options ...Options) *running {
	if s.Tower == "" {
		s.Tower = v.TowerPath
	}
	return startFixture(v.t, "qwen4exp", s, options...)
}

// request has a picture for each name or contract.Picture among parts, and so many new tokens for each number.
func (v seeing) request(parts ...any) contract.Request {
	return v.extend(contract.Request{MaxTokens: 4, Logprobs: true}, parts...)
}

func (v seeing) extend(r contract.Request, parts ...any) contract.Request {
	for _, part := range parts {
		switch part := part.(type) {
		case string:
			v.Append(&r, v.Pictures[part])
		case contract.Picture:
			v.Append(&r, part)
		case int:
			r.Prompt = slices.Concat(r.Prompt, text(v.rng, part))
		case []int32:
			r.Prompt = slices.Concat(r.Prompt, part)
		}
	}
	return r
}

// check compares an answer with that of an engine which has seen nothing else.
func (v seeing) check(r contract.Request, got answer) {
	v.t.Helper()
	alone := v.start(Settings{Window: 1})
	defer alone.stop() //nolint:errcheck // ask reports any fault
	if want := alone.ask(r); !reflect.DeepEqual(got.tokens, want.tokens) {
		v.t.Errorf("got %v, %v; want %v", got.tokens, got.err, want.tokens)
	}
}

// undecodable has no files, and so fails if one is decoded.
func undecodable(r contract.Request) contract.Request {
	r.Pictures = slices.Clone(r.Pictures)
	for i := range r.Pictures {
		r.Pictures[i].File = nil
	}
	return r
}

func TestALaterTurnNeitherDecodesNorEncodesAPictureEvenAfterARestart(t *testing.T) {
	v, state := newSeeing(t), t.TempDir()
	e := v.start(Settings{StateDir: state})
	first := v.request(245, "large", 3, "small", 20)
	second := v.extend(first, e.ask(first).ids, 9)
	v.check(second, e.ask(undecodable(second)))
	if n := e.Status().PicturesEncoded; n != 2 {
		t.Errorf("%d pictures were encoded", n)
	}
	_ = e.stop()

	e = v.start(Settings{StateDir: state})
	third := v.extend(second, 5)
	got := e.ask(undecodable(third))
	v.check(third, got)
	if s := e.Status(); got.CachedTokens < len(first.Prompt) || s.PicturesEncoded != 0 || s.Tower.Loaded {
		t.Errorf("%d tokens were cached, and %d pictures encoded", got.CachedTokens, s.PicturesEncoded)
	}
	_ = e.stop()

	// To another tower, only the text before the first picture is the same.
	stored, err := os.ReadFile(v.TowerPath)
	stored[len(stored)-64]++
	other := filepath.Join(t.TempDir(), "mmproj.gguf")
	if err != nil || os.WriteFile(other, stored, 0o600) != nil {
		t.Fatal("the tower can't be copied")
	}
	if got := v.start(Settings{StateDir: state, Tower: other}).ask(third); got.CachedTokens > 245 {
		t.Errorf("%d tokens were cached", got.CachedTokens)
	}
}

func TestPromptsWithTheSameTokensKeepTheirOwnPictures(t *testing.T) {
	v := newSeeing(t)
	e, before, after := v.start(Settings{}), text(v.rng, 60), text(v.rng, 20)
	upright := v.Pictures["exact"]
	upright.Across, upright.Down = upright.Down, upright.Across
	typed := slices.Repeat([]int32{v.Pad}, upright.Tokens())
	var earlier []answer
	for i, middle := range []any{"exact", "other", upright, typed} {
		r := v.request(before, middle, after)
		got := e.ask(r)
		v.check(r, got)
		same := func(a answer) bool { return reflect.DeepEqual(a.tokens, got.tokens) }
		if got.CachedTokens > len(before) || slices.ContainsFunc(earlier, same) {
			t.Errorf("request %d has an earlier one's answer, or %d of its tokens", i, got.CachedTokens)
		}
		earlier = append(earlier, got)
	}
	blind := startFixture(t, "qwen4exp", Settings{}).ask(v.request(before, typed, after))
	if !reflect.DeepEqual(blind.tokens, earlier[3].tokens) {
		t.Error("typed pads are more than text to a model with a tower")
	}
}

func TestAPromptResumesInsideAPicture(t *testing.T) {
	v := newSeeing(t)
	e, r := v.start(Settings{}), v.request(30, "large")
	e.ask(r)
	got := e.ask(r)
	v.check(r, got)
	if got.CachedTokens != len(r.Prompt)-1 {
		t.Errorf("%d of %d tokens were cached", got.CachedTokens, len(r.Prompt))
	}
}

func TestARecentPictureIsNotEncodedAgainAfterOtherText(t *testing.T) {
	v := newSeeing(t)
	e := v.start(Settings{})
	e.askAtOnce([]contract.Request{v.request(5, "exact", 1, "exact", 9), v.request(80, "exact", 9)})
	r := v.request(11, "exact", 9)
	v.check(r, e.ask(undecodable(r)))
	if n := e.Status().PicturesEncoded; n != 1 {
		t.Errorf("it was encoded %d times", n)
	}
}

// passWatcher calls began with the tokens of each pass.
type passWatcher struct {
	device.Device
	began func(tokens []int32)
}

func (w passWatcher) Embed(table *device.Weight, tokens []int32, streams int) device.Buffer {
	w.began(tokens)
	return w.Device.Embed(table, tokens, streams)
}

func TestOnlyAFewOfManyPicturesAreHeldAtOnce(t *testing.T) {
	const pictures = 25
	v := newSeeing(t)
	r := v.request()
	for i := range pictures {
		p := v.Pictures["small"]
		p.Digest = sha256.Sum256([]byte{byte(i)})
		r = v.extend(r, p, 2)
	}
	var e *running
	most := 0
	watch := func([]int32) {
		held := 0
		for _, embeddings := range e.running[0].album.embeddings {
			held += min(len(embeddings), 1)
		}
		most = max(most, held)
	}
	e = v.start(Settings{PictureTokens: v.Pictures["small"].Tokens(), Window: 1}, Options{
		WrapDevice: func(d device.Device) device.Device { return passWatcher{d, watch} },
	})
	v.check(r, e.ask(r))
	if n := e.Status().PicturesEncoded; most != 8 || n != pictures {
		t.Errorf("%d pictures were encoded, and %d held at once", n, most)
	}
}

// echo drafts what a look-up would after the start of a picture.
type echo []int32

func (echo) Begin([]int32, int, int, bool) {}
func (e echo) Tokens() []int32             { return e }
func (echo) WantsLayer() bool              { return false }
func (echo) Offer(int32, float32, float32) {}

func TestADraftEndsBeforeAPad(t *testing.T) {
	v := newSeeing(t)
	e := v.start(Settings{}, Options{NewDrafter: func(*draft.Costs) Drafter { return echo{v.Pad, v.Pad} }})
	if got := e.ask(v.request(3, "small", 3)); got.Drafted != 0 {
		t.Errorf("%d pads were drafted", got.Drafted)
	}
}

func TestPicturesAreChecked(t *testing.T) {
	v := newSeeing(t)
	e := v.start(Settings{PictureTokens: 12})
	for want, spoil := range map[string]func(p []contract.Picture){
		"has 0 by 2 tokens":     func(p []contract.Picture) { p[1].Across = 0 },
		"from 1 to 12":          func(p []contract.Picture) { p[1].Across, p[1].Down = 1<<32, 1<<32 },
		"at token -1, is not":   func(p []contract.Picture) { p[0].At = -1 },
		"at token 10, is not":   func(p []contract.Picture) { p[1].At = 10 },
		"at token 22, is not":   func(p []contract.Picture) { p[1].At = 22 },
		"does not lie on 8":     func(p []contract.Picture) { p[1].At-- },
		"picture 2 can't be re": func(p []contract.Picture) { p[1].File = p[1].File[:100] },
	} {
		r := v.request(3, "exact", 2, "small", 4)
		spoil(r.Pictures)
		if err := e.try(r).err; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	r := v.request(3, "exact", 2, "small", 4)
	v.check(r, e.ask(r))
	if err := startFixture(t, "qwen4exp", Settings{}).try(r).err; err == nil ||
		!strings.Contains(err.Error(), "no vision tower") {
		t.Errorf("got %v", err)
	}
}

func TestATowerThatDoesNotFitTheModelIsRefusedAtTheStart(t *testing.T) {
	path := modeltest.LoadVision(t, "qwen4exp").TowerPath
	for architecture, want := range map[string]string{"llama": "can't use a", "qwen35": "another model's"} {
		_, err := Open(Settings{Model: modeltest.Load(t, architecture).Path, Tower: path}, Options{})
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v", architecture, err)
		}
	}
}

func TestATowerThatWasOnlyFoundIsLeftOutIfItDoesNotFit(t *testing.T) {
	e := startFixture(t, "qwen35", Settings{Tower: modeltest.LoadVision(t, "qwen4exp").TowerPath, TowerFound: true})
	e.ask(contract.Request{Prompt: []int32{1}, MaxTokens: 1})
	if got := e.Status().Tower; got != (contract.TowerStats{Unusable: true}) {
		t.Errorf("got %+v", got)
	}
}

func TestTheCacheOfEmbeddingsDropsTheLeastRecentlyUsed(t *testing.T) {
	r := recentEmbeddings{limit: 5}
	for i := range byte(3) {
		r.add(embedded{prefix.PictureID{i}, 2, []float32{1}})
		r.get(prefix.PictureID{0})
	}
	if r.get(prefix.PictureID{0}) == nil || r.get(prefix.PictureID{1}) != nil || r.get(prefix.PictureID{2}) == nil {
		t.Errorf("it holds %v", r.entries)
	}
}
