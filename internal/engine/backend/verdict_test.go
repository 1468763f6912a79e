package backend

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"strata/internal/contract"
	"strata/internal/engine/device/vulkan"
	"strata/internal/files/quant"
	"strata/internal/files/statedir"
	"strata/internal/files/storage"
)

func TestAVerdictBelongsToItsDriverAndFeatures(t *testing.T) {
	var logged strings.Builder
	state := statedir.Open(storage.FS{}, t.TempDir(), slog.New(slog.NewTextHandler(&logged, nil)))
	gpu := vulkan.GPU{Identity: "card, driver 1", Tuning: vulkan.Tuning{Matrices: true, FewRows: 12}}

	// Version 1 says nothing of today's checks. It is left for the program that wrote it.
	first, identity := statedir.Kind{Name: "driver verdict", Version: 1}, sha256.Sum256([]byte(gpu.Identity))
	firstName := fmt.Sprintf("drivers/%x", identity[:8])
	if err := state.Write(firstName, first, identity); err != nil {
		t.Fatal(err)
	}
	d := OpenDriver(gpu, "", state, nil)
	if d.Verdict() != nil {
		t.Errorf("an unchecked driver has %+v", d.Verdict())
	}
	const stored = `{"tuning": {"cooperative_matrices": false, "subgroup_size": 16}, "types": [12], "failure": "wrong"}`
	if err := state.Write(d.name, verdictKind, d.identity, []byte(stored)); err != nil {
		t.Fatal(err)
	}
	d = OpenDriver(gpu, contract.GPUAll, state, nil)
	want := vulkan.Tuning{SubgroupSize: 16, FewRows: 12}
	if v := d.Verdict(); v == nil || v.Tuning != want || v.Failure != "wrong" {
		t.Errorf("got %+v", v)
	}
	if err := d.Qualify(t.Context(), []quant.Type{quant.Q4_K}); err != nil { // which has no GPU to check
		t.Error(err)
	}
	if OpenDriver(gpu, contract.GPUBasic, state, nil).Verdict() != nil ||
		OpenDriver(vulkan.GPU{Identity: "card, driver 2"}, contract.GPUAll, state, nil).Verdict() != nil {
		t.Error("the verdict stood for other features or another driver")
	}
	if err := state.ReadInto(firstName, first, identity); err != nil || logged.Len() > 0 {
		t.Errorf("version 1's file: %v; %s", err, &logged)
	}
}

func TestALaterEngineAvoidsATuningThatCrashed(t *testing.T) {
	next, risky, safe := successors(t), vulkan.Tuning{Matrices: true}, vulkan.Tuning{}
	func() {
		defer func() { _ = recover() }()
		_ = next().handover.guard(risky, func() error { panic("the driver crashes") })
	}()
	for range 20 {
		h, attempts := next().handover, 0
		attempt := func() error {
			attempts++
			return nil
		}
		if h.guard(risky, attempt) == nil || h.guard(safe, attempt) != nil || attempts != 1 {
			t.Fatalf("%d attempts were made", attempts)
		}
	}
}
