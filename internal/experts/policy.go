// Package experts decides which of a model's experts live in VRAM. It moves no bytes: a back end tells it what the
// router chose, and carries out what it proposes.
//
// Layers are the model's mixtures in order, with the draft layer's last. Experts of different layers may differ in
// size, so each layer has its own slots, and a swap stays within a layer.
package experts

import "sync"

// Swap gives the slot of the expert Out to the expert In.
type Swap struct {
	Layer, In, Out int
}

// Policy keeps the experts that are likeliest to be used next in VRAM. It is safe for concurrent use, and only
// NewPolicy, Place, Shrink and Profile allocate.
type Policy struct {
	mutex  sync.Mutex
	layers []layer
	swaps  []Swap
}

type layer struct {
	uses     []float32
	resident []bool
}

// NewPolicy returns a policy that expects what the profile does. Nothing is resident yet.
func NewPolicy(profile *Profile) *Policy {
	p := &Policy{layers: make([]layer, profile.Layers)}
	for i := range p.layers {
		p.layers[i] = layer{append([]float32(nil), profile.layer(i)...), make([]bool, profile.Experts)}
	}
	return p
}

// Place gives a layer its number of slots, and returns the experts that begin in them, hottest first.
func (p *Policy) Place(layer, slots int) []int {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	l := &p.layers[layer]
	clear(l.resident)
	placed := ranked(l.uses)[:slots]
	for _, expert := range placed {
		l.resident[expert] = true
	}
	return placed
}

// Shrink takes away the slots of some of a layer's resident experts.
func (p *Policy) Shrink(layer int, evicted []int) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, expert := range evicted {
		p.layers[layer].resident[expert] = false
	}
}

// Observe notes a layer's routing in one pass: the experts of each of rows rows, hits and misses alike.
func (p *Policy) Observe(layer, rows int, chosen []int32) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, expert := range chosen {
		p.layers[layer].uses[expert] += 1 / float32(rows)
	}
}

// Swaps proposes at most limit swaps, the most valuable first, and takes them as done. Call it between passes, with as
// many as can be started now. The result lasts until the next call.
func (p *Policy) Swaps(limit int) []Swap {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.swaps = p.swaps[:0]
	for i := 0; i < len(p.layers) && len(p.swaps) < limit; i++ {
		l, in, out := &p.layers[i], -1, -1
		for expert, uses := range l.uses {
			switch {
			case l.resident[expert] && (out < 0 || uses < l.uses[out]):
				out = expert
			case !l.resident[expert] && (in < 0 || uses > l.uses[in]):
				in = expert
			}
		}
		if in >= 0 && out >= 0 && l.uses[in] > l.uses[out]+1.5 {
			l.resident[in], l.resident[out] = true, false
			p.swaps = append(p.swaps, Swap{i, in, out})
		}
	}
	return p.swaps
}
