// Package plan decides where every byte of a running model goes: VRAM, RAM or the drive. Make is a pure function of the
// model's sizes, the machine and the flags, so a plan can be made for a model that has not been downloaded.
//
// Invariants:
//   - The items' VRAM never exceeds what is free less the reserve: Windows would page silently, at a seventh of the
//     speed.
//   - Their RAM, with an integrated GPU's VRAM, never exceeds what is free.
//   - Where commit is limited, as on Windows, RAM and VRAM together never exceed it.
//   - RAM or VRAM has room for one sequence of the plan's Context.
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

// The names of the items that change while a model runs.
const expertsItem, workspaceItem = "experts", "workspace"

// Item is a part of a running model.
type Item = contract.PlanItem

// Machine is what there is to spend.
type Machine struct {
	// RAM is free now, and TotalRAM is what the process may use in all. Both are 0 if the system won't say.
	RAM, TotalRAM int64
	// Commit is what the system will still promise, in RAM and its page file together, or 0 if it sets no such limit.
	// Windows charges VRAM to it too.
	Commit int64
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

	// Tower is what the vision tower borrows. It is not among the items, which leave SpareRAM.
	Tower    Item
	SpareRAM int64

	// Chunk is the most prompt tokens of a prefill pass.
	Chunk int
	// MixerRows and FeedRows are the most rows that a mixer and a feed-forward sublayer take at once, or 0 for all.
	MixerRows, FeedRows int
	// CacheRAM bounds running sequences and saved prefixes together. It may count on the table's giving way.
	CacheRAM int64
	// TableRAM is for the n-gram table. If Bounded is set, it may not take more, however much RAM is free.
	TableRAM int64
	Bounded  bool
	// Context is the most tokens that one sequence is sure to have room for, and what clients are told.
	Context int

	// Experts is the number in each layer, and Slots how many of them are in VRAM.
	Experts, Slots []int
	// Held is how many are in RAM: others, and copies of those in lendable slots. If it is nil, RAM has them all.
	Held []int
	// Lendable is how many lie in memory that a long prefill borrows: of the Slots with a GPU, and otherwise of those
	// Held. It may be nil.
	Lendable []int
	// ExpertsInFile is the bytes of those that are in neither, and are read when they are chosen.
	ExpertsInFile int64

	// StreamRows is the fewest rows of a pass for which the GPU is sent the experts that it lacks, or 0 for never.
	StreamRows int
	// KVResident is as in the settings.
	KVResident int
	// Mirror is the VRAM for a copy of one layer's keys and values, which a prompt reads in place of those in RAM. With
	// StreamRows it is borrowed.
	Mirror int64
	// Workspace is the VRAM for a pass's buffers. A pass of StreamRows or more borrows PrefillWorkspace besides.
	Workspace, PrefillWorkspace int64
}

// fixedSlots is how many of each layer's experts are in VRAM even during a prefill.
func (p *Plan) fixedSlots() []int {
	fixed := slices.Clone(p.Slots)
	if p.VRAM > 0 {
		for layer, lendable := range p.Lendable {
			fixed[layer] -= lendable
		}
	}
	return fixed
}

// InMemory is how many of each layer's experts are in VRAM, in RAM or in both.
func (p *Plan) InMemory() []int {
	if p.Held == nil {
		return p.Experts
	}
	counts := p.fixedSlots()
	for layer, held := range p.Held {
		counts[layer] = max(counts[layer]+held, p.Slots[layer])
	}
	return counts
}

// Total is the sum of the items.
func (p *Plan) Total() Item {
	total := Item{Name: "total"}
	for _, item := range p.Items {
		total.VRAM += item.VRAM
		total.RAM += item.RAM
		total.Disk += item.Disk
	}
	return total
}

// planner has a plan's inputs, with the defaults filled in, and its items as they grow.
type planner struct {
	*Plan
	model   *Model
	machine Machine
	options contract.Settings
	// wantedContext comes before experts that could stay in the file.
	wantedContext int
	// cacheLimit is the largest cache whose indexers' keys a GPU has room for.
	cacheLimit int64

	dense, experts, workspace, sequences, table Item
}

// Make places a model on a machine. If it can't run there, the error is a *Shortage.
func Make(m Model, machine Machine, o contract.Settings) (*Plan, error) {
	p, short := attempt(&m, machine, o)
	if short == nil && machine.Commit > 0 {
		p, short = withinCommit(p, &m, machine, o)
	}
	if short != nil {
		if short.advice == "" {
			short.advise(&m, machine, o)
		}
		return nil, short
	}
	return p, nil
}

func attempt(m *Model, machine Machine, o contract.Settings) (*Plan, *Shortage) {
	p := planner{model: m, machine: machine, wantedContext: cmp.Or(o.MaxContext, min(m.Context, agentContext))}
	p.cacheLimit = unlimited
	p.options = o.WithDefaults()
	p.options.MaxContext = cmp.Or(o.MaxContext, m.Context)
	if machine.TotalRAM == 0 && machine.RAM == 0 {
		p.machine.RAM = unlimited
	}
	p.Plan = &Plan{RAM: cmp.Or(o.RAM, p.machine.RAM), Bounded: o.RAM > 0, Experts: m.Experts, Slots: m.everyLayer(0)}
	p.dense.Name, p.experts.Name, p.workspace.Name = "dense weights", expertsItem, workspaceItem
	p.sequences.Name, p.table.Name = "KV and saved states", "n-gram table"

	place := p.placeOnCPU
	if machine.GPU != nil {
		place = p.placeOnGPU
	}
	if short := place(); short != nil {
		return nil, short
	}
	p.shareWhatIsLeft()
	for _, item := range []Item{p.dense, p.experts, p.sequences, p.workspace, p.table} {
		if item != (Item{Name: item.Name}) {
			p.Items = append(p.Items, item)
		}
	}
	p.noteShortfalls()
	p.placeTower()
	return p.Plan, nil
}

// mostCache is as much as sequences and saved prefixes could use well.
func (p *planner) mostCache() int64 {
	m, o := p.model, &p.options
	wanted := int64(o.Parallel)*m.sequence(o.MaxContext) + usualSaves*m.State
	return cmp.Or(o.CacheRAM, min(wanted, p.RAM/4, p.cacheLimit))
}

// rowsBytes is the workspace for so many rows of a sublayer.
func (p *planner) rowsBytes(chunk int) int64 {
	return int64(min(chunk, p.options.MaxContext)) * p.model.Row
}

// chunkBytes is what a long prefill needs for all its rows.
func (p *planner) chunkBytes(chunk int) int64 {
	return int64(min(chunk, p.options.MaxContext)) * p.model.ChunkRow
}
