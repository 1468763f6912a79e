package plan

import (
	"cmp"
	"slices"
)

const (
	// usualResident positions hold what sparse attention selects for several sequences over many steps.
	usualResident = 32 << 10
	// When pages are in RAM, their indexers' keys stay in VRAM: at most one part in keysShare.
	keysShare = 16
	// The draft layer runs several times a step, so its experts come first, up to one part in draftShare of the cache.
	draftShare = 8

	// From streamRows on, sending a layer's absent experts takes less time than computing them on the CPU.
	streamRows = 512
	// A chunk of fullChunk keeps a GPU busy. One for which experts are sent does better the larger it is.
	leastChunk, fullChunk                    = 64, 2048
	leastStreamedChunk, largestStreamedChunk = 1024, 8192
)

func (p *planner) vramLeft() int64 {
	return p.VRAM - p.dense.VRAM - p.experts.VRAM - p.workspace.VRAM - p.sequences.VRAM
}

// placeOnGPU gives everything its least, and then shares out the rest. Experts get what nothing else needs.
func (p *planner) placeOnGPU() *Shortage {
	m, o, gpu := p.model, &p.options, p.machine.GPU
	p.VRAM = gpu.VRAM - o.VRAMReserve.Value
	p.dense.VRAM, p.workspace.RAM = m.Dense, m.Staging
	p.setChunk(cmp.Or(o.Chunk, leastChunk))
	p.setLeastKV()
	if lack := -p.vramLeft(); lack > 0 {
		return &Shortage{Tier: "VRAM", Need: gpu.VRAM + lack, Free: gpu.VRAM}
	}
	if gpu.Integrated {
		spare := p.ramLeft() - p.spareExperts() - p.usefulCache()
		p.VRAM -= max(p.vramLeft()-max(spare, 0), 0)
	}
	if !o.KVResident.Set {
		p.setResident(p.residentWithin(p.vramLeft()/4, usualResident))
	}
	p.chooseChunk(p.wantedExperts())
	p.fillSlots(p.wantedExperts())
	p.spendRestOnKV()
	return p.holdExperts()
}

// wantedExperts is the most VRAM that experts may take.
func (p *planner) wantedExperts() int64 {
	m, count := p.model, p.options.ExpertCache
	if !count.Set || count.Value >= m.Experts*len(m.ExpertBytes) {
		return m.allExperts()
	}
	return min(m.allExperts(), int64(count.Value)*slices.Max(m.ExpertBytes[:len(m.ExpertBytes)-m.DraftLayers()]))
}

func (p *planner) setChunk(chunk int) {
	p.Chunk, p.Workspace = chunk, p.model.Workspace+p.rowsBytes(chunk)
	p.workspace.VRAM = p.Workspace
}

// kvBytes is the VRAM for sequences. A lone one may always reach the full context, even past the cache's bound.
func (p *planner) kvBytes(resident int) int64 {
	m, o := p.model, &p.options
	states, longest := int64(o.Parallel)*m.State, m.pages(o.MaxContext)
	if resident == 0 {
		return states + longest
	}
	return states + m.pages(resident) + max(longest, p.mostCache())/keysShare
}

func (p *planner) setResident(positions int) {
	p.KVResident, p.sequences.VRAM = positions, p.kvBytes(positions)
}

func (p *planner) setLeastKV() {
	switch o := &p.options; {
	case o.KVResident.Set:
		p.setResident(min(o.KVResident.Value, o.Parallel*o.MaxContext))
	case p.kvBytes(0) <= p.kvBytes(pagePositions):
		p.setResident(0)
	default:
		p.setResident(pagePositions)
	}
}

// residentWithin is the positions, up to most, that more bytes would make resident.
func (p *planner) residentWithin(more int64, most int) int {
	if p.KVResident == 0 {
		return 0
	}
	return min(p.KVResident+int(more/max(p.model.Page, 1))*pagePositions, most, p.options.Parallel*p.options.MaxContext)
}

