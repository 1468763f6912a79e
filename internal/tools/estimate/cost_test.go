package estimate_test

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	"strata/internal/contract"
	"strata/internal/files/quant"
	"strata/internal/files/statedir"
	"strata/internal/files/storage"
	"strata/internal/hub"
	"strata/internal/plan"
	"strata/internal/tools/estimate"
	"strata/internal/tools/estimate/estimatetest"
)

const iq2xs = "qwen3.8-flash-next:iq2_xs"

func place(t *testing.T, release string, machine plan.Machine, s contract.Settings) estimate.Run {
	t.Helper()
	m, err := estimate.OfRelease(release, s)
	if err != nil {
		t.Fatal(err)
	}
	p, err := plan.Make(m.Sizes, machine, s)
	if err != nil {
		t.Fatal(err)
	}
	return estimate.Run{Model: m, Plan: p, Limits: new(estimatetest.Zen3(1))}
}

func wantNear(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	t.Logf("%s: estimated %.3g for %.3g", what, got, want)
	if !(math.Abs(got/want-1) <= tolerance) {
		t.Errorf("%s is off by more than %.0f%%", what, 100*tolerance)
	}
}

// The figures were measured on the machine whose limits are recorded.
func TestEstimatesAreNearMeasurements(t *testing.T) {
	machine := plan.Machine{TotalRAM: 23 << 30, RAM: 22 << 30}
	onDrive := place(t, iq2xs, machine, contract.Settings{RAM: 17000 << 20, Window: 1})
	wantNear(t, "a prompt of 512", onDrive.Prompt(512, 0), 512.0/49, 0.3)
	wantNear(t, "a prompt of 2,048", onDrive.Prompt(2048, 0), 2048.0/121, 0.3)
	wantNear(t, "a prompt of 8,069", onDrive.Prompt(8069, 0), 8069.0/413, 0.3)
	wantNear(t, "decode", onDrive.Decode(0), 2.15, 0.3)

	small := place(t, "smollm2-135m", machine, contract.Settings{})
	wantNear(t, "SmolLM2's prompt", small.Prompt(512, 0), 800, 0.3)
	wantNear(t, "SmolLM2's decode", small.Decode(32), 173, 0.3)
}

// This is the arithmetic of docs/gpu-internals.md, which is no measurement.
func TestAGPUsPromptFollowsTheDocumentedArithmetic(t *testing.T) {
	machine := plan.Machine{TotalRAM: 64 << 30, RAM: 58 << 30, GPU: &plan.GPU{VRAM: 11 << 30}}
	run := place(t, iq2xs, machine, contract.Settings{})
	run.Limits = new(estimatetest.Zen3(4))
	wantNear(t, "a prompt of 8,192", run.Prompt(8192, 0), 1100, 0.3)
	// A short one waits for the bus: 34 GB at 23 GB/s.
	wantNear(t, "a prompt of 512", run.Prompt(512, 0), 512/1.5, 0.3)
	t.Logf("decode: %.1f", run.Decode(0))
}

func TestAHardDiskBoundsAnswersAndIsSweptForPrompts(t *testing.T) {
	run := place(t, iq2xs, plan.Machine{TotalRAM: 64 << 30, RAM: 60 << 30}, contract.Settings{})
	run.Limits = new(estimatetest.Zen3(1000))
	run.Limits.CPU.Threads = 1
	run.Limits.Drive = estimate.Drive{ReadsPerSecond: 430, BytesPerSecond: 200e6}
	wantNear(t, "decode", run.Decode(0), 430.0/16, 0.1)
	wantNear(t, "a long prompt", run.Prompt(8192, 0), 8192/(28.8e9/200e6), 0.1)
}

func TestEveryReleaseHasAnOutlineOfItsSize(t *testing.T) {
	// The checkpoints' parameters, as their makers state them, without Qwen3.5's tower and with its draft layer.
	parameters := map[string]float64{"qwen3.5-0.8b": 773e6, "qwen3-0.6b": 596e6, "smollm2-135m": 134.5e6}
	for _, release := range hub.Catalogue() {
		m, err := estimate.OfRelease(release.Name, contract.Settings{})
		if err != nil {
			t.Fatal(err)
		}
		size := m.Sizes.Dense + m.Sizes.Table
		for layer, count := range m.Sizes.Experts {
			size += int64(count) * m.Sizes.ExpertBytes[layer]
		}
		want := float64(release.Bytes - release.TowerBytes)
		if count, ok := parameters[release.Name]; ok {
			want = count * 34 / 32
		}
		if math.Abs(float64(size)/want-1) > 0.03 || m.MemoryBytes() <= size-m.Sizes.Table {
			t.Errorf("%s has %d bytes and needs %d; the real one has %.0f", release.Name, size, m.MemoryBytes(), want)
		}
	}
}

func TestTimingsArePositive(t *testing.T) {
	c, err := estimate.MeasureCPU(2, []quant.Type{quant.IQ2_S, quant.BF16})
	if err != nil || len(c.Products) != 3 || !(c.Value > 0) {
		t.Fatalf("got %+v, %v", c, err)
	}
	for typ, p := range c.Products {
		if !(min(p.One, p.Few, p.Many, p.Pack) > 0 && max(p.One, p.Few, p.Many, p.Pack) < 1) {
			t.Errorf("%v has %+v", typ, p)
		}
	}
}

func TestAStoredMeasurementIsUsedUnlessItIsDamaged(t *testing.T) {
	state := t.TempDir()
	store := estimate.Store{State: statedir.Open(storage.FS{}, state, nil)}
	card := estimate.GPU{Memory: 1, Bus: 2, Madds: 3, RoundTripS: 4, Measured: true}
	store.KeepGPU("card", card)
	if got, other := store.GPU("card", false), store.GPU("another", false); got != card || other.Measured {
		t.Errorf("got %+v, and for another card %+v", got, other)
	}
	files, _ := filepath.Glob(filepath.Join(state, "speeds", "*"))
	if len(files) != 1 || os.Truncate(files[0], 80) != nil || store.GPU("card", false).Measured {
		t.Errorf("the damaged one of %v is still believed", files)
	}

	downloads := t.TempDir()
	first, err := store.Drive(t.Context(), downloads)
	if again, _ := store.Drive(t.Context(), downloads); err != nil || again != first {
		t.Errorf("got %+v and then %+v, %v", first, again, err)
	}
	if got, err := (estimate.Store{}).Drive(t.Context(), downloads); err != nil || got == first {
		t.Errorf("without a state folder got %+v, %v", got, err)
	}
}
