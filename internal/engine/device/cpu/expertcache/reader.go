package expertcache

import (
	"slices"
	"sync"
	"sync/atomic"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/files/storage"
	"strata/internal/sys/mailbox"
	"strata/internal/sys/progress"
)

const (
	// mostReads at once fill an SSD's queue. Reads that nobody waits for yet take at most mostReadsAhead of them, and
	// start only while no other is in flight.
	mostReads, mostReadsAhead = 24, 8
	// pieceBytes at a time keep a drive streaming, and are still in the processor's cache when they are packed.
	pieceBytes = 1 << 20
	// The same matrix of neighbouring experts is adjacent in the file, so runExperts are read a matrix at a time.
	runExperts = 32
)

// fetch is an expert on its way from the file.
type fetch struct {
	layer  *layer
	expert int
	// room is where it goes: a place, or else one of the buffers. It is nil while the fetch waits for memory.
	room    []byte
	place   int
	buffers *buffers
	started bool

	// wanted is set while the caller waits for it.
	wanted atomic.Bool
	unread atomic.Int32 // pieces
	err    atomic.Pointer[error]
	// Readers hold writing for reading while they write to room, so that room is free once cancel returns.
	writing   sync.RWMutex
	cancelled bool
}

func (f *fetch) done() bool { return f.started && (f.unread.Load() == 0 || f.err.Load() != nil) }

func (f *fetch) failure() error {
	if err := f.err.Load(); err != nil {
		return *err
	}
	return nil
}

// cancel never waits for the drive.
func (f *fetch) cancel() {
	f.writing.Lock()
	defer f.writing.Unlock()
	f.cancelled = true
}

// unlessCancelled reports whether it has called do.
func (f *fetch) unlessCancelled(do func()) bool {
	f.writing.RLock()
	defer f.writing.RUnlock()
	if !f.cancelled {
		do()
	}
	return !f.cancelled
}

// piece is one read: some rows of one of an expert's matrices.
type piece struct {
	*fetch
	weight      *device.Weight
	first, rows int
}

// reader reads and packs pieces on goroutines of its own.
type reader struct {
	variant kernel.Variant
	access  storage.Access
	drive   *progress.Wait
	// arrived is notified when a fetch has ended.
	arrived mailbox.Signal
	experts atomic.Int64

	mutex sync.Mutex
	// Urgent pieces are those of wanted experts.
	urgent, ahead                 []piece
	urgentInFlight, aheadInFlight int
	idle                          []kernel.Set
}

func newReader(variant kernel.Variant, drive *progress.Wait) *reader {
	return &reader{variant: variant, drive: drive, arrived: mailbox.NewSignal()}
}

func (r *reader) close() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.urgent, r.ahead = nil, nil
}

// start queues the reads of fetches that have memory.
func (r *reader) start(fetches []*fetch) {
	if len(fetches) == 0 {
		return
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	// A few experts are scattered anyway, and read one after another the first can be computed sooner.
	length := runExperts
	if len(fetches) < runExperts/2 {
		length = 1
	}
	for run := range slices.Chunk(fetches, length) {
		for matrix := range 3 {
			for _, f := range run {
				r.queue(f, f.layer.op.Experts.Matrices()[matrix])
			}
		}
	}
	r.dispatch()
}

func (r *reader) queue(f *fetch, w *device.Weight) {
	queue := &r.ahead
	if f.wanted.Load() {
		queue = &r.urgent
	}
	step := max(1, pieceBytes/w.Type.RowBytes(w.Cols)/kernel.StripRows) * kernel.StripRows
	for first := 0; first < w.Rows; first += step {
		*queue = append(*queue, piece{f, w, first, min(step, w.Rows-first)})
		f.unread.Add(1)
	}
	f.started = true
}

// promote makes urgent the queued pieces that have come to be wanted. They are older than the other urgent ones.
func (r *reader) promote() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	var promoted []piece
	left := r.ahead[:0]
	for _, p := range r.ahead {
		if p.wanted.Load() {
			promoted = append(promoted, p)
		} else {
			left = append(left, p)
		}
	}
	r.ahead = left
	r.urgent = slices.Insert(r.urgent, 0, promoted...)
	r.dispatch()
}

// dispatch starts as many reads as may be in flight. The mutex is held.
func (r *reader) dispatch() {
	for len(r.urgent) > 0 && r.urgentInFlight < mostReads {
		r.launch(r.urgent[0], &r.urgentInFlight)
		r.urgent = r.urgent[1:]
	}
	for len(r.ahead) > 0 && r.urgentInFlight == 0 && r.aheadInFlight < mostReadsAhead {
		r.launch(r.ahead[0], &r.aheadInFlight)
		r.ahead = r.ahead[1:]
	}
}

func (r *reader) launch(p piece, inFlight *int) {
	if !p.unlessCancelled(func() {}) {
		return
	}
	if len(r.idle) == 0 {
		r.idle = append(r.idle, r.variant.New())
	}
	kernels := r.idle[len(r.idle)-1]
	r.idle = r.idle[:len(r.idle)-1]
	*inFlight++
	go func() {
		r.read(p, kernels)
		r.mutex.Lock()
		defer r.mutex.Unlock()
		*inFlight--
		r.idle = append(r.idle, kernels)
		r.dispatch()
	}()
}

func (r *reader) read(p piece, kernels kernel.Set) {
	err := p.weight.VisitRows(p.expert, p.first, p.rows, r.access, func(stored []byte) {
		p.unlessCancelled(func() {
			kernels.Pack(Matrix(p.layer.op, p.weight, p.room).Strip(p.first, p.rows), stored)
		})
	})
	if err != nil {
		p.err.CompareAndSwap(nil, &err)
		r.arrived.Notify()
	} else if p.unread.Add(-1) == 0 {
		r.experts.Add(1)
		r.drive.Advance(1)
		r.arrived.Notify()
	}
}
