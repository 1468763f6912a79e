package ple

import (
	"fmt"
	"slices"
)

const (
	// A stream that has at most fewRows to take is decoding, or about to answer: its reads jump the queue.
	fewRows = 256

	// Missing rows are sorted within windows, which shortens a disk's seeks. No token of a window can be computed until
	// nearly all of it is in, so a window is a small share of what is asked for at once.
	windowsInRequest     = 32
	minWindow, maxWindow = fewRows, 4096
)

// What a slot's entry in Stream.links can be, besides a position.
const (
	arrived    = -1
	endOfChain = -2
)

// Stream delivers one request's rows, in the order in which they were asked for. Its methods never wait for the drive.
type Stream struct {
	table *Table
	wake  func()
	err   error

	// Positions count the rows asked for: taken <= ready <= admitted. Those in [taken, admitted) have a slot in the
	// ring of data and links, and later holds the ones beyond the look-ahead.
	taken, ready, admitted int64
	later                  queue
	data                   []byte
	// links chains the slots that wait for the same row, latest first. rows has the row of each.
	links, rows []int64
	// missing counts the slots that wait, and awaited their distinct rows.
	missing, awaited int

	// unread has the awaited rows whose reads this stream is yet to start, in the order for that.
	unread   queue
	inFlight int
	urgent   bool
	// riding is set while the pass that fills RAM would bring the rows sooner than reading them one by one.
	riding bool
}

// NewStream starts a stream. When more rows become ready, or a read fails, wake is called from another goroutine, with
// the table locked: it must not block, nor call the table or its streams. Rows that Request finds at once wake nobody.
func (t *Table) NewStream(wake func()) *Stream {
	s := &Stream{table: t, wake: wake}
	t.locked(func() { t.streams = append(t.streams, s) })
	return s
}

// Request asks for more rows, and keeps no hold on the slice. Ask for a whole prompt's at once: memory stays bounded.
func (s *Stream) Request(rows []int64) {
	t := s.table
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if i := slices.IndexFunc(rows, func(row int64) bool { return row < 0 || row >= t.rows }); i >= 0 {
		s.fail(fmt.Errorf("%s: the n-gram table has no row %d", t.tensor.File.Name(), rows[i]))
	}
	s.later.push(rows...)
	s.admit()
}

// Ready says how many of the rows not yet taken have arrived, counting from the first.
// After an error, which names the file, no more will, until Drop.
func (s *Stream) Ready() (n int, err error) {
	s.table.mutex.Lock()
	defer s.table.mutex.Unlock()
	return int(s.ready - s.taken), s.err
}

