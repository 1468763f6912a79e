package plan

import (
	"cmp"
	"slices"
)

const (
	// cpuChunk gives each of 512 experts about 10 tokens to spread its unpacking over.
	cpuChunk = 512
	// fetchedExperts is how many from the file the CPU has room for at a time.
	fetchedExperts = 32
	// With less than leastContext, an agent's first prompt has no chance, so the model is refused.
	leastContext = 4096
	// A sequence of usefulContext with a few saves comes before the table, and before experts that could stay in the file.
	usefulContext, usefulSaves = 32 << 10, 8
)

// Headroom is the RAM that a plan for weights of this size leaves to the program's own heap and the system.
func Headroom(weights int64) int64 { return min(max(weights/32, 64<<20), 1<<30) }

func (p *planner) headroom() int64 { return Headroom(p.model.Dense + p.model.allExperts()) }

// ramLeft is what the items so far have left.
func (p *planner) ramLeft() int64 {
	left := p.RAM - p.headroom()
	for _, item := range []Item{p.dense, p.experts, p.workspace, p.sequences, p.table} {
		if left -= item.RAM; p.machine.GPU != nil && p.machine.GPU.Integrated {
			left -= item.VRAM
		}
	}
	return left
}

// needRAM is the shortage, if bytes more do not fit.
func (p *planner) needRAM(bytes int64) *Shortage {
	if lack := bytes - p.ramLeft(); lack > 0 {
		return &Shortage{Tier: "RAM", Need: p.RAM + lack, Free: p.RAM}
	}
	return nil
}

func (p *planner) leastCache() int64 {
	return p.model.sequence(min(p.options.MaxContext, leastContext))
}

func (p *planner) usefulCache() int64 {
	return p.model.sequence(min(p.options.MaxContext, usefulContext)) + usefulSaves*p.model.State
}

func (p *planner) placeOnCPU() *Shortage {
	p.Chunk = cmp.Or(p.options.Chunk, cpuChunk)
	p.dense.RAM, p.workspace.RAM = p.model.Dense, p.rowsBytes(p.Chunk)
	all := p.model.allExperts()
	if p.needRAM(all+p.leastCache()) == nil {
		p.experts.RAM = all
		return nil
	}
	if short := p.needRAM(min(p.spareExperts(), all) + p.leastCache()); short != nil {
		return short
	}
	p.hold(p.allot(p.roomForSome()))
	return nil
}

// spareExperts is the RAM through which experts are swapped and read, when not all of them have a place there.
func (p *planner) spareExperts() int64 {
	m := p.model
	if len(m.ExpertBytes) == 0 {
		return 0
	}
	return m.bytesOf(m.everyLayer(1)) + fetchedExperts*slices.Max(m.ExpertBytes)
}

// roomForSome is the RAM for experts if some must stay in the file whatever else is given up.
func (p *planner) roomForSome() int64 { return max(p.ramLeft()-p.spareExperts()-p.usefulCache(), 0) }

func (p *planner) hold(counts []int) {
	held := p.model.bytesOf(counts)
	p.Held, p.experts.RAM, p.experts.Disk = counts, held+p.spareExperts(), p.model.allExperts()-p.experts.VRAM-held
	p.ExpertsInFile = p.experts.Disk
}

// holdExperts gives RAM to the experts that a GPU lacks. Those that it has get copies only from what nothing else wants:
// a copy saves no more than a read from VRAM at a swap, and one from the drive at a restart.
func (p *planner) holdExperts() *Shortage {
	m, wanted := p.model, max(p.mostCache(), p.leastCache())
	if p.machine.SlowDrive && m.Table > 0 {
		wanted += m.Table + p.tableMargin()
	}
	if p.experts.VRAM <= p.spareExperts() {
		wanted = p.leastCache() // doing without copies would save nothing
	}
	if p.needRAM(m.allExperts()+wanted) == nil {
		p.experts.RAM = m.allExperts()
		return nil
	}
	if short := p.needRAM(min(p.spareExperts(), m.allExperts()) + p.leastCache()); short != nil {
		return short
	}
	held, share := m.everyLayer(0), 1.0
	if absent := m.allExperts() - p.experts.VRAM; absent > 0 && p.needRAM(absent+p.spareExperts()+p.leastCache()) != nil {
		share = float64(p.roomForSome()) / float64(absent)
	}
	for layer, slots := range p.Slots {
		held[layer] = int(share * float64(m.Experts-slots))
	}
	p.hold(held)
	return nil
}

// tableMargin is the RAM that the table leaves free of its own accord, beyond the headroom.
func (p *planner) tableMargin() int64 {
	if p.options.RAM > 0 {
		return 0
	}
	return max(min(p.machine.TotalRAM/8, 4<<30)-p.headroom(), 0)
}

// shareWhatIsLeft divides the rest of RAM between the cache and the table.
func (p *planner) shareWhatIsLeft() {
	m, o, left := p.model, &p.options, p.ramLeft()
	pagesInVRAM := p.machine.GPU != nil && p.KVResident == 0
	p.CacheRAM, p.Context = p.mostCache(), o.MaxContext
	if pagesInVRAM {
		p.CacheRAM = min(p.CacheRAM, p.sequences.VRAM)
	}
	if !pagesInVRAM || m.State > 0 {
		// Half stays for the page cache and other programs, if the cache can do without it.
		p.CacheRAM = min(p.CacheRAM, max(left/2, min(left, p.usefulCache())))
		p.sequences.RAM = p.CacheRAM
	}
	if p.machine.SlowDrive {
		kept := min(p.sequences.RAM, p.usefulCache())
		if !pagesInVRAM {
			kept = min(left, p.usefulCache()) // a lone request may exceed the cache's bound
		}
		p.TableRAM = min(max(left-kept-p.tableMargin(), 0), m.Table)
		p.sequences.RAM = min(p.sequences.RAM, max(left-p.TableRAM-p.tableMargin(), kept))
	}
	if o.RAM > 0 && p.sequences.RAM > 0 {
		// The table gives way only when the system runs short, which says nothing of a bound that the user has set.
		p.CacheRAM, left = p.sequences.RAM, left-p.TableRAM
	}
	if !pagesInVRAM && left < m.sequence(o.MaxContext) {
		p.Context = int(max(left-m.State, 0)/max(m.Page, 1)) * pagePositions
	}
	p.table.RAM, p.table.Disk = p.TableRAM, m.Table-p.TableRAM
}
