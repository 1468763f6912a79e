// Package estimate says how fast a model will run on this PC, before it is downloaded.
//
// The cost model is a pure function of a model's shapes and types, its memory plan, and the PC's Limits. Those are
// measured in about a second, with the engine's own kernels, so the estimates follow the kernels as they change.
package estimate

import (
	"slices"

	"strata/internal/contract"
	"strata/internal/engine/backend"
	"strata/internal/engine/device"
	"strata/internal/engine/model"
	"strata/internal/files/quant"
	"strata/internal/files/storage"
	"strata/internal/plan"
	"strata/internal/tools/synthetic"
)

// neededContext is the context that MemoryBytes counts: an agent's first few turns.
const neededContext = 32 << 10

// Model is what a model's header says of its cost.
type Model struct {
	// Sizes are for a plan. They include the draft layer, which the rest leaves out.
	Sizes plan.Model

	// everyRow are the matrices that all rows of a pass go through. A prompt needs lastRow for its last row alone.
	everyRow, lastRow []*device.Weight
	mixtures          []*device.Mixture
	attentions        []*device.Attention
	// stateValues is the size of the recurrent state, and residualValues that of a row's residual.
	stateValues, residualValues float64
	// tableRows is how many rows of the n-gram table a token reads.
	tableRows int
}

// OfRelease describes a release of the catalogue, which need not be on this PC.
func OfRelease(name string, s contract.Settings) (*Model, error) {
	outline, err := synthetic.Outline(name)
	if err != nil {
		return nil, err
	}
	s, fsys := outline.Apply(s)
	return Open(fsys, s)
}

// Open describes the model that the settings name. It reads only headers.
func Open(fsys storage.FS, s contract.Settings) (*Model, error) {
	whole, err := model.Open(fsys, s.WithDefaults())
	if err != nil {
		return nil, err
	}
	defer whole.Close()
	trunk := whole
	if whole.CanDraft() {
		s.Window = 1
		if trunk, err = model.Open(fsys, s); err != nil {
			return nil, err
		}
		defer trunk.Close()
	}
	m := &Model{
		Sizes:          backend.Sizes(whole),
		mixtures:       trunk.Mixtures,
		attentions:     trunk.Attentions,
		stateValues:    float64(trunk.StateBytes) / 4,
		residualValues: float64(trunk.Width * trunk.Streams),
	}
	if trunk.NGrams != nil {
		m.tableRows = trunk.NGrams.Heads()
	}
	m.sortMatrices(trunk.Weights)
	return m, nil
}

func (m *Model) sortMatrices(weights []*device.Weight) {
	var head *device.Weight // the embedding, unless another follows it
	for _, w := range weights {
		switch {
		case w.Form != device.Matrix || w.Role == device.Expert:
		case w.Role == device.Vocabulary:
			head = w
		case len(m.mixtures) > 0 && w.Index >= m.mixtures[len(m.mixtures)-1].Router.Index:
			m.lastRow = append(m.lastRow, w)
		default:
			m.everyRow = append(m.everyRow, w)
		}
	}
	m.lastRow = append(m.lastRow, head)
}

// Types lists those of the matrices that the model multiplies by.
func (m *Model) Types() (types []quant.Type) {
	matrices := slices.Concat(m.everyRow, m.lastRow)
	for _, op := range m.mixtures {
		matrices = append(matrices, op.Experts.Gate, op.Experts.Up, op.Experts.Down)
	}
	for _, w := range matrices {
		types = append(types, w.Type)
	}
	slices.Sort(types)
	return slices.Compact(types)
}

// MemoryBytes is the RAM and VRAM together that hold all weights but the n-gram table, and a sequence of 32,768 tokens.
func (m *Model) MemoryBytes() int64 {
	s := &m.Sizes
	weights := s.Dense
	for layer, count := range s.Experts {
		weights += int64(count) * s.ExpertBytes[layer]
	}
	const states = 3 // the sequence's own, and two saved ones
	sequence := states*s.State + int64(model.Pages(min(s.Context, neededContext)))*s.Page
	return weights + sequence + contract.SliceRows*s.Row + plan.Headroom(weights)
}
