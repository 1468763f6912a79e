package engine

import (
	"cmp"
	"log/slog"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu"
	"strata/internal/engine/draft"
	"strata/internal/engine/ple"
	"strata/internal/files/gguf"
	"strata/internal/files/quant"
	"strata/internal/files/statedir"
	"strata/internal/sys/arena"
	"strata/internal/sys/progress"
)

const (
	// defaultParallel covers an agent's main conversation, its title request and a couple of subagents.
	defaultParallel = 4
	// defaultQueue is more than any one user's agents send, and little enough to be served within minutes.
	defaultQueue = 64
	// defaultCacheDisk holds a few dozen conversations with the model that this is made for.
	defaultCacheDisk = 16 << 30
	// MaxWindow is the most rows that a step can verify for one answer: its last token, and the guesses after it.
	MaxWindow = 1 + device.MaxTentative
)

// Options configure an engine. A zero value stands for the default.
type Options struct {
	Threads    int
	MaxContext int  // tokens a sequence; the default is what the model was trained for
	Parallel   int  // requests at once
	Queue      int  // requests that may wait
	Chunk      int  // prompt tokens a step
	Int8Cache  bool // keys and values as int8 rather than float16
	Device     DeviceOptions

	// Window is the most rows that a step verifies for one answer, up to MaxWindow. With 1, nothing is drafted.
	Window int
	// DraftMinP ends a window at the first guess to which the draft layer gives a lower probability.
	DraftMinP float32
	// Draft has the draft layer. By default the model's own is used, if it has one.
	Draft *gguf.Model

	// Table is a file with the n-gram table, to use in place of the model's own.
	Table        *gguf.Model
	TableMode    ple.Mode
	TableCopyDir string

	// CacheRAM bounds the bytes of running sequences and saved prefixes together, though a lone request may exceed it.
	CacheRAM int64
	// CacheDisk bounds the bytes of saved prefixes in the state folder. If negative, none are stored.
	CacheDisk int64

	State  *statedir.Dir
	Shared arena.Source // gives the memory that should outlive this engine
	Board  *progress.Board
	Log    *slog.Logger

	// For benchmarks and tests: to choose the guesses, and to watch or break the device.
	NewDrafter func(*draft.Costs) Drafter
	WrapDevice func(device.Device) device.Device
}

func (o *Options) fillDefaults() {
	o.Threads = cmp.Or(o.Threads, cpu.DefaultThreads())
	o.Parallel = cmp.Or(o.Parallel, defaultParallel)
	o.Queue = cmp.Or(o.Queue, defaultQueue)
	o.Window = min(cmp.Or(o.Window, MaxWindow), MaxWindow)
	o.CacheDisk = max(cmp.Or(o.CacheDisk, defaultCacheDisk), 0)
	o.Board = cmp.Or(o.Board, new(progress.Board))
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	if o.NewDrafter == nil {
		o.NewDrafter = func(costs *draft.Costs) Drafter { return draft.New(costs) }
	}
	if o.WrapDevice == nil {
		o.WrapDevice = func(d device.Device) device.Device { return d }
	}
	if o.Shared == nil {
		o.Shared = arena.Fresh
	}
}

// CacheType is the format of keys and values.
func (o *Options) CacheType() quant.Type {
	if o.Int8Cache {
		return quant.Q8_0
	}
	return quant.F16
}
