package device

// Inventory is a model's weights, with the structure that a device or a plan needs to place them.
type Inventory struct {
	// Weights has each weight at its own Index.
	Weights []*Weight
	// Mixtures has each mixture at its own Index: the model's in the order of their layers, and then the draft layer's.
	Mixtures []*Mixture
	// Draft is set if there is a draft layer.
	Draft bool
}

// Add lists a weight.
func (inv *Inventory) Add(w Weight) *Weight {
	w.Index = len(inv.Weights)
	inv.Weights = append(inv.Weights, &w)
	return &w
}

// AddMixture lists a mixture, whose weights have been added.
func (inv *Inventory) AddMixture(op *Mixture) *Mixture {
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
