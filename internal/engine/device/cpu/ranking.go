package cpu

import (
	"math"
	"slices"
)

// ranking finds the best of a list of scores, with ties going to the lower index. It is a heap with the worst of the
// best so far on top, so most scores are passed over eight at a time.
type ranking struct{ heap []uint64 }

// rank orders as scores do, and among equal ones puts the lower index above.
func rank(score float32, index int) uint64 {
	bits := math.Float32bits(score + 0) // −0 equals 0
	bits ^= uint32(int32(bits)>>31) | 1<<31
	return uint64(bits)<<32 | uint64(^uint32(index))
}

// best fills dst with the indices of the len(dst) highest scores, in ascending order.
func (w *worker) best(dst []int32, scores []float32) {
	r := &w.ranking
	heap := sized(&r.heap, len(dst))
	for i := range slices.Backward(heap) {
		r.sink(i, rank(scores[i], i))
	}
	for i := len(heap); ; i++ {
		i += w.FirstAbove(scores[i:], scores[indexOf(heap[0])])
		if i == len(scores) {
			break
		}
		r.sink(0, rank(scores[i], i))
	}
	for i, key := range heap {
		dst[i] = indexOf(key)
	}
	slices.Sort(dst)
}

func indexOf(rank uint64) int32 { return int32(^uint32(rank)) }

// sink puts key in place of entry i, and restores the order below it.
func (r *ranking) sink(i int, key uint64) {
	heap := r.heap
	for child := 2*i + 1; child < len(heap); i, child = child, 2*child+1 {
		if child+1 < len(heap) && heap[child+1] < heap[child] {
			child++
		}
		if key <= heap[child] {
			break
		}
		heap[i] = heap[child]
	}
	heap[i] = key
}
