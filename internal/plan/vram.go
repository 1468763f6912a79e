package plan

import (
	"cmp"
	"slices"

	"strata/internal/contract"
)

const (
	// usualResident positions hold what sparse attention selects for several sequences over many steps.
	usualResident = 32 << 10
	// When pages are in RAM, their indexers' keys stay in VRAM: at most one part in keysShare.
	keysShare = 16
	// Beyond those of one full sequence, the keys take one part in cacheShare of the VRAM that is left.
	cacheShare = 8
	// The draft layer runs several times a step, so its experts come first, up to one part in draftShare of the cache.
	draftShare = 8
	// The mirror takes at most one part in mirrorShare of what the dense weights and the KV cache leave.
	mirrorShare = 6

	// From leastStreamed rows on, sharing a layer's absent experts between the bus and the CPU saves more time than it
	// takes to refill the slots that the pass borrows.
	leastStreamed = 128
	// A slice of fullChunk rows keeps a GPU busy. One of shortChunk rows has buffers of its own, and borrows none.
	leastChunk, shortChunk, fullChunk = 64, 512, 2048
)

func (p *planner) vramLeft() int64 {
	return p.VRAM - p.dense.VRAM - p.experts.VRAM - p.workspace.VRAM - p.sequences.VRAM
}

// placeOnGPU gives everything its least, and then shares out the rest. Experts get what nothing else needs.
func (p *planner) placeOnGPU() *Shortage {
	m, o, gpu := p.model, &p.options, p.machine.GPU
	p.VRAM = gpu.VRAM - o.VRAMReserve.Value
	p.dense.VRAM = m.Dense
	p.workspace.RAM = m.Staging
	p.setChunk(cmp.Or(o.Chunk, leastChunk), shortChunk)
	p.cacheLimit = m.pages(o.MaxContext)
	p.setLeastKV()
	if lack := -p.vramLeft(); lack > 0 {
		return &Shortage{Tier: "VRAM", Need: gpu.VRAM + lack, Free: gpu.VRAM}
	}
	p.raiseCacheLimit()
	if gpu.Integrated {
		spare := p.ramLeft() - p.spareExperts() - p.usefulCache()
		p.VRAM -= max(p.vramLeft()-max(spare, 0), 0)
	}
	if !o.KVResident.Set {
		p.setResident(p.residentWithin(p.vramLeft()/4, usualResident))
	}
	p.setMirror()
	p.chooseChunk(p.wantedExperts())
	p.fillSlots(p.wantedExperts())
	p.lendVRAM(p.wantedExperts())
	p.spendRestOnKV()
	return p.holdExperts()
}

// wantedExperts is the most VRAM that experts may take.
func (p *planner) wantedExperts() int64 {
	m, count := p.model, p.options.ExpertCache
	if !count.Set || count.Value >= sum(m.Experts) {
		return m.allExperts()
	}
	return min(m.allExperts(), int64(count.Value)*slices.Max(m.ExpertBytes[:m.mainLayers()]))
}

// setChunk sizes the workspace for a chunk whose sublayers take at most so many rows at once.
func (p *planner) setChunk(chunk, slice int) {
	slice = min(slice, chunk)
	p.Chunk, p.MixerRows, p.FeedRows = chunk, slice, slice
	p.Workspace = p.model.Workspace + p.prefillBytes(chunk, slice)
	p.workspace.VRAM = p.Workspace + p.Mirror
}

