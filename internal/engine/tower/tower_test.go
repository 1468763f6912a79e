package tower_test

import (
	"testing"

	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/engine/tower/towertest"
)

func newDevice(tb testing.TB, variant kernel.Variant, threads int) *cpu.Device {
	tb.Helper()
	d := cpu.New(variant, threads, nil)
	tb.Cleanup(d.Close)
	return d
}

func TestEmbeddingsMatchTransformers(t *testing.T) {
	f := towertest.Load(t)
	for _, variant := range kernel.Variants() {
		t.Run(variant.Name, func(t *testing.T) {
			f.Check(t, newDevice(t, variant, 2), f.Path, towertest.ToleranceF32)
		})
	}
}
