// Package plan decides where every byte of a running model goes: VRAM, RAM or the drive. Make is a pure function of the
// model's sizes, the machine and the flags, so a plan can be made for a model that has not been downloaded.
//
// Invariants:
//   - The items' VRAM never exceeds what is free less the reserve: Windows would page silently, at a seventh of the speed.
//   - Their RAM, with an integrated GPU's VRAM, never exceeds what is free.
//   - Every expert has a place in VRAM, in RAM or in the file.
package plan

import (
	"cmp"
	"slices"

	"strata/internal/contract"
)

const (
	// usualSaves are those of a few conversations, with their openings and side requests.
	usualSaves = 24
	// unlimited stands for the RAM of a system that won't say.
	unlimited = 1 << 50
)

// Item is a part of a running model.
type Item = contract.PlanItem

// Machine is what there is to spend.
type Machine struct {
	// RAM is free now, and TotalRAM is what the process may use in all. Both are 0 if the system won't say.
	RAM, TotalRAM int64
	// GPU is nil to compute on the CPU alone.
	GPU *GPU
	// SlowDrive is set if the n-gram table's drive is slow, or may prove so. The table then wants RAM.
	SlowDrive bool
}

// GPU is the device to compute on.
type GPU struct {
	Name string
	// VRAM is free now.
	VRAM int64
	// Integrated is set if its VRAM is taken from the machine's RAM.
	Integrated bool
}

// Plan is a place for everything.
type Plan struct {
	Items []Item
	// VRAM and RAM are what there was to spend. VRAM is 0 without a GPU.
	VRAM, RAM int64
	// Notes tell of wishes that could not be met.
	Notes []string

	// Chunk is the prompt tokens a step.
	Chunk int
	// CacheRAM bounds running sequences and saved prefixes together. It may count on the table's giving way.
	CacheRAM int64
	// TableRAM is for the n-gram table.
	TableRAM int64
	// Context is the most tokens that one sequence is sure to have room for.
	Context int

	// Experts is the number in each layer, and Slots how many of them are in VRAM.
	Experts int
	Slots   []int
	// Held is how many others are in RAM. If it is nil RAM has them all, and copies of those in VRAM too.
	Held []int
	// ExpertsInFile is the bytes of those that are in neither, and are read whenever they are chosen.
	ExpertsInFile int64
	// StreamRows is the fewest rows of a pass for which the GPU is sent the experts that it lacks, or 0 for never.
	StreamRows int
	// KVResident is as in the settings.
	KVResident int
	// Workspace is the VRAM for a pass's buffers.
	Workspace int64
}

// Total is the sum of the items.
func (p *Plan) Total() Item {
	total := Item{Name: "total"}
	for _, item := range p.Items {
		total.VRAM, total.RAM, total.Disk = total.VRAM+item.VRAM, total.RAM+item.RAM, total.Disk+item.Disk
	}
	return total
}

// planner has a plan's inputs, with the defaults filled in, and its items as they grow.
type planner struct {
	*Plan
	model   *Model
	machine Machine
	options contract.Settings

	dense, experts, workspace, sequences, table Item
}

// Make places a model on a machine. If it can't run there, the error is a *Shortage.
func Make(m Model, machine Machine, o contract.Settings) (*Plan, error) {
	p, short := attempt(&m, machine, o)
	if short != nil {
		short.advise(&m, machine, o)
		return nil, short
	}
	return p, nil
}

func attempt(m *Model, machine Machine, o contract.Settings) (*Plan, *Shortage) {
	o = o.WithDefaults()
	o.MaxContext = cmp.Or(o.MaxContext, m.Context)
	if machine.TotalRAM == 0 && machine.RAM == 0 {
		machine.RAM = unlimited
	}
	p := planner{Plan: &Plan{RAM: cmp.Or(o.RAM, machine.RAM), Experts: m.Experts, Slots: m.everyLayer(0)}, model: m, machine: machine, options: o}
	p.dense.Name, p.experts.Name, p.workspace.Name = "dense weights", "experts", "workspace"
	p.sequences.Name, p.table.Name = "KV and saved states", "n-gram table"

	place := p.placeOnCPU
	if machine.GPU != nil {
		place = p.placeOnGPU
	}
	if short := place(); short != nil {
		return nil, short
	}
	p.shareWhatIsLeft()
	p.Items = slices.DeleteFunc([]Item{p.dense, p.experts, p.sequences, p.workspace, p.table}, func(i Item) bool { return i == Item{Name: i.Name} })
	p.noteShortfalls()
	return p.Plan, nil
}

// mostCache is as much as sequences and saved prefixes could use well.
func (p *planner) mostCache() int64 {
	m, o := p.model, &p.options
	return cmp.Or(o.CacheRAM, min(int64(o.Parallel)*m.sequence(o.MaxContext)+usualSaves*m.State, p.RAM/4))
}

// rowsBytes is the workspace for a chunk.
func (p *planner) rowsBytes(chunk int) int64 {
	return int64(min(chunk, p.options.MaxContext)) * p.model.Row
}