func (p *planner) prefillBytes(chunk, slice int) int64 {
	if chunk <= slice {
		return p.rowsBytes(chunk)
	}
	return p.rowsBytes(slice) + p.chunkBytes(chunk)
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
	p.KVResident = positions
	p.sequences.VRAM = p.kvBytes(positions)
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

// raiseCacheLimit lets the cache in RAM grow as far as VRAM can spare room for its keys. Without a limit, a PC with
// much RAM would fill a small card with them. A few saves come first, since without those each turn is read again.
func (p *planner) raiseCacheLimit() {
	left := p.vramLeft()
	forSaves := min(left, (1+usefulSaves)*p.model.State/keysShare)
	p.cacheLimit += max(left/cacheShare, forSaves) * keysShare
	p.setLeastKV()
}

// residentWithin is the positions, up to most, that more bytes would make resident.
func (p *planner) residentWithin(more int64, most int) int {
	if p.KVResident == 0 {
		return 0
	}
	return min(p.KVResident+int(more/max(p.model.Page, 1))*pagePositions, most, p.options.Parallel*p.options.MaxContext)
}

// setMirror makes room for one layer of the longest sequence, unless that is all resident or there is no bus.
func (p *planner) setMirror() {
	if context := p.options.MaxContext; p.KVResident > 0 && p.KVResident < context && !p.machine.GPU.Integrated {
		pages := (int64(context) + pagePositions - 1) / pagePositions
		p.Mirror = min(pages*p.model.LayerPage, p.vramLeft()/mirrorShare)
		p.workspace.VRAM += p.Mirror
	}
}

// spendRestOnKV uses the VRAM that the experts have left. If that can hold whole sequences, RAM needs no pages.
func (p *planner) spendRestOnKV() {
	if !p.options.KVResident.Set {
		// It needs no mirror either, but one that is lent has experts in it.
		var mirror int64
		if p.StreamRows == 0 {
			mirror = p.Mirror
		}
		// Saved prefixes would be bound to that VRAM too, so it must not be much less than what RAM offers them.
		if room := p.vramLeft() + p.sequences.VRAM + mirror; room >= max(p.kvBytes(0), p.mostCache()/2) {
			p.setResident(0)
			p.Mirror -= mirror
			p.workspace.VRAM -= mirror
		} else {
			p.setResident(p.residentWithin(p.vramLeft(), p.options.Parallel*p.options.MaxContext))
		}
	}
	if p.KVResident == 0 {
		p.sequences.VRAM += min(max(p.mostCache()-p.sequences.VRAM, 0), p.vramLeft())
	}
}

// ring is the VRAM through which absent experts are sent, a layer ahead.
func (p *planner) ring(slots []int) int64 { return 2 * p.model.largestAbsent(slots) }

// chooseChunk takes the longest chunk that VRAM has room for if experts have to be sent, and otherwise one that keeps
// the GPU busy.
func (p *planner) chooseChunk(wanted int64) {
	m, fixed := p.model, p.options.Chunk
	// The pool is what the chunk and the experts share, besides what the least chunk has.
	pool, least := p.vramLeft(), p.prefillBytes(p.Chunk, p.MixerRows)
	largestSlice := func(from int, bytes int64) int {
		for from > leastChunk && p.prefillBytes(cmp.Or(fixed, from), from)-least > bytes {
			from /= 2
		}
		return from
	}
	if wanted == m.allExperts() && wanted <= pool {
		slice := largestSlice(fullChunk, (pool-wanted)/2)
		p.setChunk(cmp.Or(fixed, slice), slice)
		if slice >= shortChunk || wanted == 0 || fixed > 0 {
			return
		}
	}
	// An integrated GPU would be sent what is in the same memory already, unless it is on the drive.
	if !p.machine.GPU.Integrated || m.allExperts() > p.ramLeft() {
		if p.chooseStreamedChunk(pool+least, p.ring(m.allot(min(wanted, pool/4)))) {
			return
		}
	}
	slice := largestSlice(shortChunk, pool/2)
	p.setChunk(cmp.Or(fixed, slice), slice)
}

// chooseStreamedChunk reports whether the pool has room to send experts. What a chunk takes beyond a short pass's
// buffers holds experts between prefills, so it may take most of the pool.
func (p *planner) chooseStreamedChunk(pool, ring int64) bool {
	// RAM keeps copies of those experts. If it has them all anyway, they push no others out to the drive.
	var more int64
	if p.model.allExperts() <= p.ramLeft()-p.usefulCache() {
		more = 2
	}
	for _, c := range []struct {
		chunk, slice int
		eighths      int64 // of the pool that it may take
	}{
		{2 * longChunk, fullChunk, 3}, {longChunk, fullChunk, 5 + more}, {longChunk, fullChunk / 2, 6 + more},
		{longChunk, shortChunk, 8}, {longChunk / 2, shortChunk, 8}, {longChunk / 8, shortChunk, 8},
	} {
		chunk := cmp.Or(p.options.Chunk, c.chunk)
		bytes := p.prefillBytes(chunk, c.slice)
		// A chunk that takes the whole pool leaves no expert in place, and the ring is then at its largest.
		fits := bytes+ring <= pool/8*c.eighths && bytes+p.ring(p.model.everyLayer(0)) <= pool
		if chunk >= shortChunk && fits {
			p.setChunk(chunk, c.slice)
			// A step of all answers' windows, with a short prompt among them, must not borrow.
			p.StreamRows = min(max(leastStreamed, p.options.Parallel*contract.MaxWindow+leastChunk+1), shortChunk)
			return true
		}
	}
	return false
}

// fillSlots gives the experts as much as leaves room for the ring, which shrinks as they grow.
func (p *planner) fillSlots(wanted int64) {
	m, room := p.model, p.vramLeft()
	p.Slots = m.allot(min(wanted, room))
	for p.StreamRows > 0 && m.bytesOf(p.Slots)+p.ring(p.Slots) > room {
		budget := room - p.ring(p.Slots)
		p.Slots = m.allot(max(budget, 0))
		if budget < 0 {
			p.StreamRows = 0
		}
	}
	p.experts.VRAM = m.bytesOf(p.Slots)
	if p.ring(p.Slots) == 0 {
		p.StreamRows = 0
	}
}

// lendVRAM puts more experts where only a long prefill needs the room: in the ring, and in its workspace.
func (p *planner) lendVRAM(wanted int64) {
	if p.StreamRows == 0 {
		return
	}
	m := p.model
	p.PrefillWorkspace = p.prefillBytes(p.Chunk, p.MixerRows) - p.rowsBytes(shortChunk)
	p.Workspace -= p.PrefillWorkspace
	p.workspace.VRAM += p.ring(p.Slots)

	// The loan is a few buffers, and the end of each may be too short for an expert.
	const buffers = 7
	loan := p.PrefillWorkspace + p.ring(p.Slots) + p.Mirror - buffers*slices.Max(m.ExpertBytes)
	loan = min(loan, wanted-p.experts.VRAM)
	absent := m.everyLayer(0)
	for layer := range m.mainLayers() {
		absent[layer] = m.Experts[layer] - p.Slots[layer]
	}
	p.Lendable = m.takeInTurn(absent, func(after, _ int64) bool { return after <= loan })
	for layer, count := range p.Lendable {
		p.Slots[layer] += count
	}
	p.experts.VRAM += m.bytesOf(p.Lendable)
	p.workspace.VRAM -= m.bytesOf(p.Lendable)
}
