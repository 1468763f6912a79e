package backend

import (
	"fmt"
	"log/slog"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/device/vulkan"
	"strata/internal/plan"
	"strata/internal/sys/progress"
	"strata/internal/text/units"
)

const (
	// A game that is loading can fill the usual reserve in a few lookIntervals.
	lookInterval = 250 * time.Millisecond
	// An idle GPU is given the next experts for its empty slots every refillInterval, about as often as they arrive.
	refillInterval = 10 * time.Millisecond
	// mostMargin is the usual reserve. A larger one is there for other programs to use up.
	mostMargin = 700 << 20
)

// expertCache is the part of a GPU that a vramWatch resizes.
type expertCache interface {
	CacheSize() vulkan.CacheSize
	ResizeCache(bytes int64) (done bool, err error)
	Refilling() bool
	Finish() error
}

// vramWatch shrinks the expert cache while other programs need its VRAM, and grows it again afterwards.
type vramWatch struct {
	cache    expertCache
	headroom func() (bytes int64, known bool)
	// resized hears of each new size.
	resized func(size vulkan.CacheSize)
	// reserve is the VRAM that the user wants left free, and unplanned what the plan has left besides.
	reserve, unplanned int64
	compute            *progress.Wait
	log                *slog.Logger

	// sizing is made at the first look, since the cache has no size until it is loaded.
	sizing *sizing
	looked time.Time
	// blind is set if the driver doesn't say what is free.
	blind bool
	// wanted is a size that the cache has yet to reach, since a prompt is using it.
	wanted contract.Optional[int64]
	warned bool
	// lending is set while a vision tower is in VRAM.
	lending bool
}

func (o *Loader) newVRAMWatch(b *Backend, loaded *plan.Plan) *vramWatch {
	sizes := Sizes(o.Model)
	return &vramWatch{
		cache: b.gpu, headroom: b.gpu.GPU().Headroom, compute: o.Compute, log: o.Log,
		reserve: o.Settings.VRAMReserve.Value, unplanned: loaded.VRAM - loaded.Total().VRAM,
		resized: func(size vulkan.CacheSize) {
			b.Plan = loaded.Resized(&sizes, size.Slots, size.FullLoan-size.Loan)
			o.Resized(b.Plan)
		},
	}
}

// Tend is called between steps, and after NextTend if the engine is idle. It may replace the Plan.
func (b *Backend) Tend(idle bool) error {
	if b.vram == nil {
		return nil
	}
	return b.vram.tend(idle)
}

// NextTend is how long an idle engine may sleep.
func (b *Backend) NextTend() time.Duration {
	switch w := b.vram; {
	case w != nil && (w.wanted.Set || w.cache.Refilling()):
		return refillInterval
	case w != nil && !w.blind:
		return lookInterval
	}
	return contract.Forever
}

func (w *vramWatch) tend(idle bool) error {
	if !w.blind && time.Since(w.looked) >= lookInterval {
		w.look()
	}
	if w.wanted.Set {
		if err := w.follow(); err != nil {
			return err
		}
	}
	if !idle || !w.cache.Refilling() {
		return nil
	}
	w.compute.Begin(1)
	defer w.compute.End()
	return w.cache.Finish()
}

// measure asks the driver what is free.
func (w *vramWatch) measure() (free int64, size vulkan.CacheSize) {
	free, known := w.headroom()
	w.blind = !known
	size = w.cache.CacheSize()
	if w.sizing == nil {
		w.sizing = new(newSizing(min(w.reserve, mostMargin), size.Full))
	}
	return free, size
}

func (w *vramWatch) look() {
	w.looked = time.Now()
	free, size := w.measure()
	if w.blind {
		return
	}
	if next := w.sizing.next(w.looked, free, size.Bytes); next != size.Bytes {
		w.wanted = contract.Some(next)
	}
	// The system then moves the rest of the model to RAM, and the only other sign is that answers are slow.
	overdrawn := free < 0 && size.Bytes == 0
	if overdrawn && !w.warned {
		w.log.Warn(fmt.Sprintf("other programs have taken %s of the VRAM that the model can't do without, which can "+
			"make both much slower; `strata unload` gives them all of it", units.Memory(-free)))
	}
	w.warned = overdrawn || w.warned && w.sizing.short(free)
}

// follow resizes the cache as is wanted, and says so.
func (w *vramWatch) follow() error {
	before, after, done, err := w.resize(w.wanted.Value)
	w.wanted.Set = !done
	switch {
	case after < before:
		w.log.Warn(fmt.Sprintf("other programs need VRAM, so the expert cache has shrunk from %s to %s; "+
			"answers are slower until there is room again", units.Memory(before), units.Memory(after)))
	case after > before:
		w.log.Info(fmt.Sprintf("VRAM is free again, so the expert cache has grown from %s to %s",
			units.Memory(before), units.Memory(after)))
	}
	return err
}

// resize returns the cache's bytes before and after.
func (w *vramWatch) resize(bytes int64) (before, after int64, done bool, err error) {
	before = w.cache.CacheSize().Bytes
	w.compute.Begin(1)
	done, err = w.cache.ResizeCache(bytes)
	w.compute.End()
	size := w.cache.CacheSize()
	if size.Bytes != before {
		w.resized(size)
	}
	return before, size.Bytes, done, err
}

// makeRoom shrinks the cache at once if so many more bytes would leave VRAM short, and reports whether it has. It
// spares the loan, which the pass that is being prepared may count on.
func (w *vramWatch) makeRoom(bytes int64) bool {
	free, size := w.measure()
	if w.blind || !w.sizing.short(free-bytes) || size.Bytes == size.Loan {
		return false
	}
	w.wanted = contract.Some(max(w.sizing.relieved(free-bytes, size.Bytes), size.Loan))
	return w.follow() == nil
}

// lend makes room for a vision tower, in VRAM that is free or else in the cache's. It spares the loan, since a prompt
// with a picture is a long one.
func (w *vramWatch) lend(bytes int64) (repay func(), err error) {
	free, size := w.measure()
	spare := max(free-w.reserve, 0)
	if w.blind {
		spare = w.unplanned
	}
	if room := spare + size.Bytes - size.Loan; room < bytes {
		return nil, fmt.Errorf("it needs %s of VRAM, and %s can be spared", units.Memory(bytes), units.Memory(room))
	}
	var lent int64
	if bytes > spare {
		before, after, _, err := w.resize(size.Bytes - (bytes - spare))
		if err != nil {
			return nil, err
		}
		lent = before - after
		w.log.Info(fmt.Sprintf("the vision tower has borrowed %s from the expert cache", units.Memory(lent)))
	}
	// Growth that was put off would take the same room, and the driver's figures need time to settle.
	w.wanted.Set = w.wanted.Set && w.wanted.Value < size.Bytes-lent
	w.looked = time.Now()
	w.lending = true
	return func() {
		w.lending = false
		// Beside a shortage, the usual rules decide.
		if free, size := w.measure(); lent > 0 && !w.wanted.Set && (w.blind || !w.sizing.short(free-lent)) {
			w.wanted = contract.Some(size.Bytes + lent)
		}
	}, nil
}
