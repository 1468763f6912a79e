package devicetest

import (
	"slices"
	"strings"
	"testing"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/cpu/kernel"
)

func TestTheCPUsTowerPassesWithAllKernels(t *testing.T) {
	for _, variant := range kernel.Variants() {
		d := cpu.New(variant, 2, nil)
		if err := CheckTower(t.Context(), d, false); err != nil {
			t.Errorf("%v: %v", variant, err)
		}
		d.Close()
	}
}

// careless takes one GELU for the other, and overlooks the last four of 300 patches.
type careless struct {
	device.Vision
	device.Tower
}

func (c careless) NewTower(weights []*device.Weight, workspace int) (device.Tower, error) {
	tower, err := c.Vision.NewTower(weights, workspace)
	return careless{Tower: tower}, err
}

func (c careless) Linear(dst, x device.Grid, op *device.Linear) {
	op = new(*op)
	op.Activation = min(op.Activation, device.GELUTanh)
	c.Tower.Linear(dst, x, op)
}

func (c careless) Attend(dst, queries device.Grid, cache device.PatchCache) {
	if cache.Patches == 300 {
		cache.Patches -= 4
	}
	c.Tower.Attend(dst, queries, cache)
}

func TestAFaultyTowerFailsJustWhereItIsWrong(t *testing.T) {
	d := cpu.New(kernel.Variants()[0], 1, nil)
	defer d.Close()
	err := CheckTower(t.Context(), careless{Vision: d}, false)
	if err == nil {
		t.Fatal("it passed")
	}
	var names []string
	for failure := range strings.Lines(err.Error()) {
		name, _, _ := strings.Cut(failure, ":")
		names = append(names, name)
	}
	want := []string{"tower/linear/F32 37×40", "tower/attend/300 patches, heads of 72"}
	if !slices.Equal(names, want) {
		t.Errorf("failed %q, want %q", names, want)
	}
}
