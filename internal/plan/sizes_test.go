package plan

import (
	"slices"
	"testing"

	"strata/internal/contract"
)

// FlashNext estimates a release of Qwen3.8-Flash-Next from the size of all its files together, the size of the n-gram
// table among them, and the number of experts in a layer.
func FlashNext(files, table int64, experts int) Model {
	const layers = 48
	m := Estimate(files)
	// The smallest releases have 3.7 GB of dense weights, and the largest have them as Q8_0.
	m.Dense = min(max((files-table)/14, 3.7e9), 6e9)
	m.Table = table
	m.Experts = slices.Repeat([]int{experts}, layers)
	m.ExpertBytes = slices.Repeat([]int64{max(files-table-m.Dense, 0) / layers / int64(max(experts, 1))}, layers)
	m.Context = 262144
	m.State, m.Page, m.LayerPage = 137e6, 6488064, 512<<10
	m.Row, m.ChunkRow = 442e3, 82e3
	return m
}

// Estimate guesses at any other model from the size of its files, as if it were a dense one of the usual proportions.
func Estimate(files int64) Model {
	return Model{
		Dense: files, Context: 8192, Page: min(files/128, 64<<20), Row: min(files/8192, 1<<20),
		Workspace: 96 << 20, Staging: 64 << 20,
	}
}

func TestAChunkThatIsChosenForSendingExpertsHasRoomToSendThem(t *testing.T) {
	for vram := int64(7 * gib); vram < 13*gib; vram += 8 << 20 {
		machine := Machine{TotalRAM: 128 * gib, RAM: 100 * gib, GPU: &GPU{VRAM: vram}}
		p, err := Make(released(), machine, contract.Settings{})
		if err == nil && p.Chunk > shortChunk && p.StreamRows == 0 {
			t.Fatalf("with %d bytes of VRAM: %q", vram, p.Lines())
		}
	}
}
