package tokenizer

import "container/heap"

// rankQueue yields positions by rank, and from left to right within a rank.
//
// Merging sweeps a word from left to right once for each rank, so the positions of a rank arrive in a few ascending
// runs. The queue is a heap of those runs rather than of positions: its size follows the vocabulary, not the word.
type rankQueue struct {
	latest  map[uint32]*run // for each rank, the run that may still grow
	waiting runHeap         // the runs that are not empty
}

type run struct {
	rank      uint32
	positions []int32
}

// push ignores noRank.
func (q *rankQueue) push(rank uint32, position int32) {
	if rank == noRank {
		return
	}
	r := q.latest[rank]
	if r != nil && len(r.positions) > 0 && r.positions[len(r.positions)-1] <= position {
		r.positions = append(r.positions, position)
		return
	}
	if q.latest == nil {
		q.latest = map[uint32]*run{}
	}
	r = &run{rank: rank, positions: []int32{position}}
	q.latest[rank] = r
	heap.Push(&q.waiting, runHead{r.order(), r})
}

func (q *rankQueue) pop() (rank uint32, position int32, ok bool) {
	if len(q.waiting) == 0 {
		return 0, 0, false
	}
	r := q.waiting[0].run
	position = r.positions[0]
	r.positions = r.positions[1:]
	if len(r.positions) == 0 {
		heap.Pop(&q.waiting)
	} else {
		q.waiting[0].order = r.order()
		heap.Fix(&q.waiting, 0)
	}
	return r.rank, position, true
}

func (r *run) order() uint64 { return uint64(r.rank)<<32 | uint64(r.positions[0]) }

// runHead keeps a run's order beside it, so that comparing touches no other memory.
type runHead struct {
	order uint64
	run   *run
}

type runHeap []runHead

func (h runHeap) Len() int           { return len(h) }
func (h runHeap) Less(i, j int) bool { return h[i].order < h[j].order }
func (h runHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *runHeap) Push(head any)     { *h = append(*h, head.(runHead)) }

func (h *runHeap) Pop() any {
	*h = (*h)[:len(*h)-1]
	return nil // the queue has already read it
}