// Take decodes the first n rows, which must be ready, into dst. It must not overlap a Request, Take or Drop.
func (s *Stream) Take(dst []float32, n int) {
	if ready, _ := s.Ready(); n > ready {
		panic("ple: taking rows that are not ready")
	}
	// Only the caller's own calls change slots that are ready, so a long chunk is decoded without holding up others.
	t := s.table
	width := t.tensor.Shape[0]
	for i := range n {
		t.tensor.Type.Decode(dst[i*width:][:width], s.dataAt(s.taken+int64(i)))
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	s.taken += int64(n)
	s.admit()
}

// Drop forgets the rows not yet taken, and any error. What is being read still goes to the row cache.
func (s *Stream) Drop() { s.table.locked(s.drop) }

func (s *Stream) drop() {
	s.stopWaiting()
	s.later.clear()
	s.ready, s.admitted, s.err = s.taken, s.taken, nil
}

// Progress counts the rows that have arrived, in any order, and those asked for.
func (s *Stream) Progress() (done, total int64) {
	s.table.mutex.Lock()
	defer s.table.mutex.Unlock()
	return s.admitted - int64(s.missing), s.admitted + int64(s.later.len())
}

// Close ends the stream. Once it has returned, wake is no longer called.
func (s *Stream) Close() {
	t := s.table
	t.mutex.Lock()
	defer t.mutex.Unlock()
	s.drop()
	t.streams = slices.DeleteFunc(t.streams, func(other *Stream) bool { return other == s })
}

func (s *Stream) slot(position int64) int { return int(position % int64(len(s.links))) }

func (s *Stream) dataAt(position int64) []byte {
	return s.data[s.slot(position)*s.table.rowBytes:][:s.table.rowBytes]
}

// admit gives slots to as many rows as the look-ahead allows, fills those it can, and sends for the rest.
func (s *Stream) admit() {
	t := s.table
	held, lookAhead := int(s.admitted-s.taken), max(t.tuning.lookAheadBytes/t.rowBytes, 1)
	s.urgent = held+s.later.len() <= fewRows
	count := min(s.later.len(), lookAhead-held)
	if s.err != nil {
		return
	}
	if held+count > len(s.links) {
		s.resize(min(max(held+count, 2*len(s.links), fewRows), lookAhead))
	} else if s.urgent && len(s.links) > 2*fewRows {
		s.resize(fewRows) // the prompt is through
	}
	sorted := s.unread.len()
	for range count {
		s.admitRow(s.later.pop())
	}
	fresh := s.unread.rest()[sorted:]
	for window := range slices.Chunk(fresh, min(max(len(fresh)/windowsInRequest, minWindow), maxWindow)) {
		slices.Sort(window)
	}
	s.advance()
	if s.unread.len() > 0 {
		t.dispatch()
	}
}

func (s *Stream) admitRow(row int64) {
	t, position := s.table, s.admitted
	s.admitted++
	t.stats.RowsAsked++
	data := t.cache.get(row)
	if data != nil {
		t.stats.RowsFromCache++
	} else if data = t.resident.get(row); data != nil {
		t.stats.RowsFromRAM++
		t.remember(row, data)
	}
	slot := s.slot(position)
	if data != nil {
		copy(s.dataAt(position), data)
		s.links[slot] = arrived
		return
	}
	s.missing++
	s.rows[slot], s.links[slot] = row, t.await(row, s, position)
	if s.links[slot] == endOfChain {
		s.awaited++
		s.unread.push(row)
	}
}

func (s *Stream) resize(slots int) {
	old := *s
	s.data, s.links, s.rows = make([]byte, slots*s.table.rowBytes), make([]int64, slots), make([]int64, slots)
	for position := s.taken; position < s.admitted; position++ {
		to, from := s.slot(position), old.slot(position)
		s.links[to], s.rows[to] = old.links[from], old.rows[from]
		copy(s.dataAt(position), old.dataAt(position))
	}
}

// deliver fills the chain of slots that begins at position.
func (s *Stream) deliver(position int64, data []byte) {
	for position != endOfChain {
		copy(s.dataAt(position), data)
		slot := s.slot(position)
		position, s.links[slot] = s.links[slot], arrived
		s.missing--
	}
	s.awaited--
	if s.advance() {
		s.wake()
	}
}

// advance reports whether more rows have become ready.
func (s *Stream) advance() bool {
	before := s.ready
	for s.ready < s.admitted && s.links[s.slot(s.ready)] == arrived {
		s.ready++
	}
	return s.ready > before
}

func (s *Stream) fail(err error) {
	if s.err == nil {
		s.err = err
		s.stopWaiting()
		s.admitted = s.ready
	}
}

func (s *Stream) stopWaiting() {
	for position := s.ready; position < s.admitted; position++ {
		if slot := s.slot(position); s.links[slot] == endOfChain {
			s.table.abandon(s.rows[slot], s)
		}
	}
	s.unread.clear()
	s.missing, s.awaited, s.riding = 0, 0, false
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
		q.rows, q.head = q.rows[:copy(q.rows, q.rest())], 0
	}
	q.rows = append(q.rows, rows...)
}

func (q *queue) pop() int64 {
	row := q.rows[q.head]
	if q.head++; q.len() == 0 {
		q.clear()
	}
	return row
}

func (q *queue) clear() {
	if q.rows, q.head = q.rows[:0], 0; cap(q.rows) > maxWindow {
		q.rows = nil
	}
}
