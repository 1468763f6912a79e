package device

// Inventory is a model's weights, with the structure that a device or a plan needs to place them.
type Inventory struct {
	// Weights has each weight at its own Index.
	Weights []*Weight
	// Mixtures has each mixture at its own Index: the model's in the order of their layers, and then the draft layer's.
	Mixtures   []*Mixture
	Attentions []*Attention
	// Draft is set if there is a draft layer.
	Draft bool
	// The residual has Streams vectors of Width numbers for each row.
	Width, Streams int
}

// Add lists a weight.
func (inv *Inventory) Add(w Weight) *Weight {
	w.Index = len(inv.Weights)
	inv.Weights = append(inv.Weights, &w)
	return &w
}

// AddMixture lists a mixture, whose weights have been added.
func (inv *Inventory) AddMixture(op *Mixture) *Mixture {
	op.Router.Role = Router
	op.Index = len(inv.Mixtures)
	inv.Mixtures = append(inv.Mixtures, op)
	for _, w := range op.Experts.Matrices() {
		w.Role = Expert
	}
	return op
}

// StoredBytes is the size of all weights in their files.
func (inv *Inventory) StoredBytes() (total int64) {
	for _, w := range inv.Weights {
		total += w.StoredBytes()
	}
	return total
}

// MainMixtures leaves out the draft layer's, which a prefill does not use.
func (inv *Inventory) MainMixtures() []*Mixture {
	if inv.Draft && len(inv.Mixtures) > 0 {
		return inv.Mixtures[:len(inv.Mixtures)-1]
	}
	return inv.Mixtures
}

// ExpertCounts has the number of routed experts in each mixture.
func (inv *Inventory) ExpertCounts() (counts []int) {
	for _, op := range inv.Mixtures {
		counts = append(counts, op.Count())
	}
	return counts
}

// RowBytes estimates the most memory that a sublayer's buffers take for each row, with the residual.
func (inv *Inventory) RowBytes() int64 {
	// In rows of the widest matrix: a residual with a mixer's buffers; a residual with a mixture's input and shared
	// expert; and what a draft layer keeps below its mixer.
	const mixer, mixture, draft = 6, 2, 3
	wide, routed := 0, 0
	for _, w := range inv.Weights {
		if (w.Role == Dense || w.Role == Router) && w.Form == Matrix {
			wide = max(wide, w.Rows, w.Cols)
		}
	}
	for _, op := range inv.Mixtures {
		routed = max(routed, op.Used*(op.Experts.Down.Rows+4*op.Experts.Gate.Rows))
	}
	mixing := mixer * wide
	if inv.Draft {
		mixing += draft * wide
	}
	return 4 * int64(max(mixing, mixture*wide+routed))
}

// ChunkRowBytes is the memory for each row of a long prefill: the residual, and a mixture's input and output.
// A third more is for a shorter prefill that overtakes it.
func (inv *Inventory) ChunkRowBytes() int64 {
	return 4 * int64((inv.Streams+2)*inv.Width+inv.Streams) * 4 / 3
}
