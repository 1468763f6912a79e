package plan

import (
	"slices"

	"strata/internal/contract"
)

const pagePositions = contract.PagePositions

// Model is a model's sizes, in bytes, on the device that is to run it.
type Model struct {
	// Dense is all weights but the routed experts and the n-gram table.
	Dense int64
	// ExpertBytes has the size of one expert for each layer that has Experts of them.
	ExpertBytes []int64
	Experts     int
	// Draft is set if the last of those layers is a draft layer.
	Draft bool
	// Table is the n-gram table, or 0.
	Table int64

	// Context is the tokens that it was trained for.
	Context int
	// A sequence has a State, and a Page for every 256 tokens.
	State, Page int64
	// A pass needs Row for each of its rows. A GPU needs Workspace besides, and Staging in RAM.
	Row, Workspace, Staging int64

	// Allot divides bytes among layers whose experts have the given sizes. By default all get as many slots.
	Allot func(budget int64, expertBytes []int64) (slots []int)
}

// DraftLayers is how many of the layers with experts draft.
func (m *Model) DraftLayers() int {
	if m.Draft && len(m.ExpertBytes) > 1 {
		return 1
	}
	return 0
}

// bytesOf is the size of so many experts of each layer.
func (m *Model) bytesOf(counts []int) (total int64) {
	for layer, count := range counts {
		total += int64(count) * m.ExpertBytes[layer]
	}
	return total
}

func (m *Model) everyLayer(count int) []int { return slices.Repeat([]int{count}, len(m.ExpertBytes)) }
func (m *Model) allExperts() int64          { return m.bytesOf(m.everyLayer(m.Experts)) }

func (m *Model) pages(tokens int) int64 {
	return (int64(tokens) + pagePositions - 1) / pagePositions * m.Page
}

func (m *Model) sequence(tokens int) int64 { return m.State + m.pages(tokens) }

// FlashNext estimates a release of Qwen3.8-Flash-Next from the size of all its files together, the size of the n-gram
// table among them, and the number of experts in a layer.
func FlashNext(files, table int64, experts int) Model {
	const layers = 48
	m := Estimate(files)
	// The smallest releases have 3.7 GB of dense weights, and the largest have them as Q8_0.
	m.Dense, m.Experts, m.Table = min(max((files-table)/14, 3.7e9), 6e9), experts, table
	m.ExpertBytes = slices.Repeat([]int64{max(files-table-m.Dense, 0) / layers / int64(max(experts, 1))}, layers)
	m.Context, m.State, m.Page, m.Row = 262144, 137e6, 6488064, 442e3
	return m
}

// Estimate guesses at any other model from the size of its files, as if it were a dense one of the usual proportions.
func Estimate(files int64) Model {
	return Model{Dense: files, Context: 8192, Page: min(files/128, 64<<20), Row: min(files/8192, 1<<20), Workspace: 96 << 20, Staging: 64 << 20}
}
