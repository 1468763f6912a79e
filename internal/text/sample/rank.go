package sample

import (
	"math/bits"
	"slices"
)

// candidate is a token that may still be drawn.
type candidate struct {
	id     int32
	logit  float32
	weight uint64
}

func (c candidate) outranks(other candidate) bool {
	return c.logit > other.logit || c.logit == other.logit && c.id < other.id
}

// sortByRank puts the likeliest first.
func sortByRank(candidates []candidate) {
	slices.SortFunc(candidates, func(a, b candidate) int {
		switch {
		case a.outranks(b):
			return -1
		case b.outranks(a):
			return 1
		}
		return 0
	})
}

func argmax(logits []float32) int32 {
	best, bestLogit := 0, logits[0]
	for id, logit := range logits {
		if logit > bestLogit {
			best, bestLogit = id, logit
		}
	}
	return int32(best)
}

// above returns the tokens whose logit is at least floor, by id, in buf's memory.
func above(buf []candidate, logits []float32, floor float32) []candidate {
	buf = slices.Grow(buf[:0], len(logits))[:len(logits)]
	n := 0
	for id, logit := range logits {
		buf[n] = candidate{id: int32(id), logit: logit}
		if logit >= floor {
			n++
		}
	}
	return buf[:n]
}

// likeliest returns the k best tokens, best first, in buf's memory. It keeps a heap with the worst of them on top,
// so that nearly every logit costs one comparison.
func likeliest(buf []candidate, logits []float32, k int) []candidate {
	heap := buf[:0]
	for id, logit := range logits[:k] {
		heap = append(heap, candidate{id: int32(id), logit: logit})
	}
	for i := k/2 - 1; i >= 0; i-- {
		siftDown(heap, i)
	}
	worst := heap[0].logit
	for i, logit := range logits[k:] {
		if logit > worst {
			heap[0] = candidate{id: int32(k + i), logit: logit}
			siftDown(heap, 0)
			worst = heap[0].logit
		}
	}
	sortByRank(heap)
	return heap
}

func siftDown(heap []candidate, i int) {
	for child := 2*i + 1; child < len(heap); i, child = child, 2*child+1 {
		if child+1 < len(heap) && heap[child].outranks(heap[child+1]) {
			child++
		}
		if heap[child].outranks(heap[i]) {
			return
		}
		heap[i], heap[child] = heap[child], heap[i]
	}
}

// bandBits splits each doubling of weight into 2^bandBits bands.
const bandBits = 5

// nucleus finds where top-p cuts without sorting the vocabulary: it adds up the weights in narrow bands, and sorts only
// the band in which the cut falls.
type nucleus struct {
	mass [(weightBits + 2) << bandBits]uint64
	edge []candidate
}

// band grows with weight: it is the weight's length in bits, followed by the bits after its first.
func band(weight uint64) int {
	length := bits.Len64(weight)
	return length<<bandBits | int(weight<<bandBits>>max(length-1, 0))&(1<<bandBits-1)
}

// last returns the last candidate that top-p keeps: the one at which their weights, taken best first, reach need.
func (n *nucleus) last(candidates []candidate, need uint64) candidate {
	clear(n.mass[:])
	for _, c := range candidates {
		n.mass[band(c.weight)] += c.weight
	}
	lightest := 0
	for n.mass[lightest] == 0 {
		lightest++
	}
	cut := len(n.mass) - 1
	for ; cut > lightest && n.mass[cut] < need; cut-- {
		need -= n.mass[cut]
	}

	n.edge = n.edge[:0]
	for _, c := range candidates {
		if band(c.weight) == cut {
			n.edge = append(n.edge, c)
		}
	}
	sortByRank(n.edge)
	for _, c := range n.edge {
		if c.weight >= need {
			return c
		}
		need -= c.weight
	}
	return n.edge[len(n.edge)-1]
}
