package ple

// What an entry of ring.links can be, besides a position.
const (
	arrived    = -1
	endOfChain = -2
)

// ring has a slot for each row of a stream that has been admitted and not yet taken.
type ring struct {
	rowBytes int
	data     []byte
	// rows has the row that each slot waits for. links chains the slots that wait for the same row, latest first.
	rows, links []int64
}

func (r *ring) size() int               { return len(r.links) }
func (r *ring) slot(position int64) int { return int(position % int64(r.size())) }

func (r *ring) dataAt(position int64) []byte {
	return r.data[r.slot(position)*r.rowBytes:][:r.rowBytes]
}

// resized returns a new ring that has the positions in [first, end).
func (r *ring) resized(slots int, first, end int64) ring {
	next := ring{
		rowBytes: r.rowBytes, data: make([]byte, slots*r.rowBytes),
		rows: make([]int64, slots), links: make([]int64, slots),
	}
	for position := first; position < end; position++ {
		to, from := next.slot(position), r.slot(position)
		next.rows[to] = r.rows[from]
		next.links[to] = r.links[from]
		copy(next.dataAt(position), r.dataAt(position))
	}
	return next
}

// queue is a list of rows that reuses its memory, unless that is large.
type queue struct {
	rows []int64
	head int
}

func (q *queue) rest() []int64 { return q.rows[q.head:] }
func (q *queue) len() int      { return len(q.rows) - q.head }

func (q *queue) push(rows ...int64) {
	if q.head > q.len() {
		q.rows = q.rows[:copy(q.rows, q.rest())]
		q.head = 0
	}
	q.rows = append(q.rows, rows...)
}

func (q *queue) pop() int64 {
	row := q.rows[q.head]
	q.head++
	if q.len() == 0 {
		q.clear()
	}
	return row
}

func (q *queue) clear() {
	q.head = 0
	q.rows = q.rows[:0]
	if cap(q.rows) > maxWindow {
		q.rows = nil
	}
}
