package ple

// A sweep reads the table's file in sequence, a piece at a time, and offers each piece to all who can use it: the
// streams that wait for rows in it, the part of the table in RAM, and the copy. It runs for one of two reasons.
//
//   - Prompts have joined it, because that is quicker for them than single reads (sweepcost.go). They then start no
//     single reads. The sweep goes through the pieces that they need and wraps round at the end, so a prompt may join
//     at any time and is done one round later. Other streams' single reads go on beside it.
//   - RAM or the copy is still to be filled, and nobody else wants the drive.
//
// A sweep never fails a stream. If one of its reads fails or stalls, the prompts go back to single reads, so only those
// whose own rows can't be read will fail.

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"strata/internal/contract"
	"strata/internal/files/storage"
)

const (
	// sweepDepth pieces are in flight at once. A decode step's reads queue behind them: 40 ms on a disk.
	sweepDepth = 4
	// decisionPeriod is how often prompts are assigned to the sweep or to single reads.
	decisionPeriod = 50 * time.Millisecond
	// quietPeriod is how long the drive must have had no single reads before filling goes on. It spans the gaps between
	// decode steps.
	quietPeriod = 100 * time.Millisecond
	// retryPeriod is how soon background work that failed is tried again.
	retryPeriod = 250 * time.Millisecond
	// A sweep that has brought nothing for stallTime lets its prompts go.
	stallTime = 5 * time.Second
	// A sweep for prompts reads through up to maxFillGap pieces that they don't need, if that lets it go on filling.
	maxFillGap = 8
	// Filling RAM may take half of the time of a sweep for prompts, or storeAllowance if that is more.
	storeAllowance = 500 * time.Millisecond
	// A sweep is logged if it will take longSweep or more.
	longSweep = 5 * time.Second

	// Rows beyond a stream's look-ahead would need another round. So a prompt that joins may look further ahead, with
	// one part in lookAheadShare of the free RAM. A row takes its own bytes and rowOverhead of bookkeeping.
	lookAheadShare, rowOverhead = 4, 140
	// admitBatch rows of that longer look-ahead are admitted at a time, so that the mutex is never held for long.
	admitBatch = 32 << 10
)

// MaySweep reports whether prompts may be served by a sweep, in the mode that the user asked for.
func MaySweep(mode contract.TableMode) bool {
	return mode != contract.TableDirect && mode != contract.TableMmap
}

// sweeper is the state of the goroutine that sweeps.
type sweeper struct {
	*Table
	ram *ramKeeper

	// inFlight has the pieces being read, oldest first. cursor is the piece after the latest that was started.
	inFlight []*piece
	cursor   int
	buffers  [][]byte
	// movedAt is when a piece last arrived or the idle sweep began, and singlesThen the count of single reads by then.
	movedAt     time.Time
	singlesThen int64
	failedAt    time.Time
	// fillBlocked is set from a failed read until filling gets further, since it may be stuck at a bad spot.
	fillBlocked bool
	// storeTime is the time spent on filling RAM since the sweep for prompts began.
	sweepBegan time.Time
	storeTime  time.Duration

	// The meters are of the drive that holds metered.
	metered   *source
	singles   singleMeter
	pieces    pieceMeter
	decidedAt time.Time
	// trial is set while prompts are in the sweep only so that its speed can be measured.
	trial bool
}

// piece is one read of a sweep.
type piece struct {
	index int
	first int64
	from  *source
	data  []byte
	done  chan error
}

func newSweeper(t *Table) *sweeper { return &sweeper{Table: t, ram: newRAMKeeper(t)} }

