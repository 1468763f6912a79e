package tokenizer

import (
	"container/heap"
	"slices"
)

// rankQueue yields positions by rank, and from left to right within a rank. It keeps a list for each rank and a heap
// of those lists, so the heap is bounded by the vocabulary rather than by the text. A list is filled in a few
// left-to-right sweeps, which leaves little to sort.
type rankQueue struct {
	lists   map[uint32]*rankList
	waiting listHeap // the lists that are not empty
}

type rankList struct {
	rank      uint32
	positions []int32
	unsorted  bool
}

// push ignores noRank.
func (q *rankQueue) push(rank uint32, position int32) {
	if rank == noRank {
		return
	}
	list := q.lists[rank]
	if list == nil {
		if q.lists == nil {
			q.lists = map[uint32]*rankList{}
		}
		list = &rankList{rank: rank}
		q.lists[rank] = list
	}
	if n := len(list.positions); n == 0 {
		heap.Push(&q.waiting, list)
	} else if position < list.positions[n-1] {
		list.unsorted = true
	}
	list.positions = append(list.positions, position)
}

func (q *rankQueue) pop() (rank uint32, position int32, ok bool) {
	if len(q.waiting) == 0 {
		return 0, 0, false
	}
	list := q.waiting[0]
	if list.unsorted {
		slices.Sort(list.positions)
		list.unsorted = false
	}
	position, list.positions = list.positions[0], list.positions[1:]
	if len(list.positions) == 0 {
		heap.Pop(&q.waiting)
	}
	return list.rank, position, true
}

type listHeap []*rankList

func (h listHeap) Len() int           { return len(h) }
func (h listHeap) Less(i, j int) bool { return h[i].rank < h[j].rank }
func (h listHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *listHeap) Push(list any)     { *h = append(*h, list.(*rankList)) }

func (h *listHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
