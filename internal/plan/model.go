package plan

import (
	"slices"

	"strata/internal/contract"
)

const pagePositions = contract.PagePositions

// Model is a running model's sizes, in bytes.
type Model struct {
	// Dense is all weights but the routed experts and the n-gram table. Routers are among them.
	Dense, Routers int64
	// For each layer that has routed experts, Experts is their number and ExpertBytes the size of one.
	Experts     []int
	ExpertBytes []int64
	// Draft is set if the last of those layers is a draft layer.
	Draft bool
	// Table is the n-gram table, or 0.
	Table int64
	// Context is the tokens that it was trained for.
	Context int
	// A sequence has a State, and a Page for every 256 tokens. LayerPage is one layer's keys and values in a page.
	State, Page, LayerPage int64
	// A sublayer needs Row for each row that it takes at once, and a long prefill ChunkRow for each of all its rows.
	Row, ChunkRow int64
	// A GPU needs Workspace besides, and Staging in RAM.
	Workspace, Staging int64
	// Tower is zero if it reads no pictures.
	Tower Tower

	// Allot divides bytes among the first layers, whose experts have the given sizes. By default all get as many slots.
	Allot func(budget int64, expertBytes []int64) (slots []int)
}

// DraftLayers is how many of the layers with experts draft.
func (m *Model) DraftLayers() int {
	if m.Draft && len(m.ExpertBytes) > 1 {
		return 1
	}
	return 0
}

// mainLayers is how many of them a prefill uses.
func (m *Model) mainLayers() int { return len(m.ExpertBytes) - m.DraftLayers() }

// bytesOf is the size of so many experts of each layer.
func (m *Model) bytesOf(counts []int) (total int64) {
	for layer, count := range counts {
		total += int64(count) * m.ExpertBytes[layer]
	}
	return total
}

// largestAbsent is the most bytes that any one of a prefill's layers has besides so many experts of each.
func (m *Model) largestAbsent(present []int) (bytes int64) {
	for layer := range m.mainLayers() {
		bytes = max(bytes, m.ExpertBytes[layer]*int64(m.Experts[layer]-present[layer]))
	}
	return bytes
}

func (m *Model) everyLayer(count int) []int { return slices.Repeat([]int{count}, len(m.ExpertBytes)) }
func (m *Model) allExperts() int64          { return m.bytesOf(m.Experts) }

func (m *Model) pages(tokens int) int64 {
	return (int64(tokens) + pagePositions - 1) / pagePositions * m.Page
}

func (m *Model) sequence(tokens int) int64 { return m.State + m.pages(tokens) }

// allot divides a budget among the layers' experts.
func (m *Model) allot(budget int64) []int {
	if budget >= m.allExperts() {
		return slices.Clone(m.Experts)
	}
	main := m.mainLayers()
	var draft []int
	if m.DraftLayers() > 0 {
		size := max(m.ExpertBytes[main], 1)
		others := m.bytesOf(m.Experts[:main])
		slots := min(max(budget/draftShare, budget-others)/size, int64(m.Experts[main]))
		draft = []int{int(slots)}
		budget -= slots * size
	}
	if m.Allot != nil {
		return append(m.Allot(budget, m.ExpertBytes[:main]), draft...)
	}
	slots := make([]int, main)
	each := int(budget / max(m.bytesOf(m.everyLayer(1)[:main]), 1))
	for layer := range slots {
		slots[layer] = min(each, m.Experts[layer])
	}
	return slices.Concat(slots, draft)
}

// takeInTurn takes one of each layer's experts after another, up to the given counts, while more allows it.
// More is given the bytes that would then have been taken, and those taken before.
func (m *Model) takeInTurn(counts []int, more func(after, before int64) bool) []int {
	taken, bytes := m.everyLayer(0), int64(0)
	for going := true; going; {
		going = false
		for layer, count := range counts {
			if after := bytes + m.ExpertBytes[layer]; taken[layer] < count && more(after, bytes) {
				taken[layer]++
				bytes = after
				going = true
			}
		}
	}
	return taken
}
