package vulkan

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"strata/internal/engine/device"
	"strata/internal/engine/model"
	"strata/internal/engine/model/modeltest"
	"strata/internal/files/quant"
)

func largestDifference(got, want []float32) (largest float64) {
	if len(got) != len(want) {
		return math.Inf(1)
	}
	for i := range want {
		largest = max(largest, math.Abs(float64(got[i]-want[i])))
	}
	return largest
}

func expectClose(t *testing.T, got, want []float32, tolerance float64) {
	t.Helper()
	if difference := largestDifference(got, want); !(difference <= tolerance) {
		t.Errorf("logits are off by %g", difference)
	}
}

func randomTokens(m *model.Model, n int) (tokens []int32) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range n {
		tokens = append(tokens, rng.Int32N(int32(m.Vocab)))
	}
	return tokens
}

// architectures are all of them only if there is time.
func architectures() []string {
	if thorough {
		return modeltest.Architectures
	}
	return []string{"qwen4exp"}
}

func TestLogitsMatchTransformers(t *testing.T) {
	caches := map[quant.Type]float64{quant.F32: modeltest.ToleranceF32}
	if thorough {
		caches[quant.F16] = modeltest.ToleranceF16
	}
	for _, architecture := range architectures() {
		for cache, tolerance := range caches {
			t.Run(fmt.Sprint(architecture, "/", cache), func(t *testing.T) {
				fixture := modeltest.Load(t, architecture)
				m := build(t, fixture.Path, "", cache)
				r := start(t, m, open(t, Config{}))
				for name, c := range fixture.Cases {
					if thorough || name == "eos" {
						expectClose(t, r.logits(c.Tokens, 1, 4, 9, 70, 1, 200), fixture.Values(c.Logits), tolerance)
					}
				}
			})
		}
	}
}

// draftAndVerify accepts some of each window, and returns all logits.
func draftAndVerify(r runner, tokens []int32) (logits []float32) {
	s := must(r.NewSequence())
	defer s.Free()
	logits = r.forward(s, tokens[:14], 0)
	for _, kept := range []int{0, 3, 1, 2} {
		at := len(s.Tokens())
		for ahead := range 2 {
			drafts := []model.DraftToken{{Sequence: s, Token: tokens[at+ahead], Ahead: ahead}}
			logits = append(logits, must(r.DraftLogits(drafts))...)
		}
		logits = append(logits, r.forward(s, slices.Concat(tokens[at:at+1+kept], tokens[:3-kept]), 3)...)
		s.Rewind(at + 1 + kept)
	}
	return logits
}

func TestDraftsAndRewindsMatchTheCPU(t *testing.T) {
	for _, architecture := range architectures() {
		if fixture := modeltest.Load(t, architecture); fixture.DraftPath != "" {
			t.Run(architecture, func(t *testing.T) {
				m := build(t, fixture.Path, fixture.DraftPath, quant.F32)
				tokens := randomTokens(m, 30)
				config := sharing(t, m, 3)
				config.KVResident, config.StreamRows = 1, 10
				got := draftAndVerify(start(t, m, open(t, config)), tokens)
				want := draftAndVerify(start(t, m, newCPU()), tokens)
				expectClose(t, got, want, modeltest.ToleranceF32)
			})
		}
	}
}

func TestResidentPositionsChangeNoBit(t *testing.T) {
	if !thorough {
		t.Skip("the suite checks this for the attention alone")
	}
	for architecture, cache := range map[string]quant.Type{"qwen4exp": quant.Q8_0, "llama": quant.F16} {
		m := build(t, modeltest.Load(t, architecture).Path, "", cache)
		tokens, chunks := randomTokens(m, 4*device.PagePositions+6), []int{500, 1, 520, 1, 4}
		want := start(t, m, open(t, Config{})).logits(tokens, chunks...)
		// The mirror has room for the first chunk, and for only some of the second's pages.
		config := Config{KVResident: 64, Mirror: 3 * MirrorPageBytes(&m.Inventory)}
		if got := start(t, m, open(t, config)).logits(tokens, chunks...); !slices.Equal(got, want) {
			t.Errorf("%s: logits are off by %g", architecture, largestDifference(got, want))
		}
	}
}

func TestASteadyStepRecordsAndAllocatesNothing(t *testing.T) {
	m := build(t, modeltest.Load(t, "qwen4exp").Path, "", quant.F32)
	config := sharing(t, m, 7)
	config.Policy = nil
	d := open(t, config)
	r, layers := start(t, m, d), int64(len(config.Slots))
	s := must(r.NewSequence())
	defer s.Free()
	const outsideLayers = 14 // the embedding, the n-grams and the head
	tokens := randomTokens(m, 60)
	r.forward(s, tokens[:50], 0)
	r.forward(s, tokens[50:51], 0)
	for i := 51; i < len(tokens); i++ {
		before := d.Counters()
		r.forward(s, tokens[i:i+1], 0)
		c := since(d, before)
		if c.Recordings != 0 || c.Allocations != 0 || c.Submissions != layers+1 || c.HostWaits != layers+1 ||
			c.Dispatches > 25*layers+outsideLayers {
			t.Fatalf("position %d of %d layers: %+v", i, layers, c)
		}
	}
}

func TestTheWorkspaceEstimateCoversAPrompt(t *testing.T) {
	// What does not grow with the rows is far less for the fixture than the estimate allows.
	const rows, used, fixedBytes = 200, 4, 256 << 10
	fixture := modeltest.Load(t, "qwen4exp")
	m := build(t, fixture.Path, fixture.DraftPath, quant.F32)
	d := open(t, Config{Workspace: Workspace(&m.Inventory, rows) - Workspace(&m.Inventory, 0) + fixedBytes})
	r := start(t, m, d)
	s := must(r.NewSequence())
	defer s.Free()
	r.last(s, randomTokens(m, rows))
	if len(d.work.blocks) != 1 {
		t.Error("the workspace grew")
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// The model is the file in STRATA_TEST_MODEL. With -v this gives the counts in docs/gpu-internals.md.
func TestAnyModelAgreesWithTheCPU(t *testing.T) {
	path := os.Getenv("STRATA_TEST_MODEL")
	if path == "" {
		t.Skip("STRATA_TEST_MODEL is not set")
	}
	m := build(t, path, "", quant.F16)
	config := sharing(t, m, 256)
	config.Policy, config.StreamRows = nil, 16
	d := open(t, config)
	gpu, host := start(t, m, d), start(t, m, newCPU())
	onGPU, onCPU := must(gpu.NewSequence()), must(host.NewSequence())
	tokens := randomTokens(m, 23)
	defer onGPU.Free()
	defer onCPU.Free()
	for _, rows := range []int{16, 1, 1, 1, 4} {
		before := d.Counters()
		got, want := gpu.last(onGPU, tokens[:rows]), host.last(onCPU, tokens[:rows])
		var differences, sizes []float64
		for i := range want {
			differences = append(differences, math.Abs(float64(got[i]-want[i])))
			sizes = append(sizes, math.Abs(float64(want[i])))
		}
		share := median(differences) / median(sizes)
		t.Logf("%d rows: logits differ by %.3f of their size; %+v", rows, share, since(d, before))
		if !(share < 0.15) {
			t.Fail()
		}
		tokens = tokens[rows:]
	}
}
