package bench

import (
	"math"
	"strings"
	"testing"

	"strata/internal/contract"
	"strata/internal/engine"
	"strata/internal/engine/model/modeltest"
)

func TestWorkIsCountedFromTheModelsShape(t *testing.T) {
	path := modeltest.Load(t, "llama").Path
	tests := []Test{
		{Prompt: 40, Depth: 300, Sequences: 1, Window: 1},
		{Decode: 200, Sequences: 1, Window: 3},
		{Decode: 50, Sequences: 1, Window: contract.MaxWindow, Text: []int32{1, 2, 3, 1, 2, 3, 1, 2}},
	}
	report, err := Run(t.Context(), contract.Settings{Model: path, Device: contract.DeviceCPU, Threads: 1}, engine.Options{}, tests, 2)
	if err != nil {
		t.Fatal(err)
	}
	// Two samples. The first layer feeds all 40 rows forward and the second only the last, through three 96 × 128 matrices.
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
	for _, want := range []string{"prompt 40 at depth 300: ", "decode 200, windows of 3: ", "answer, with drafts: ", "feed-forward", "attention"} {
		if !strings.Contains(text.String(), want) {
			t.Errorf("%q is not in\n%s", want, &text)
		}
	}
}

func TestSharesOfTheLimits(t *testing.T) {
	compute, memory := Limits{10, 100, 50}.Shares(Work{Bytes: 30, IntMadds: 100, FloatMadds: 50}, 4)
	if compute != 0.5 || memory != 0.75 {
		t.Errorf("got %v and %v", compute, memory)
	}
}

func TestATestThatCannotFitIsRefused(t *testing.T) {
	path := modeltest.Load(t, "llama").Path
	_, err := Run(t.Context(), contract.Settings{Model: path, Device: contract.DeviceCPU, MaxContext: 100}, engine.Options{}, []Test{{Prompt: 512, Sequences: 1, Window: 1}}, 1)
	if err == nil || !strings.Contains(err.Error(), "--max-context") {
		t.Errorf("got %v", err)
	}
}
