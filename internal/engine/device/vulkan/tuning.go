package vulkan

import (
	"fmt"
	"slices"
	"strings"

	"strata/internal/contract"
	"strata/internal/engine/device/vulkan/vk"
)

// Tuning holds every choice whose best value depends on the card. All values give the right results. A new choice is a
// field here, with its default in defaultTuning and its candidates in choices.
type Tuning struct {
	// Basic does without a second queue, memory priority and execution modes, and is never given SubmitAhead.
	Basic bool `json:"basic"`
	// Matrices multiplies tiles on cooperative matrices.
	Matrices     bool `json:"cooperative_matrices"`
	SubgroupSize int  `json:"subgroup_size"`
	// A product of up to FewRows streams its weights. With more rows, it works in tiles.
	FewRows int `json:"few_rows"`
	// BusyThreads are enough to use all of VRAM's bandwidth. The teams that share rows of weights widen up to that.
	BusyThreads int `json:"busy_threads"`
	// WideTiles gives a long prompt's products on cooperative matrices tiles of twice the tokens.
	WideTiles bool `json:"wide_tiles"`
	// SubmitAhead submits a decode step's next layer before the CPU's sum of this one: see handoff.go.
	SubmitAhead bool `json:"submit_ahead"`
}

func (t Tuning) String() string { return strings.Join(t.phrases(), ", ") }

// changesFrom describes only what differs from another tuning.
func (t Tuning) changesFrom(other Tuning) string {
	same := other.phrases()
	return strings.Join(slices.DeleteFunc(t.phrases(), func(p string) bool { return slices.Contains(same, p) }), ", ")
}

func (t Tuning) phrases() []string {
	features := "no cooperative matrices"
	switch {
	case t.Basic:
		features = "no optional features"
	case t.Matrices && t.WideTiles:
		features = "cooperative matrices in wide tiles"
	case t.Matrices:
		features = "cooperative matrices in narrow tiles"
	}
	handOff := "after"
	if t.SubmitAhead {
		handOff = "before"
	}
	return []string{
		fmt.Sprint("subgroups of ", t.SubgroupSize),
		features,
		fmt.Sprintf("tiles above %d rows", t.FewRows),
		fmt.Sprintf("teams for %dK threads", t.BusyThreads>>10),
		"submitting " + handOff + " the CPU's sum",
	}
}

// defaultTuning is what is used until the card has been timed.
func defaultTuning(p *vk.Physical, features contract.GPUFeatures) Tuning {
	t := Tuning{
		Basic:        features == contract.GPUBasic,
		SubgroupSize: p.SubgroupSize,
		FewRows:      12,
		BusyThreads:  1 << 16,
		WideTiles:    true,
		SubmitAhead:  features != contract.GPUBasic,
	}
	if size := preferredSubgroupSize(p); !t.Basic && slices.Contains(p.SubgroupSizes, size) {
		t.SubgroupSize = size
	}
	// Intel's cards before Xe2, which are those with subgroups of 8, are slower with their matrices than without.
	slowMatrices := p.Vendor == vk.VendorIntel && slices.Contains(p.SubgroupSizes, 8)
	t.Matrices = hasMatrices(p, t.SubgroupSize, features) && !slowMatrices
	return t
}

func preferredSubgroupSize(p *vk.Physical) int {
	switch {
	case p.Vendor == vk.VendorIntel:
		return 16 // with the driver's 32, most shaders run out of registers
	case p.Vendor == vk.VendorAMD && !p.MixedDotProducts:
		return 32 // RDNA 1 and 2 take two turns for the driver's 64
	}
	return p.SubgroupSize
}

// hasMatrices reports whether there are matrix units that subgroups of a size can use, and may.
func hasMatrices(p *vk.Physical, subgroupSize int, features contract.GPUFeatures) bool {
	// AMD's own drivers offer matrices on every card. The units came with RDNA 3, as did mixed dot products.
	emulated := (p.DriverID == vk.DriverAMD || p.DriverID == vk.DriverAMDOpenSource) && !p.MixedDotProducts
	sized := *p
	sized.SubgroupSize = subgroupSize
	return features == contract.GPUAll && !emulated && chooseShape(&sized).M > 0
}

// choice is some of Tuning's fields, which are timed together.
type choice struct {
	name string
	// passes are those that it affects.
	passes passes
	// candidates differ from the best so far only in those fields.
	candidates func(p *vk.Physical, features contract.GPUFeatures, best Tuning) []Tuning
}

// choices are made in this order, so that those that matter most are made if time runs out.
var choices = []choice{
	{"subgroups and matrices", passes{rows: []int{1, 4, 512}}, subgroupsAndMatrices},
	{"the hand-off", passes{rows: []int{1, 4}, handOff: true}, handOffs},
	{"teams", passes{rows: []int{1, 4}}, values(func(t *Tuning) *int { return &t.BusyThreads }, 1<<14, 1<<16, 1<<18)},
	{"the width of tiles", passes{rows: []int{512}}, tileWidths},
	{"rows before tiles", passes{rows: []int{16, 28}}, values(func(t *Tuning) *int { return &t.FewRows }, 12, 20, 32)},
}

func handOffs(p *vk.Physical, features contract.GPUFeatures, t Tuning) []Tuning {
	if t.Basic {
		return nil
	}
	return values(func(t *Tuning) *bool { return &t.SubmitAhead }, false, true)(p, features, t)
}

func tileWidths(p *vk.Physical, features contract.GPUFeatures, t Tuning) []Tuning {
	if !t.Matrices {
		return nil
	}
	return values(func(t *Tuning) *bool { return &t.WideTiles }, false, true)(p, features, t)
}

func subgroupsAndMatrices(p *vk.Physical, features contract.GPUFeatures, t Tuning) (all []Tuning) {
	if t.Basic {
		return nil
	}
	for _, size := range p.SubgroupSizes {
		t.SubgroupSize = size
		t.Matrices = false
		all = append(all, t)
		if hasMatrices(p, size, features) {
			t.Matrices = true
			all = append(all, t)
		}
	}
	return all
}

// values gives one field each of some values.
func values[T any](field func(*Tuning) *T, list ...T) func(*vk.Physical, contract.GPUFeatures, Tuning) []Tuning {
	return func(_ *vk.Physical, _ contract.GPUFeatures, t Tuning) (all []Tuning) {
		for _, value := range list {
			*field(&t) = value
			all = append(all, t)
		}
		return all
	}
}