// spendRestOnKV uses the VRAM that the experts have left. If that can hold whole sequences, RAM needs no pages.
func (p *planner) spendRestOnKV() {
	if !p.options.KVResident.Set {
		// Saved prefixes would be bound to that VRAM too, so it must not be much less than what RAM offers them.
		if room := p.vramLeft() + p.sequences.VRAM; room >= max(p.kvBytes(0), p.mostCache()/2) {
			p.setResident(0)
		} else {
			p.setResident(p.residentWithin(p.vramLeft(), p.options.Parallel*p.options.MaxContext))
		}
	}
	if p.KVResident == 0 {
		p.sequences.VRAM += min(max(p.mostCache()-p.sequences.VRAM, 0), p.vramLeft())
	}
}

// ring is the VRAM through which absent experts are sent, a layer ahead.
func (p *planner) ring(slots []int) (bytes int64) {
	for layer, size := range p.model.ExpertBytes {
		bytes = max(bytes, 2*size*int64(p.model.Experts-slots[layer]))
	}
	return bytes
}

// chooseChunk weighs prompts against answers: what a chunk takes, the expert cache loses.
func (p *planner) chooseChunk(wanted int64) {
	m, fixed := p.model, p.options.Chunk
	pool, least := p.vramLeft(), p.rowsBytes(p.Chunk)
	largest := func(from, to int, bytes int64) int {
		for from > to && p.rowsBytes(from)-least > bytes {
			from /= 2
		}
		return cmp.Or(fixed, from)
	}
	if wanted == m.allExperts() && wanted <= pool {
		p.setChunk(largest(fullChunk, leastChunk, (pool-wanted)/2))
		if p.Chunk >= cpuChunk || wanted == 0 || fixed > 0 {
			return
		}
	}
	// An integrated GPU would be sent what is in the same memory already.
	ring := p.ring(p.allot(min(wanted, pool/2)))
	chunk := largest(largestStreamedChunk, leastStreamedChunk, max(pool/4, pool-wanted)-ring)
	if cost := p.rowsBytes(chunk) - least + ring; !p.machine.GPU.Integrated && chunk >= streamRows && cost <= pool/2 {
		p.StreamRows = streamRows
	} else {
		chunk = largest(cpuChunk, leastChunk, pool/2)
	}
	p.setChunk(chunk)
}

// fillSlots gives the experts as much as leaves room for the ring, which shrinks as they grow.
func (p *planner) fillSlots(wanted int64) {
	room := p.vramLeft()
	p.Slots = p.allot(min(wanted, room))
	for p.StreamRows > 0 && p.model.bytesOf(p.Slots)+p.ring(p.Slots) > room {
		budget := room - p.ring(p.Slots)
		if p.Slots = p.allot(max(budget, 0)); budget < 0 {
			p.StreamRows = 0
		}
	}
	if p.experts.VRAM = p.model.bytesOf(p.Slots); p.StreamRows > 0 {
		p.workspace.VRAM += p.ring(p.Slots)
	}
}

func (p *planner) allot(budget int64) []int {
	m := p.model
	if budget >= m.allExperts() {
		return m.everyLayer(m.Experts)
	}
	sizes, draft := m.ExpertBytes, []int(nil)
	if m.DraftLayers() > 0 {
		size := max(sizes[len(sizes)-1], 1)
		others := m.allExperts() - size*int64(m.Experts)
		slots := min(max(budget/draftShare, budget-others)/size, int64(m.Experts))
		sizes, draft, budget = sizes[:len(sizes)-1], []int{int(slots)}, budget-slots*size
	}
	if m.Allot != nil {
		return append(m.Allot(budget, sizes), draft...)
	}
	var round int64
	for _, size := range sizes {
		round += size
	}
	return append(slices.Repeat([]int{min(int(budget/max(round, 1)), m.Experts)}, len(sizes)), draft...)
}
