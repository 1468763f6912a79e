package engine

import (
	"cmp"
	"log/slog"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/device"
	"strata/internal/engine/draft"
	"strata/internal/files/storage"
	"strata/internal/sys/arena"
)

// towerIdle bridges the turns of an agent that is looking at screenshots. Loading the tower again takes a read of its
// file, which is short beside the work on a picture.
const towerIdle = time.Minute

// Options are what an engine gets besides its settings. Any of them may be left out.
type Options struct {
	contract.Environment
	// FS is the file system. The settings give it its limit on one read.
	FS storage.FS

	// For benchmarks and tests: to choose the drafts, and to watch or break the device.
	NewDrafter func(*draft.Costs) Drafter
	WrapDevice func(device.Device) device.Device
	// TowerIdle is how long the vision tower keeps its memory after a picture.
	TowerIdle time.Duration
}

func (o *Options) fillDefaults() {
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	o.TowerIdle = cmp.Or(o.TowerIdle, towerIdle)
	if o.Shared == nil {
		o.Shared = arena.Fresh
	}
	if o.NewDrafter == nil {
		o.NewDrafter = func(costs *draft.Costs) Drafter { return draft.New(costs) }
	}
	if o.WrapDevice == nil {
		o.WrapDevice = func(d device.Device) device.Device { return d }
	}
}
