package doctor

import (
	"errors"
	"fmt"
	"slices"

	"strata/internal/contract"
	"strata/internal/engine/backend"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/hub"
	"strata/internal/plan"
	"strata/internal/text/units"
)

// With other programs closed, a desktop keeps desktopRAM for itself, or one part in desktopShare if that is less.
const (
	desktopRAM   = 5 << 30
	desktopShare = 4
)

const shortContext = 32 << 10

// The plain kernels are over 20 times slower than the others. With more weights than this, they fall behind a reader.
const mostPlainBytes = 1 << 30

// PC is this machine as it would be with other programs closed, to choose a model for.
type PC struct {
	machine plan.Machine
	// plainKernels is set if the processor can run none of the fast ones.
	plainKernels bool
}

// ThisPC looks at the machine.
func ThisPC() PC {
	machine, _ := backend.Machine(contract.Settings{})
	return idle(machine)
}

func idle(m plan.Machine) PC {
	m.RAM = max(m.RAM, m.TotalRAM-min(desktopRAM, m.TotalRAM/desktopShare))
	return PC{m, kernel.Variants()[0].Name == kernel.Plain.Name}
}

func (pc PC) String() string {
	text := units.Memory(pc.machine.TotalRAM) + " of RAM and "
	if pc.plainKernels {
		text = "a processor without AVX2, on which strata is over 20 times slower, " + text
	}
	switch gpu := pc.machine.GPU; {
	case gpu == nil:
		return text + "no GPU that strata can use"
	case gpu.Integrated:
		return text + gpu.Name + ", which shares it"
	default:
		return text + gpu.Name + " with " + units.Memory(gpu.VRAM) + " of VRAM free"
	}
}

// Fit is how a model would run.
type Fit struct {
	Text string
	// Usable is set if it runs at a fair speed, and reads next to no weights from the drive but its n-gram table.
	Usable bool
}

// Fit plans for a model.
func (pc PC) Fit(m plan.Model) Fit {
	p, _, err := backend.Preview(m, pc.machine, contract.Settings{})
	if short, ok := errors.AsType[*plan.Shortage](err); ok {
		return Fit{Text: fmt.Sprintf("too large: needs %s of %s", units.Memory(short.Need), short.Tier)}
	}
	if pc.plainKernels && pc.needsFastKernels(m, p) {
		return Fit{Text: "too slow on this processor"}
	}
	if p.ExpertsInFile > 0 && !pc.holdsExperts(m) {
		return Fit{Text: "slow: " + p.Summary()}
	}
	return Fit{"fits: " + p.Summary(), true}
}

func (pc PC) needsFastKernels(m plan.Model, p *plan.Plan) bool {
	if pc.machine.GPU == nil {
		return m.Dense > mostPlainBytes || len(m.Experts) > 0
	}
	return !slices.Equal(p.Slots, p.Experts)
}

// holdsExperts reports whether all experts would be in memory but for a long context. Those that give way to it are
// the coldest few, which cost a decode step next to nothing.
func (pc PC) holdsExperts(m plan.Model) bool {
	p, _, err := backend.Preview(m, pc.machine, contract.Settings{MaxContext: shortContext})
	return err == nil && p.ExpertsInFile == 0
}

// Recommend returns the best release that is usable, and for which the disk has room.
func (pc PC) Recommend(o hub.Options) (hub.Release, bool) {
	_, free, known := hub.Room()
	return hub.Recommend(func(release hub.Release) bool {
		held := hub.Held(release, o)
		return pc.Fit(release.Sizes).Usable && (!known || held.Complete || release.Bytes-held.Bytes < free)
	})
}