func (w *sweeper) run(ctx context.Context) {
	defer w.ram.filling.End()
	for {
		w.ram.review()
		w.extendLookAheads()

		w.mutex.Lock()
		w.assignPrompts()
		w.startPieces(ctx)
		pause := w.pause()
		w.mutex.Unlock()

		var arrived <-chan error
		if len(w.inFlight) > 0 {
			arrived = w.inFlight[0].done
		} else {
			w.buffers = nil
			w.ram.filling.End()
		}
		select {
		case err := <-arrived:
			if ctx.Err() != nil {
				return
			}
			w.finishPiece(err)
		case <-w.wakeSweeper:
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// pause is how long the sweeper may sleep if nothing wakes it.
func (w *sweeper) pause() time.Duration {
	if _, fills := w.nextToFill(); fills || len(w.pending) > 0 {
		return decisionPeriod
	}
	return w.ram.untilReview()
}

// sweeping reports whether any prompt is being served by the sweep.
func (t *Table) sweeping() bool {
	return slices.ContainsFunc(t.streams, func(s *Stream) bool { return s.inSweep })
}

// assignPrompts decides which prompts the sweep serves. The others make single reads.
func (w *sweeper) assignPrompts() {
	if !MaySweep(w.options.Mode) || w.closed || time.Since(w.decidedAt) < decisionPeriod {
		return
	}
	w.decidedAt = time.Now()
	w.updateMeters()
	wasSweeping := w.sweeping()
	stalled := len(w.inFlight) > 0 && time.Since(w.movedAt) > stallTime
	if stalled || w.probing || w.singles.rate >= SlowRate || !wasSweeping && !w.singles.current() {
		w.setJoined(nil)
		return
	}

	c := costs{single: 1 / w.singles.rate, piece: w.pieces.secondsEach(), underWay: wasSweeping && !w.trial}
	var joined []*Stream
	if w.pieces.known() {
		joined = c.choose(w.streams)
	}
	w.trial = len(joined) == 0 && !w.pieces.conclusive(float64(len(w.pending))*c.single)
	if w.trial {
		// A piece is given the least that any read can cost, so those prompts join that could possibly gain.
		joined = costs{single: c.single, piece: c.single}.choose(w.streams)
	}
	if len(joined) > 0 && !wasSweeping {
		w.sweepBegan = time.Now()
		w.storeTime = 0
		if next, fills := w.nextToFill(); fills && !w.fillBlocked {
			w.cursor = next
		}
	}
	w.rateBeforeSweep = w.singles.rate
	w.setJoined(joined)
	if !w.trial {
		w.announce(joined, c)
	}
}

func (w *sweeper) updateMeters() {
	if w.metered != w.source {
		w.metered = w.source
		w.singles = singleMeter{}
		w.pieces = pieceMeter{}
		w.setJoined(nil)
	}
	if w.bulkReads > 0 && len(w.inFlight) == 0 {
		w.singles.observe(w.source.file.Stats().Reads) // the probe's reads take the drive's time too
	} else {
		w.singles.interrupt()
	}
	switch {
	case !w.sweeping() && w.bulkReads > 0:
		w.pieces.expire()
	case !w.sweeping() || !w.trial:
		w.pieces.retrials = 0
	}
}

func (w *sweeper) setJoined(joined []*Stream) {
	left := false
	for _, s := range w.streams {
		joins := slices.Contains(joined, s)
		left = left || s.inSweep && !joins
		s.inSweep = joins
	}
	if left {
		w.dispatch()
	}
}

// announce explains a long sweep, once for each prompt.
func (w *sweeper) announce(joined []*Stream, c costs) {
	if !slices.ContainsFunc(joined, func(s *Stream) bool { return !s.announced }) {
		return
	}
	for _, s := range joined {
		s.announced = true
	}
	duration := func(seconds float64) time.Duration { return time.Duration(seconds+0.5) * time.Second }
	if sweep := duration(c.sweepSeconds(joined...)); sweep >= longSweep {
		w.logf(slog.LevelInfo, "reading through the n-gram table for the prompt's rows: about %v at %.0f MB/s, "+
			"where single reads would take %v",
			sweep, storage.MaxRead/c.piece/1e6, duration(c.singleSeconds(joined...)))
	}
}

// extendLookAheads lets the prompts in the sweep wait for all of their rows at once, as far as free RAM allows.
func (w *sweeper) extendLookAheads() {
	isCutShort := func(s *Stream) bool { return s.inSweep && !w.trial && s.later.len() > 0 }
	var unextended int64
	w.locked(func() {
		for _, s := range w.streams {
			if isCutShort(s) && !s.extended {
				unextended++
			}
		}
	})
	var moreRows int64
	if unextended > 0 {
		_, available := w.tuning.memory() // this takes milliseconds, so the mutex is not held
		moreRows = max(available-w.options.Reserve, 0) / lookAheadShare / unextended / int64(w.rowBytes+rowOverhead)
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for _, s := range w.streams {
		if !isCutShort(s) {
			continue
		}
		if !s.extended {
			s.extend(int(moreRows))
		}
		if s.admit(admitBatch) {
			s.wake()
		}
	}
}

func (w *sweeper) startPieces(ctx context.Context) {
	for len(w.inFlight) < sweepDepth {
		index, ok := w.nextPiece()
		if !ok {
			return
		}
		if len(w.inFlight) == 0 {
			w.markMoved()
		}
		first := int64(index) * w.pieceRows
		data := w.takeBuffer()[:int(min(w.pieceRows, w.rows-first))*w.rowBytes]
		p := &piece{index: index, first: first, from: w.source, data: data, done: make(chan error, 1)}
		w.inFlight = append(w.inFlight, p)
		w.cursor = index + 1
		go func() { p.done <- p.from.readRows(ctx, p.data, p.first) }()
	}
}

func (w *sweeper) markMoved() {
	w.movedAt = time.Now()
	w.singlesThen = w.meter.Stats().Reads
}

func (w *sweeper) takeBuffer() []byte {
	last := len(w.buffers) - 1
	if last < 0 {
		return make([]byte, int(min(w.pieceRows, w.rows))*w.rowBytes)
	}
	buffer := w.buffers[last]
	w.buffers = w.buffers[:last]
	return buffer
}

// nextPiece returns the piece to read next, if one should be read now.
func (w *sweeper) nextPiece() (index int, ok bool) {
	toFill, fills := w.nextToFill()
	if !w.sweeping() {
		quiet := len(w.pending) == 0 && time.Since(w.lastReadAt) >= quietPeriod
		return toFill, fills && quiet && time.Since(w.failedAt) >= retryPeriod
	}
	for gap := range len(w.byPiece) {
		index = (w.cursor + gap) % len(w.byPiece)
		needs := func(s *Stream) bool { return s.inSweep && s.perPiece[index] > 0 }
		if !slices.ContainsFunc(w.streams, needs) || w.isInFlight(index) {
			continue
		}
		if fills && toFill == w.cursor && gap <= maxFillGap {
			return toFill, true
		}
		return index, true
	}
	return 0, false
}

// nextToFill returns the first piece, of those not in flight, that the copy lacks or else that RAM does.
func (w *sweeper) nextToFill() (index int, ok bool) {
	have, want := w.resident.rows, w.ram.plan
	if q := w.copying; q != nil {
		have, want = q.next, min(w.rows, q.next+int64(q.room())*w.pieceRows)
	}
	index = w.pieceOf(have)
	for w.isInFlight(index) {
		index++
	}
	return index, have < want && int64(index)*w.pieceRows < want
}

func (w *sweeper) isInFlight(index int) bool {
	return slices.ContainsFunc(w.inFlight, func(p *piece) bool { return p.index == index })
}

// finishPiece hands out the oldest piece in flight, which has arrived or failed.
func (w *sweeper) finishPiece(err error) {
	p := w.inFlight[0]
	w.inFlight = slices.Delete(w.inFlight, 0, 1)
	w.buffers = append(w.buffers, p.data)
	w.noteRefusal(p.from.file)
	// RAM takes its rows first. A row that is asked for meanwhile is then either found in RAM, or picked out below.
	stored := false
	if err == nil {
		stored = w.store(p)
	}

	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.closed {
		return
	}
	defer w.markMoved()
	w.stats.BackgroundReads++
	if err != nil {
		w.failedAt = time.Now()
		w.fillBlocked = true
		w.dropCopy(p.from, err)
		w.setJoined(nil)
		return
	}
	w.measure(p)
	copied := w.copying != nil && w.copying.offer(p.first, p.data)
	if stored || copied {
		w.fillBlocked = false
	}
	w.stats.RowsRead += w.deliverPiece(p.index, func(row int64) []byte {
		return p.data[int(row-p.first)*w.rowBytes:][:w.rowBytes]
	})
}

// store offers a piece to RAM, unless that has been holding up the prompts in the sweep. Some systems, such as virtual
// machines, provide new memory more slowly than a disk reads. RAM is then filled later, when the drive is idle.
func (w *sweeper) store(p *piece) bool {
	var forPrompts bool
	w.locked(func() { forPrompts = w.sweeping() })
	if forPrompts && w.storeTime > max(storeAllowance, time.Since(w.sweepBegan)/2) {
		return false
	}
	began := time.Now()
	stored := w.ram.store(p.first, p.data)
	w.storeTime += time.Since(began)
	return stored
}

// measure times a piece, less the time that the drive gave to single reads meanwhile.
func (w *sweeper) measure(p *piece) {
	if p.from != w.metered {
		return
	}
	seconds := time.Since(w.movedAt).Seconds()
	if w.singles.rate > 0 {
		// A drive that serves both at once loses less time than this, hence the bound.
		const leastShare = 1.0 / 8
		singles := float64(w.meter.Stats().Reads - w.singlesThen)
		seconds = max(seconds-singles/w.singles.rate, seconds*leastShare)
	}
	w.pieces.add(float64(len(p.data))/float64(int(w.pieceRows)*w.rowBytes), seconds)
}
