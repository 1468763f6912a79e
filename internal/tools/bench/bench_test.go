package bench

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/model/modeltest"
	"strata/internal/files/gguf"
	"strata/internal/files/storage"
)

func TestWorkIsCountedFromTheModelsShape(t *testing.T) {
	path := modeltest.Load(t, "llama").Path
	tests := []Test{
		{Prompt: 40, Depth: 300, Sequences: 1, Window: 1},
		{Decode: 200, Sequences: 1, Window: 3},
		{Decode: 50, Sequences: 1, Window: contract.MaxWindow, Text: []int32{1, 2, 3, 1, 2, 3, 1, 2}},
	}
	s := contract.Settings{Model: path, Device: contract.DeviceCPU, Threads: 1}
	report, err := Run(t.Context(), s, Options{Tests: tests, Samples: 2})
	if err != nil {
		t.Fatal(err)
	}
	// In each of two samples, the first layer feeds all 40 rows forward and the second only the last. A row goes
	// through three matrices of 96 × 128.
	for _, w := range report.Results[0].Work {
		if want := 2.0 * 41 * 3 * 96 * 128; w.Name == "feed-forward" && math.Abs(w.FloatMadds-want) > want/40 {
			t.Errorf("%v multiply-adds, want %v", w.FloatMadds, want)
		}
	}
	if r := report.Results[1]; r.Drafted < 2*2*190 || len(r.Samples) != 2 || !(r.Speed > 0) {
		t.Errorf("windows of 3 gave %+v", r)
	}
	var text strings.Builder
	report.Print(&text)
	for _, want := range []string{
		"prompt 40 at depth 300: ", "decode 200, windows of 3: ", "answer, with drafts: ", "feed-forward", "attention",
	} {
		if !strings.Contains(text.String(), want) {
			t.Errorf("%q is not in\n%s", want, &text)
		}
	}
}

func TestSharesOfTheLimits(t *testing.T) {
	compute, memory := Limits{10, 100, 50, 0}.Shares(Work{Bytes: 30, IntMadds: 100, FloatMadds: 50}, 4)
	if compute != 0.5 || memory != 0.75 {
		t.Errorf("got %v and %v", compute, memory)
	}
}

func TestAGPUsSharesOfItsLimits(t *testing.T) {
	// Each run reads 1,000 tokens in 2 s, as two passes of 500.
	result := Result{
		Name: "prompt", Test: Test{Prompt: 1000}, Speed: 500, Samples: []float64{500, 500}, Seconds: 4,
		Pass: &Pass{Rows: 500, BusBytes: 4e9, HostWaits: 100},
		Work: []Work{{Name: "experts", Seconds: 0.8, Bytes: 40e9, MatrixMadds: 20e12}, {Name: "norm", Seconds: 0.2}},
	}
	report := Report{
		Device: "vulkan", GPU: new(GPU), Results: []Result{result},
		GPULimits: &GPULimits{Limits{500e9, 20e12, 10e12, 50e12}, 10e9, 200e-6},
	}
	var text strings.Builder
	report.Print(&text)
	for _, want := range []string{
		"the bus would take 40% of the time and the round trips 2%",
		"experts 80.0% 800.00 50% 10%",
		"norm 20.0% 200.00 - -",
		"one at a time 100.0% 1000.00 40% 8%",
		"by the PC's clock 200.0% 2000.00 20% 4%",
	} {
		if !strings.Contains(strings.Join(strings.Fields(text.String()), " "), want) {
			t.Errorf("%q is not in\n%s", want, &text)
		}
	}
}

func TestATestThatCannotFitIsRefused(t *testing.T) {
	path := modeltest.Load(t, "llama").Path
	s := contract.Settings{Model: path, Device: contract.DeviceCPU, MaxContext: 100}
	_, err := Run(t.Context(), s, Options{Tests: []Test{{Prompt: 512, Sequences: 1, Window: 1}}, Samples: 1})
	if err == nil || !strings.Contains(err.Error(), "--max-context") {
		t.Errorf("got %v", err)
	}
}

func TestRandomWeightsAreNamedAndGetNoAcceptanceRate(t *testing.T) {
	fixture := modeltest.Load(t, "qwen4exp")
	s := contract.Settings{Model: fixture.Path, Draft: fixture.DraftPath, Device: contract.DeviceCPU, Threads: 1}
	for _, random := range []bool{false, true} {
		o := Options{Tests: []Test{{Decode: 20, Sequences: 1, Window: 3}}, Samples: 2}
		wantSamples := 2
		if random {
			o.RandomWeights = &Synthetic{Release: "some-release", Layers: 8}
			o.Budget = time.Nanosecond
			wantSamples = 1
		}
		report, err := Run(t.Context(), s, o)
		if err != nil {
			t.Fatal(err)
		}
		var text strings.Builder
		report.Print(&text)
		encoded, _ := json.Marshal(report)
		if strings.Contains(text.String(), "some-release, 8 layers, with random weights") != random ||
			bytes.Contains(encoded, []byte(`"random_weights":{"release":"some-release","layers":8}`)) != random ||
			bytes.Contains(encoded, []byte(`"accepted":`)) == random {
			t.Errorf("with random weights %v:\n%s\n%s", random, &text, encoded)
		}
		if r := report.Results[0]; len(r.Samples) != wantSamples || r.Drafted < 30 {
			t.Errorf("with random weights %v: %+v", random, r)
		}
	}
}

func TestWithRandomWeightsTheDraftLayerFillsTheWindow(t *testing.T) {
	d := &fillingDrafter{runner: &runner{Options: Options{RandomWeights: &Synthetic{}}}, length: 3}
	d.Begin(nil, 2, 1, true)
	for token := int32(7); d.WantsLayer(); token++ {
		d.Offer(token, 0, 0.5)
	}
	if got := d.Tokens(); !slices.Equal(got, []int32{7, 8}) {
		t.Errorf("got %v", got)
	}
}

func TestOnlyReadsOfTheModelAreCounted(t *testing.T) {
	path := modeltest.Load(t, "qwen4exp").Path
	shard, _ := gguf.ParseShard(path)
	table, err := os.ReadFile(shard.Path(2))
	if err != nil {
		t.Fatal(err)
	}
	// One shard is on the drive and the other is generated, since those are counted in different ways.
	fsys := storage.FS{Generated: map[string]storage.Contents{shard.Path(2): bytes.NewReader(table)}}
	counter, err := newReadCounter(fsys, contract.Settings{Model: path})
	if err != nil {
		t.Fatal(err)
	}
	for name, size := range map[string]int{path: 300, shard.Path(2): 50, modeltest.Load(t, "llama").Path: 7} {
		file, err := counter.wrap(fsys).Open(name)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := file.ReadAt(make([]byte, size), file.Size()/2); err != nil {
			t.Fatal(err)
		}
		file.Close()
	}
	got := counter.take()
	next := counter.take()
	if got != (Reads{WeightBytes: 300, TableBytes: 50}) || next != (Reads{}) {
		t.Errorf("got %+v, and then %+v", got, next)
	}
	var text strings.Builder
	result := Result{Samples: []float64{1, 1}, Reads: Reads{WeightBytes: 50e9}}
	(&Report{Device: "cpu", Results: []Result{result}}).Print(&text)
	if !strings.Contains(text.String(), "each run read 25") {
		t.Errorf("got %s", &text)
	}
}
