package ple

import (
	"fmt"
	"slices"
)

const (
	// A stream that has at most fewRows to take is decoding, or about to. It is urgent: its reads jump the queue.
	fewRows = 256

	// Missing rows are sorted within windows, which shortens a disk's seeks. No token of a window can be computed until
	// nearly all of it is in, so a window is a small share of what is asked for at once.
	windowsInRequest     = 32
	minWindow, maxWindow = fewRows, 4096
)

// Stream delivers one request's rows, in the order in which they were asked for. Its methods never wait for the drive.
type Stream struct {
	table *Table
	wake  func()
	err   error

	// Positions count the rows asked for: taken <= ready <= admitted. Those in [taken, admitted) have a slot in the
	// ring, and there are at most lookAhead of them. later holds the rows beyond.
	taken, ready, admitted int64
	ring
	later     queue
	lookAhead int
	// extended is set once lookAhead has been raised for a sweep.
	extended bool

	// missing counts the slots that wait, and awaited their distinct rows. perPiece divides awaited among the pieces.
	missing, awaited int
	perPiece         []int32

	// unread has the awaited rows for which this stream is yet to start a single read, in the order for that.
	unread   queue
	inFlight int
	urgent   bool
	// inSweep is set while the sweep brings this stream's rows, and announced once the log has said so.
	inSweep, announced bool
}

// NewStream starts a stream. When more rows become ready, or a read fails, wake is called from another goroutine, with
// the table locked: it must not block, nor call the table or its streams. Rows that Request finds at once wake nobody.
func (t *Table) NewStream(wake func()) *Stream {
	s := &Stream{
		table: t, wake: wake, ring: ring{rowBytes: t.rowBytes}, lookAhead: t.tuning.lookAhead,
		perPiece: make([]int32, len(t.byPiece)),
	}
	t.locked(func() { t.streams = append(t.streams, s) })
	return s
}

// Request asks for more rows, and keeps no hold on the slice. Ask for a whole prompt's at once: memory stays bounded,
// and one sweep can bring them all.
func (s *Stream) Request(rows []int64) {
	t := s.table
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if i := slices.IndexFunc(rows, func(row int64) bool { return row < 0 || row >= t.rows }); i >= 0 {
		s.fail(fmt.Errorf("%s: the n-gram table has no row %d", t.tensor.File.Name(), rows[i]))
	}
	s.later.push(rows...)
	s.admit(t.tuning.lookAhead)
}

// Ready says how many of the rows not yet taken have arrived, counting from the first. In a sweep they arrive in any
// order, so this stays low until nearly all have. After an error, which names the file, no more will arrive.
func (s *Stream) Ready() (n int, err error) {
	s.table.mutex.Lock()
	defer s.table.mutex.Unlock()
	return int(s.ready - s.taken), s.err
}

// Take decodes the first n rows, which must be ready, into dst. It must not overlap a Request or another Take.
func (s *Stream) Take(dst []float32, n int) {
	t := s.table
	t.mutex.Lock()
	slots, first, ready := s.ring, s.taken, s.ready
	t.mutex.Unlock()
	if first+int64(n) > ready {
		panic("ple: taking rows that are not ready")
	}
	// A ready slot does not change until it is taken, and resizing leaves the old ring as it is. So a long chunk is
	// decoded without the mutex.
	width := t.tensor.Shape[0]
	for i := range n {
		t.tensor.Type.Decode(dst[i*width:][:width], slots.dataAt(first+int64(i)))
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	s.taken += int64(n)
	s.admit(t.tuning.lookAhead)
}

// Progress counts the rows that have arrived, in any order, and those asked for.
func (s *Stream) Progress() (done, total int64) {
	s.table.mutex.Lock()
	defer s.table.mutex.Unlock()
	return s.admitted - int64(s.missing), s.admitted + int64(s.later.len())
}

// Close ends the stream. Once it has returned, wake is no longer called. Rows in flight still go to the row cache.
func (s *Stream) Close() {
	t := s.table
	t.mutex.Lock()
	defer t.mutex.Unlock()
	s.stopWaiting()
	s.later.clear()
	t.streams = slices.DeleteFunc(t.streams, func(other *Stream) bool { return other == s })
}

// held counts the slots in use.
func (s *Stream) held() int { return int(s.admitted - s.taken) }

// admit gives slots to up to most rows, as the look-ahead allows. It fills those that it can, sends for the rest, and
// reports whether more rows have become ready.
func (s *Stream) admit(most int) bool {
	if s.err != nil {
		return false
	}
	t := s.table
	s.urgent = s.held()+s.later.len() <= fewRows
	count := min(s.later.len(), s.lookAhead-s.held(), most)
	if need := s.held() + count; need > s.size() {
		s.resize(min(max(need, 2*s.size(), fewRows), s.lookAhead))
	} else if s.urgent && s.size() > 2*fewRows {
		s.resize(fewRows) // prefill is over
	}
	sorted := s.unread.len()
	for range count {
		s.admitRow(s.later.pop())
	}
	fresh := s.unread.rest()[sorted:]
	for window := range slices.Chunk(fresh, min(max(len(fresh)/windowsInRequest, minWindow), maxWindow)) {
		slices.Sort(window)
	}
	if len(fresh) > 0 && !s.urgent && !s.inSweep {
		notify(t.wakeSweeper)
	}
	advanced := s.advance()
	if s.unread.len() > 0 {
		t.dispatch()
	}
	return advanced
}

func (s *Stream) admitRow(row int64) {
	t, position := s.table, s.admitted
	slot := s.slot(position)
	s.admitted++
	t.stats.RowsAsked++
	if data := t.findInMemory(row); data != nil {
		copy(s.dataAt(position), data)
		s.links[slot] = arrived
		return
	}
	s.missing++
	s.rows[slot] = row
	s.links[slot] = t.await(row, s, position)
	if s.links[slot] == endOfChain {
		s.awaited++
		s.perPiece[t.pieceOf(row)]++
		s.unread.push(row)
	}
}

// findInMemory returns a row's bytes from the row cache or from RAM, or nil.
func (t *Table) findInMemory(row int64) []byte {
	if data := t.cache.get(row); data != nil {
		t.stats.RowsFromCache++
		return data
	}
	data := t.resident.get(row)
	if data != nil {
		t.stats.RowsFromRAM++
		t.remember(row, data)
	}
	return data
}

// extend raises the look-ahead by up to more rows.
func (s *Stream) extend(more int) {
	s.extended = true
	s.lookAhead = max(s.lookAhead, min(s.lookAhead+more, s.held()+s.later.len()))
	s.resize(s.lookAhead)
}

func (s *Stream) resize(slots int) { s.ring = s.resized(slots, s.taken, s.admitted) }

// deliver fills the chain of slots that begins at position, and which waits for row.
func (s *Stream) deliver(position, row int64, data []byte) {
	for position != endOfChain {
		slot := s.slot(position)
		copy(s.dataAt(position), data)
		position = s.links[slot]
		s.links[slot] = arrived
		s.missing--
	}
	s.awaited--
	s.perPiece[s.table.pieceOf(row)]--
	if s.awaited == 0 {
		s.inSweep = false
	}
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
	}
}

// stopWaiting gives up the rows that are not ready.
func (s *Stream) stopWaiting() {
	for position := s.ready; position < s.admitted; position++ {
		if slot := s.slot(position); s.links[slot] == endOfChain {
			s.table.abandon(s.rows[slot], s)
		}
	}
	s.admitted = s.ready
	s.missing, s.awaited = 0, 0
	clear(s.perPiece)
	s.unread.clear()
	s.inSweep = false
}
