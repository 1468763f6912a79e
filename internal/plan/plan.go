// Package plan decides where every byte of a running model goes: VRAM, RAM or the drive. Make is a pure function of the
// model's sizes, the machine and the flags, so that a plan can be made for a model that has not been downloaded.
package plan

// Item is one part of a running model, and the bytes that it may take in each tier.
type Item struct {
	Name            string
	VRAM, RAM, Disk int64
}

// Machine is what there is to spend.
type Machine struct {
	// RAM is free now, and TotalRAM is what the process may use in all. Both are 0 if the system won't say.
	RAM, TotalRAM int64
	// GPU is nil to compute on the CPU alone.
	GPU *GPU
	// SlowDrive is set if the n-gram table's drive is known to be slow.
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

// Options are the user's choices. A zero value stands for the default.
type Options struct {
	Context  int // tokens a sequence
	Parallel int // sequences at once
	Chunk    int // prompt tokens a step
}

// Plan is a place for everything.
type Plan struct {
	Items []Item
}

// Total is the sum of the items.
func (p *Plan) Total() Item {
	total := Item{Name: "total"}
	for _, item := range p.Items {
		total.VRAM, total.RAM, total.Disk = total.VRAM+item.VRAM, total.RAM+item.RAM, total.Disk+item.Disk
	}
	return total
}

// Summary says in a few words where the experts are, for a list of models.
func (p *Plan) Summary() string { return "all in RAM" }

// Lines describes the plan, a line for each tier.
func (p *Plan) Lines() []string { return []string{p.Summary()} }

// Make places a model on a machine. If it can't run there, the error is a *Shortage.
func Make(m Model, machine Machine, _ Options) (*Plan, error) {
	p := &Plan{Items: []Item{{Name: "dense weights", RAM: m.Dense}, {Name: "experts", RAM: m.allExperts()}, {Name: "n-gram table", Disk: m.Table}}}
	if need := p.Total().RAM; machine.TotalRAM > 0 && need > machine.RAM {
		return nil, &Shortage{"RAM", need, machine.RAM}
	}
	return p, nil
}
