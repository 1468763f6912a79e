package synthetic

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"strata/internal/contract"
	"strata/internal/engine"
	"strata/internal/engine/backend"
	"strata/internal/engine/device"
	"strata/internal/engine/draft"
	"strata/internal/hub"
)

// narrow is the least that has room for a block of every type, and for the five types of one release's experts.
var narrow = shape{
	layers: 5, width: 256, vocab: 1024, rank: 32,
	heads: 2, kvHeads: 1, headWidth: 128,
	deltaKeyHeads: 1, deltaValueHeads: 2, deltaWidth: 128,
	expertsUsed: 10, expertWidth: 64,
	tableRows: 10_000, tableWidth: 32,
}

func scaledDown(t *testing.T, release string, s shape) *Model {
	t.Helper()
	name, r, err := findRecipe(release)
	if err != nil {
		t.Fatal(err)
	}
	m, err := newFlashNext(name, r, s)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func scaledDownQwen36(t *testing.T, o other) *Model {
	t.Helper()
	o.shape = narrow
	o.shape.layers = MinLayers
	o.shape.expertsUsed = 8
	o.shape.expertWidth = 256 // its down matrices may have blocks of 256
	m, err := newOther("qwen36", o)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// eachRelease leaves out the three small checkpoints, whose architectures have fixtures with reference outputs.
func eachRelease(t *testing.T, test func(t *testing.T, m *Model)) {
	t.Helper()
	for _, release := range hub.Catalogue() {
		if others[release.Name].feedWidth > 0 || testing.Short() && !strings.HasSuffix(release.Name, "coder") {
			continue
		}
		t.Run(release.Name, func(t *testing.T) {
			if o, ok := others[release.Name]; ok {
				test(t, scaledDownQwen36(t, o))
			} else {
				test(t, scaledDown(t, release.Name, narrow))
			}
		})
	}
}

// generate loads the model, and answers one request.
func generate(t *testing.T, m *Model, s contract.Settings, o engine.Options, r contract.Request) (
	tokens []contract.Token, status contract.Status,
) {
	t.Helper()
	s.MaxContext = 1024
	s.Parallel = 1
	s.Threads = 1
	stateDir := s.StateDir
	s, o.FS = m.Apply(s)
	s.StateDir = stateDir // which remembers that the driver has passed its self-test
	e, err := engine.Open(s, o)
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close()
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() { stopped <- e.Run(ctx) }()
	_, err = e.Generate(ctx, r, func(token contract.Token) error {
		tokens = append(tokens, token)
		return nil
	})
	status = e.Status()
	stop()
	if err := cmp.Or(<-stopped, err); err != nil {
		t.Fatal(err)
	}
	return tokens, status
}

func randomPrompt(length int) []int32 {
	rng := rand.New(rand.NewPCG(1, 2))
	prompt := make([]int32, length)
	for i := range prompt {
		prompt[i] = rng.Int32N(int32(narrow.vocab))
	}
	return prompt
}

// layerDrafter asks the draft layer for one token at every step.
type layerDrafter struct {
	wanted bool
	tokens []int32
}

func (d *layerDrafter) Begin(_ []int32, limit, _ int, hasLayer bool) {
	*d = layerDrafter{wanted: hasLayer && limit > 0}
}

func (d *layerDrafter) WantsLayer() bool                { return d.wanted }
func (d *layerDrafter) Offer(token int32, _, _ float32) { *d = layerDrafter{tokens: []int32{token}} }
func (d *layerDrafter) Tokens() []int32                 { return d.tokens }

const promptLength, answerLength = 12, 4

// answer returns the log-probabilities of a prompt's tokens, having checked that the model answers it with drafts.
func answer(t *testing.T, m *Model, s contract.Settings) (logprobs []float64) {
	t.Helper()
	s.Window = 2
	o := engine.Options{NewDrafter: func(*draft.Costs) engine.Drafter { return new(layerDrafter) }}
	tokens, status := generate(t, m, s, o, contract.Request{
		Prompt: randomPrompt(promptLength), MaxTokens: answerLength, Logprobs: true, PromptLogprobs: true,
	})
	if !strings.HasPrefix(status.Device, string(s.Device)) {
		t.Fatalf("it ran on %s", status.Device)
	}
	if status.Drafted == 0 {
		t.Error("the draft layer never ran")
	}
	// The greatest of 1,024 standard normal logits is near 3.2, which makes a log-probability near -4.2.
	for _, token := range tokens {
		switch logprob := float64(token.Logprob); {
		case token.InPrompt:
			logprobs = append(logprobs, logprob)
		case !(-5.5 < logprob && logprob < -2):
			t.Errorf("the likeliest token has a log-probability of %v", logprob)
		}
	}
	if len(logprobs) != promptLength-1 || len(tokens)-len(logprobs) != answerLength {
		t.Fatalf("got %+v", tokens)
	}
	return logprobs
}

func TestEveryReleaseAnswersOnTheCPU(t *testing.T) {
	eachRelease(t, func(t *testing.T, m *Model) {
		t.Helper()
		answer(t, m, contract.Settings{Device: contract.DeviceCPU})
	})
}

func TestEveryReleaseAnswersOnVulkanAsOnTheCPU(t *testing.T) {
	// With part of the experts in VRAM, the GPU and the CPU both compute some.
	s := contract.Settings{Device: contract.DeviceVulkan, ExpertCache: contract.Some(600), StateDir: t.TempDir()}
	if machine, _ := backend.Machine(s); testing.Short() || machine.GPU == nil && os.Getenv("CI") != "true" {
		t.Skip("needs a Vulkan device, and time to compile shaders")
	}
	eachRelease(t, func(t *testing.T, m *Model) {
		t.Helper()
		got := answer(t, m, s)
		want := answer(t, m, contract.Settings{Device: contract.DeviceCPU})
		var squares float64
		for i := range want {
			squares += (got[i] - want[i]) * (got[i] - want[i])
		}
		// Unrelated log-probabilities would differ by 1.4. Rounding may change the last choice among the experts.
		rms := math.Sqrt(squares / float64(len(want)))
		if !(rms < 0.1) {
			t.Errorf("got %.3f, and on the CPU %.3f", got, want)
		}
	})
}

// pickCounter is a device that counts how often each layer picks each expert.
type pickCounter struct {
	device.Device
	t     *testing.T
	picks [MaxLayers][]int
}

func (c *pickCounter) Mixture(x device.Buffer, op *device.Mixture, faults []error) device.Buffer {
	scores, err := c.Read(c.MatMul(x, []*device.Weight{op.Router}))
	if err != nil {
		c.t.Error(err)
	}
	if c.picks[op.Index] == nil {
		c.picks[op.Index] = make([]int, op.Count())
	}
	for row := range slices.Chunk(scores, op.Count()) {
		threshold := slices.Sorted(slices.Values(row))[len(row)-op.Used]
		for expert, score := range row {
			if score >= threshold {
				c.picks[op.Index][expert]++
			}
		}
	}
	return c.Device.Mixture(x, op, faults)
}

// share is the part of all picks that the first experts get, when those are the given part of all experts.
func share(picks []int, experts float64) float64 {
	var first, all int
	for i, n := range picks {
		all += n
		if float64(i) < experts*float64(len(picks)) {
			first += n
		}
	}
	return float64(first) / float64(all)
}

// The expected shares are upstream Strata's, from the real model.
func TestRoutingIsSkewedLikeTheRealModelsInEveryLayer(t *testing.T) {
	s := narrow
	s.layers = MaxLayers
	counter := &pickCounter{t: t}
	o := engine.Options{WrapDevice: func(d device.Device) device.Device {
		counter.Device = d
		return counter
	}}
	settings := contract.Settings{Device: contract.DeviceCPU, Window: 2}
	generate(t, scaledDown(t, "iq2_xs", s), settings, o, contract.Request{Prompt: randomPrompt(600), MaxTokens: 1})
	for layer, picks := range counter.picks {
		ranked := slices.SortedFunc(slices.Values(picks), func(a, b int) int { return b - a })
		if got := share(ranked, 0.125); math.Abs(got-0.41) > 0.07 {
			t.Errorf("layer %d: the hottest eighth gets %.2f of the picks", layer, got)
		}
		if got := share(ranked, 0.17); got < 0.52 || got > 0.64 {
			t.Errorf("layer %d: the hottest 17%% get %.2f of the picks", layer, got)
		}
		if got := share(picks, 0.5); math.Abs(got-0.5) > 0.12 {
			t.Errorf("layer %d: the first half gets %.2f of the picks", layer, got)
		}
	}
}
