package plan

import "slices"

// Resized is a plan for a GPU whose expert cache now has so many slots in each layer. If the memory that long prefills
// borrow has been freed too, loanFreed is its size, and prompts go in chunks that need none.
func (p *Plan) Resized(m *Model, slots []int, loanFreed int64) *Plan {
	r := new(*p)
	r.Slots = slots
	var workspaceFreed int64
	if loanFreed > 0 {
		workspaceFreed = loanFreed - m.bytesOf(p.Lendable)
		r.Lendable = nil
		r.StreamRows = 0
		r.Chunk = min(p.Chunk, shortChunk)
	}
	r.ExpertsInFile = m.allExperts() - m.bytesOf(r.InMemory())
	r.Items = slices.Clone(p.Items)
	for i := range r.Items {
		switch item := &r.Items[i]; item.Name {
		case expertsItem:
			item.VRAM = m.bytesOf(slots)
			item.Disk = r.ExpertsInFile
		case workspaceItem:
			item.VRAM -= workspaceFreed
		}
	}
	return r
}
