package ple

// Each missing row has one fetch, however many streams wait for it. Each of those streams also has the row in its own
// queue, and whichever reaches it first starts the read. So a row is as urgent as the most urgent stream that needs it,
// and a stream that ends takes nothing away from another.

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
	// turnReads is how many reads a prompt starts before the next has its turn. Longer turns keep a disk's sweeps whole.
	turnReads = 64
	// spareFetches is how many are kept for reuse: enough that decoding never allocates.
	spareFetches = 4096
)

// reader is the part of a Table that reads rows on demand.
type reader struct {
	pending map[int64]*fetch
	wait    *progress.Wait
	meter   storage.Meter
	pacer   pacer
	// Reads in flight, for urgent streams and for the others.
	urgentReads, bulkReads int
	turn, turnLeft         int
	// demanded is when a read last ended that a pass over the table should yield to.
	demanded time.Time
	// passing is set while the pass that fills RAM has the drive. Streams that ride it then start no reads.
	passing bool

	freeFetches []*fetch
	freeReads   []*read
}

// fetch is a row that is awaited, or being read.
type fetch struct {
	row     int64
	started bool
	waiters []waiter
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
		f = reuse(&t.freeFetches)
		f.row, f.started = row, false
		if len(t.pending) == 0 {
			t.wait.Begin(0)
		}
		t.wait.Expect(1)
		t.pending[row] = f
	}
	for i := range f.waiters {
		if w := &f.waiters[i]; w.stream == s {
			previous, w.latest = w.latest, position
			return previous
		}
	}
	f.waiters = append(f.waiters, waiter{s, position})
	return endOfChain
}

// abandon ends a stream's wait for a row.
func (t *Table) abandon(row int64, s *Stream) {
	f := t.pending[row]
	f.waiters = slices.DeleteFunc(f.waiters, func(w waiter) bool { return w.stream == s })
	if len(f.waiters) == 0 && !f.started {
		t.wait.Expect(-1)
		t.retire(f)
	}
}

func (t *Table) deliver(f *fetch, data []byte) {
	t.remember(f.row, data)
	for _, w := range f.waiters {
		w.stream.deliver(w.latest, data)
	}
	t.wait.Advance(1)
	t.retire(f)
}

func (t *Table) retire(f *fetch) {
	if delete(t.pending, f.row); len(t.pending) == 0 {
		t.wait.End()
	}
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

// dispatch starts as many reads as should be in flight.
func (t *Table) dispatch() {
	for _, s := range t.streams {
		// Every stream may have one read, so that none waits out another's time limits on a hung drive.
		for t.wantsRead(s) && (s.inFlight == 0 || s.urgent && t.urgentReads < maxDepth) {
			t.startRead(s)
		}
	}
	depth := t.pacer.depth(t.meter.Stats().ReadsPerSecond)
	for passed := 0; t.bulkReads < depth && passed <= len(t.streams) && len(t.streams) > 0; {
		if s := t.streams[t.turn%len(t.streams)]; t.turnLeft > 0 && !s.urgent && t.wantsRead(s) {
			t.startRead(s)
			t.turnLeft, passed = t.turnLeft-1, 0
		} else {
			t.turn, t.turnLeft, passed = t.turn+1, turnReads, passed+1
		}
	}
}

// wantsRead reports whether the head of a stream's queue is a row to read now. It first clears away those that are not.
func (t *Table) wantsRead(s *Stream) bool {
	if s.riding && t.passing && !s.urgent {
		return false
	}
	for ; s.unread.len() > 0; s.unread.pop() {
		if f := t.pending[s.unread.rest()[0]]; f != nil && !f.started && !t.deliverFromRAM(f) {
			return true
		}
	}
	return false
}

// deliverFromRAM serves a fetch that has not started, if its row has come into RAM since it was asked for.
func (t *Table) deliverFromRAM(f *fetch) bool {
	data := t.resident.get(f.row)
	if data != nil {
		t.stats.RowsFromRAM++
		t.deliver(f, data)
	}
	return data != nil
}

// startRead reads the row at the head of a stream's queue, and those that closely follow it.
func (t *Table) startRead(s *Stream) {
	r := reuse(&t.freeReads)
	*r = read{table: t, source: t.source, owner: s, urgent: s.urgent, fetches: r.fetches[:0]}
	first, stride := s.unread.rest()[0], int64(t.source.stride)
	last := first
	for t.wantsRead(s) {
		row := s.unread.rest()[0]
		if row < last || (row-last-1)*stride > mergeGap || len(r.fetches) > 0 && (row+1-first)*stride > mergedBytes {
			break
		}
		f := t.pending[s.unread.pop()]
		f.started, r.fetches, last = true, append(r.fetches, f), row
	}
	if t.urgentReads+t.bulkReads == 0 {
		t.pacer.roused = time.Now()
	}
	if r.urgent {
		t.pacer.urgentAt = time.Now()
	}
	if err := t.source.file.Start(r, t.source.offsetOf(first), int((last+1-first)*stride), t.access()); err != nil {
		t.settle(r, nil, err)
		return
	}
	t.meter.Begin()
	r.count(1)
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
	if !r.owner.riding {
		t.demanded = time.Now()
	}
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
		case r.source != t.original && len(f.waiters) > 0:
			f.started = false
			for _, w := range f.waiters {
				w.stream.unread.push(f.row)
			}
		default:
			t.failWaiters(f, err)
		}
	}
	if err != nil {
		t.distrust(r.source, err)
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
	t.retire(f)
}
