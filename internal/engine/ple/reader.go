package ple

// Each missing row has one fetch, however many streams wait for it. Each of those streams also has the row in its own
// queue, and whichever reaches it first starts a single read. So a row is as urgent as the most urgent stream that
// needs it, and a stream that ends takes nothing away from another. A fetch that has not started may be served by the
// sweep, by RAM or by the journal instead.

import (
	"slices"
	"time"

	"strata/internal/files/storage"
	"strata/internal/sys/progress"
)

const (
	// Rows share a read if at most mergeGap bytes lie between them, up to mergedBytes: a seek costs far more.
	mergeGap    = 2 * storage.Sector
	mergedBytes = 64 << 10
	// turnReads is how many reads a prompt starts before the next has its turn. A prompt's rows are sorted, so longer
	// turns keep a disk's seeks short.
	turnReads = 64
	// spareFetches is how many are kept for reuse: enough that decode never allocates.
	spareFetches = 4096
)

// reader is the part of a Table that keeps the missing rows, and makes single reads for them.
type reader struct {
	// pending has the fetches by row. byPiece has a linked list of them for each piece of the table.
	pending map[int64]*fetch
	byPiece []*fetch

	wait  *progress.Wait
	meter storage.Meter
	pacer pacer
	// Reads in flight, for urgent streams and for the others.
	urgentReads, bulkReads int
	// turn picks the stream whose turn it is, and turnLeft is the reads that it may still start.
	turn, turnLeft int
	// lastReadAt is when a single read last ended.
	lastReadAt time.Time

	freeFetches []*fetch
	freeReads   []*read
}

// fetch is a row that is awaited, or being read.
type fetch struct {
	row     int64
	started bool
	waiters []waiter
	// The neighbours in its piece's list.
	previous, next *fetch
}

type waiter struct {
	stream *Stream
	// latest begins the stream's chain of slots for the row.
	latest int64
}

// read is a system call that brings one row or several.
type read struct {
	table   *Table
	source  *source
	owner   *Stream
	urgent  bool
	fetches []*fetch // by row
}

// await makes a stream's slot wait for a row, and returns the slot that did so before, or endOfChain.
func (t *Table) await(row int64, s *Stream, position int64) (previous int64) {
	f := t.pending[row]
	if f == nil {
		f = t.addFetch(row)
	}
	for i := range f.waiters {
		if w := &f.waiters[i]; w.stream == s {
			previous = w.latest
			w.latest = position
			return previous
		}
	}
	f.waiters = append(f.waiters, waiter{s, position})
	return endOfChain
}

func (t *Table) addFetch(row int64) *fetch {
	if len(t.pending) == 0 {
		t.wait.Begin(0)
	}
	t.wait.Expect(1)
	f, head := reuse(&t.freeFetches), &t.byPiece[t.pieceOf(row)]
	*f = fetch{row: row, waiters: f.waiters, next: *head}
	if f.next != nil {
		f.next.previous = f
	}
	*head = f
	t.pending[row] = f
	return f
}

// abandon ends a stream's wait for a row.
func (t *Table) abandon(row int64, s *Stream) {
	f := t.pending[row]
	f.waiters = slices.DeleteFunc(f.waiters, func(w waiter) bool { return w.stream == s })
	if len(f.waiters) == 0 && !f.started {
		t.wait.Expect(-1)
		t.removeFetch(f)
	}
}

func (t *Table) deliver(f *fetch, data []byte) {
	t.remember(f.row, data)
	for _, w := range f.waiters {
		w.stream.deliver(w.latest, f.row, data)
	}
	t.wait.Advance(1)
	t.removeFetch(f)
}

// deliverPiece serves a piece's fetches that have not started, with the rows that find has. It returns how many.
func (t *Table) deliverPiece(index int, find func(row int64) []byte) (count int64) {
	for f := t.byPiece[index]; f != nil; {
		next := f.next // delivering unlinks f
		if data := find(f.row); data != nil && !f.started {
			t.deliver(f, data)
			count++
		}
		f = next
	}
	return count
}

func (t *Table) removeFetch(f *fetch) {
	delete(t.pending, f.row)
	if len(t.pending) == 0 {
		t.wait.End()
	}
	if f.previous != nil {
		f.previous.next = f.next
	} else {
		t.byPiece[t.pieceOf(f.row)] = f.next
	}
	if f.next != nil {
		f.next.previous = f.previous
	}
	f.previous, f.next = nil, nil
	if len(t.freeFetches) < spareFetches {
		clear(f.waiters)
		f.waiters = f.waiters[:0]
		t.freeFetches = append(t.freeFetches, f)
	}
}

