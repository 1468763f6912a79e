package plan

import (
	"cmp"
	"slices"

	"strata/internal/contract"
)

const (
	// A chunk of longChunk tokens holds an agent's first prompt, so each absent expert is moved once for it. Twice that
	// is taken where memory is plentiful.
	longChunk = 8192
	// With less than leastContext, an agent's first prompt has no chance, so the model is refused.
	leastContext = 4096
	// An agentContext with a few saves comes before the table, and before experts that could stay in the file.
	agentContext, usefulSaves = 128 << 10, 8
	// A sequence has leastSaves beside it: one that it resumed from, and one that is being made.
	leastSaves = 2
)

// Headroom is the RAM that a plan for weights of this size leaves to the program's own heap and the system.
func Headroom(weights int64) int64 { return min(max(weights/32, 64<<20), 1<<30) }

func (p *planner) headroom() int64 { return Headroom(p.model.Dense + p.model.allExperts()) }

// ramLeft is what the items so far have left.
func (p *planner) ramLeft() int64 {
	left := p.RAM - p.headroom()
	for _, item := range []Item{p.dense, p.experts, p.workspace, p.sequences, p.table} {
		left -= item.RAM
		if p.machine.GPU != nil && p.machine.GPU.Integrated {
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

func (p *planner) pagesInVRAM() bool { return p.machine.GPU != nil && p.KVResident == 0 }

// contextBytes is the RAM for a sequence of the wanted context, and so many saves.
func (p *planner) contextBytes(saves int64) int64 {
	if p.pagesInVRAM() {
		return saves * p.model.State
	}
	return p.model.sequence(p.wantedContext) + saves*p.model.State
}

func (p *planner) usefulCache() int64 { return p.contextBytes(usefulSaves) }

func (p *planner) placeOnCPU() *Shortage {
	m := p.model
	p.MixerRows = contract.SliceRows
	if m.allExperts() == 0 {
		p.FeedRows = contract.SliceRows
	}
	p.dense.RAM = m.Dense
	p.workspace.RAM = p.rowsBytes(min(cmp.Or(p.options.Chunk, contract.SliceRows), contract.SliceRows))
	if short := p.needRAM(min(p.spareExperts(), m.allExperts()) + p.leastCache()); short != nil {
		return short
	}
	if room := p.roomForExperts(m.allExperts()); room < m.allExperts() {
		p.hold(m.allot(room))
		return p.lendRAM()
	}
	p.experts.RAM = m.allExperts()
	p.Chunk = contract.SliceRows
	if m.allExperts() > 0 {
		p.Chunk = p.chunkWithin(longChunk, p.ramLeft()-p.contextBytes(leastSaves))
	}
	p.Chunk = cmp.Or(p.options.Chunk, p.Chunk)
	return p.keepChunkRAM()
}

// chunkWithin halves a chunk until it needs no more than so many bytes.
func (p *planner) chunkWithin(chunk int, bytes int64) int {
	for chunk > contract.SliceRows && p.chunkBytes(chunk) > bytes {
		chunk /= 2
	}
	return chunk
}

// keepChunkRAM sets RAM aside for a chunk that borrows none.
func (p *planner) keepChunkRAM() *Shortage {
	if p.Chunk > contract.SliceRows {
		p.workspace.RAM += p.chunkBytes(p.Chunk)
	}
	return p.needRAM(p.leastCache())
}

// lendRAM chooses the chunk, and the experts whose places it borrows: for its rows, and to read a layer ahead.
func (p *planner) lendRAM() *Shortage {
	m := p.model
	held := m.bytesOf(p.Held)
	p.Chunk = p.chunkWithin(longChunk, held)
	if p.chunkBytes(2*longChunk) <= held/4 {
		p.Chunk = 2 * longChunk
	}
	p.Chunk = cmp.Or(p.options.Chunk, p.Chunk)

	// What the ring evicts has to be read too, so it takes no more than a quarter.
	loan := min(m.largestAbsent(m.everyLayer(0)), held/4)
	borrowsRows := p.chunkBytes(p.Chunk) <= held
	if borrowsRows {
		loan += p.chunkBytes(p.Chunk)
	}
	p.Lendable = m.takeInTurn(p.Held, func(_, before int64) bool { return before < loan })
	if borrowsRows {
		return nil
	}
	return p.keepChunkRAM()
}

// spareExperts is the RAM through which experts are swapped and read, when not all of them have a place there.
func (p *planner) spareExperts() int64 {
	m := p.model
	if len(m.ExpertBytes) == 0 {
		return 0
	}
	return m.bytesOf(m.everyLayer(1)) + contract.SpareExperts*slices.Max(m.ExpertBytes)
}

// roomForExperts is how many of so many bytes of experts RAM should hold. They give way to the wanted context, but with
// those in VRAM they keep at least half of what there is to share: past that it is no longer a few experts that the
// context costs.
func (p *planner) roomForExperts(bytes int64) int64 {
	left, spare := p.ramLeft(), p.spareExperts()
	if bytes+max(p.contextBytes(leastSaves), p.leastCache()) <= left {
		return bytes
	}
	room := max(left-spare-max(p.usefulCache(), p.leastCache()), (left-spare-p.leastCache()-p.experts.VRAM)/2)
	// Leaving a few in the file would save less than the buffers to read them through take.
	if bytes <= room+spare && bytes+p.leastCache() <= left {
		return bytes
	}
	return min(max(room, 0), bytes)
}

func (p *planner) hold(counts []int) {
	p.Held = counts
	p.experts.RAM = p.model.bytesOf(counts) + p.spareExperts()
	p.ExpertsInFile = p.model.allExperts() - p.model.bytesOf(p.InMemory())
	p.experts.Disk = p.ExpertsInFile
}

// holdExperts gives RAM to the experts that a GPU lacks, or lacks during a prefill. The others get copies only from
// what nothing else wants: a copy saves no more than a read from VRAM at a swap, and one from the drive at a restart.
func (p *planner) holdExperts() *Shortage {
	m, fixed := p.model, p.fixedSlots()
	wanted := max(p.mostCache(), p.leastCache(), p.contextBytes(leastSaves))
	if p.machine.SlowDrive && m.Table > 0 {
		wanted += m.Table + p.tableMargin()
	}
	copiesCostNothing := m.bytesOf(fixed) <= p.spareExperts() && p.roomForExperts(m.allExperts()) == m.allExperts()
	if p.needRAM(m.allExperts()+wanted) == nil || copiesCostNothing && p.needRAM(m.allExperts()+p.leastCache()) == nil {
		p.experts.RAM = m.allExperts()
		return nil
	}
	if short := p.needRAM(min(p.spareExperts(), m.allExperts()) + p.leastCache()); short != nil {
		return short
	}
	absent, share := m.allExperts()-m.bytesOf(fixed), 1.0
	if absent > 0 && p.needRAM(absent+p.spareExperts()+max(p.contextBytes(leastSaves), p.leastCache())) != nil {
		// The CPU gets copies of the routers too, to predict which experts to read.
		room := min(p.roomForExperts(absent), p.ramLeft()-p.spareExperts()-p.leastCache())
		routers := min(m.Routers, max(room, 0))
		p.workspace.RAM += routers
		share = float64(max(room-routers, 0)) / float64(absent)
	}
	held := m.everyLayer(0)
	for layer := range held {
		held[layer] = int(share * float64(m.Experts[layer]-fixed[layer]))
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
	pagesInVRAM := p.pagesInVRAM()
	p.CacheRAM = p.mostCache()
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
		p.CacheRAM = p.sequences.RAM
	}
	p.table.RAM, p.table.Disk = p.TableRAM, m.Table-p.TableRAM
	p.Context = o.MaxContext
	if !pagesInVRAM {
		p.fitContext(left)
	}
}

// fitContext lowers the context to what so many bytes hold, of which the table has taken some.
func (p *planner) fitContext(left int64) {
	m, besideTable := p.model, left-p.TableRAM
	if p.options.RAM > 0 {
		left = besideTable
	}
	if pages := left - (1+leastSaves)*m.State; pages < m.pages(p.Context) {
		fitting := int(max(pages, 0)/max(m.Page, 1)) * pagePositions
		p.Context = min(p.Context, max(fitting, leastContext))
	}
	p.sequences.RAM = max(p.sequences.RAM, min(m.sequence(p.Context), besideTable))
}