func reuse[T any](free *[]*T) *T {
	last := len(*free) - 1
	if last < 0 {
		return new(T)
	}
	value := (*free)[last]
	*free = (*free)[:last]
	return value
}

// dispatch starts as many single reads as should be in flight.
func (t *Table) dispatch() {
	for _, s := range t.streams {
		// Every stream may have one read, so that none waits out another's time limits on a hung drive.
		for s.inFlight == 0 || s.urgent && t.urgentReads < maxDepth {
			if !t.startRead(s) {
				break
			}
		}
	}
	if len(t.streams) == 0 {
		return
	}
	depth := t.pacer.depth(t.meter.Stats().ReadsPerSecond)
	for skipped := 0; t.bulkReads < depth && skipped <= len(t.streams); {
		s := t.streams[t.turn%len(t.streams)]
		started := false
		if t.turnLeft > 0 && !s.urgent {
			started = t.startRead(s)
		}
		if started {
			t.turnLeft--
			skipped = 0
		} else {
			t.turn++
			t.turnLeft = turnReads
			skipped++
		}
	}
}

// nextUnread returns the fetch at the head of a stream's queue, or nil. It first drops the rows that need no read.
func (t *Table) nextUnread(s *Stream) *fetch {
	for s.unread.len() > 0 {
		if f := t.pending[s.unread.rest()[0]]; f != nil && !f.started {
			return f
		}
		s.unread.pop()
	}
	return nil
}

// startRead reads the row at the head of a stream's queue, and those that closely follow it. It returns false if the
// stream has none to read.
func (t *Table) startRead(s *Stream) bool {
	if s.inSweep && !s.urgent {
		return false
	}
	f := t.nextUnread(s)
	if f == nil {
		return false
	}
	r := reuse(&t.freeReads)
	*r = read{table: t, source: t.source, owner: s, urgent: s.urgent, fetches: r.fetches[:0]}
	first, last, stride := f.row, f.row, int64(t.source.stride)
	follows := func(row int64) bool {
		return row > last && (row-last-1)*stride <= mergeGap && (row+1-first)*stride <= mergedBytes
	}
	for {
		f.started = true
		r.fetches = append(r.fetches, f)
		last = f.row
		f = t.nextUnread(s)
		if f == nil || !follows(f.row) {
			break
		}
	}
	if t.urgentReads+t.bulkReads == 0 {
		t.pacer.busySince = time.Now()
	}
	if r.urgent {
		t.pacer.urgentAt = time.Now()
	}
	size := int((last + 1 - first) * stride)
	if err := t.source.file.Start(r, t.source.offsetOf(first), size, t.access()); err != nil {
		t.settle(r, nil, err)
		return true
	}
	t.meter.Begin()
	r.count(1)
	return true
}

func (r *read) count(change int) {
	r.owner.inFlight += change
	if r.urgent {
		r.table.urgentReads += change
	} else {
		r.table.bulkReads += change
	}
}

// Receive ends a read, and starts the next.
func (r *read) Receive(stored []byte, err error) {
	t := r.table
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.closed {
		return
	}
	t.meter.End(len(stored))
	r.count(-1)
	t.lastReadAt = time.Now()
	t.pacer.observe(err == nil)
	t.noteRefusal(r.source.file)
	t.settle(r, stored, err)
	t.dispatch()
}

// settle gives a read's result to those who wait for it.
func (t *Table) settle(r *read, stored []byte, err error) {
	first := r.fetches[0].row
	for _, f := range r.fetches {
		var data []byte
		if err == nil {
			data, err = r.source.row(stored, first, f.row)
		}
		switch {
		case err == nil:
			t.stats.RowsRead++
			t.deliver(f, data)
		case r.source != t.original && len(f.waiters) > 0: // the copy has failed, so the original is asked
			f.started = false
			for _, w := range f.waiters {
				w.stream.unread.push(f.row)
			}
		default:
			t.failWaiters(f, err)
		}
	}
	if err != nil {
		t.dropCopy(r.source, err)
	}
	r.owner = nil
	t.freeReads = append(t.freeReads, r)
}

func (t *Table) failWaiters(f *fetch, err error) {
	for len(f.waiters) > 0 {
		s := f.waiters[0].stream
		s.fail(err) // which takes it off the list
		s.wake()
	}
	t.wait.Expect(-1)
	t.removeFetch(f)
}
