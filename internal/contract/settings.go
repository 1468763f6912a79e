package contract

import (
	"cmp"
	"math"
	"time"

	"strata/internal/files/storage"
)

const (
	// The plan and the devices must agree on these.

	// PagePositions is the number of positions in a page of the KV cache.
	PagePositions = 256
	// MaxWindow is the most rows that a step can verify for one answer: its last token, and the draft after it.
	MaxWindow = 8
	// SliceRows at a time keep the CPU's temporaries small, and still spread a matrix's unpacking over many tokens.
	SliceRows = 512
	// SpareExperts is how many experts can be on their way from the drive without a place in RAM.
	SpareExperts = 32
	// Forever is a time limit that never passes.
	Forever = time.Duration(math.MaxInt64)
)

const (
	// defaultParallel covers an agent's main conversation, its title request and a couple of subagents.
	defaultParallel = 4
	// defaultQueue is more than any one user's agents send, and little enough to be served within minutes.
	defaultQueue = 64
	// defaultPictureTokens keeps a screenshot's text legible. The tower's attention grows with its square.
	defaultPictureTokens = 1024
	// defaultCacheDisk holds a few dozen conversations with the model that this is made for.
	defaultCacheDisk = 16 << 30
	// defaultVRAMReserve is left to the desktop and the driver.
	defaultVRAMReserve = 700 << 20
)

// DeviceKind names a back end. Without a GPU that can run the model, each of them means the CPU.
type DeviceKind string

// The kinds of devices.
const (
	// DeviceAuto takes a GPU, but not one that is software.
	DeviceAuto   DeviceKind = "auto"
	DeviceCPU    DeviceKind = "cpu"
	DeviceVulkan DeviceKind = "vulkan"
)

// GPUFeatures says which of a driver's optional features may be used.
type GPUFeatures string

// The levels, from the most features to the fewest.
const (
	GPUAll GPUFeatures = "all"
	// GPUNoMatrices does without cooperative matrices.
	GPUNoMatrices GPUFeatures = "no-matrices"
	// GPUBasic uses only what every driver must have, with one queue and the driver's own subgroup size.
	GPUBasic GPUFeatures = "basic"
)

// TableMode says how the rows of the n-gram table are read.
type TableMode string

// The modes.
const (
	// TableAuto chooses from the drive's speed and the free RAM.
	TableAuto TableMode = "auto"
	// TableDirect reads rows on demand, past the page cache.
	TableDirect TableMode = "direct"
	// TableMmap reads rows on demand through the page cache. Like all reads these are system calls, not page faults.
	TableMmap TableMode = "mmap"
	// TableRAM holds as much of the table as fits, and reads the rest like TableDirect.
	TableRAM TableMode = "ram"
)

// Optional is a setting for which zero is a value like any other. It is no pointer, since gob drops a pointer to zero.
type Optional[T any] struct {
	Value T
	Set   bool
}

// Some returns an Optional that is set.
func Some[T any](value T) Optional[T] { return Optional[T]{value, true} }

// Or returns the value if it is set, and otherwise the fallback.
func (o Optional[T]) Or(fallback T) T {
	if o.Set {
		return o.Value
	}
	return fallback
}

// Settings are the user's choices about a model. The command line fills them in once, and they reach the plan and the
// engine as they are. A zero value stands for the default. Sizes are in bytes.
type Settings struct {
	// Model is a GGUF file, or any of its shards.
	Model string
	// Draft is a GGUF file with the draft layer. By default the model's own is used, if it has one.
	Draft string
	// Table is a GGUF file with the n-gram table, to use in place of the model's own.
	Table string
	// Tower is a GGUF file with the vision tower, which may be Model itself. If empty, the model reads no pictures.
	Tower string
	// TowerFound is set if the user did not name that file. A fault in it then does not stop the model from starting.
	TowerFound bool
	// StateDir is the state folder. If empty, nothing is stored.
	StateDir string
	// DriverStateDir is a state folder for the verdicts on GPU drivers alone, if there is no StateDir.
	DriverStateDir string
	// ReadLimit is how long one read of a model file may take.
	ReadLimit time.Duration

	Device DeviceKind
	// GPU is a place in the driver's list. By default the largest discrete card comes first.
	GPU         Optional[int]
	GPUFeatures GPUFeatures
	Threads     int

	MaxContext int  // tokens a sequence
	Parallel   int  // requests at once
	Queue      int  // requests that may wait
	Chunk      int  // prompt tokens a prefill pass
	Int8KV     bool // keys and values as int8 rather than float16
	// PictureTokens is the most tokens that one picture becomes.
	PictureTokens int

	// Window is the most rows that a step verifies for one answer, up to MaxWindow. With 1, nothing is drafted.
	Window int
	// DraftMinP ends a draft at the first token to which the draft layer gives a lower probability.
	DraftMinP float32

	// RAM is how much to plan for, whatever is free.
	RAM int64
	// VRAMReserve is the VRAM to leave free.
	VRAMReserve Optional[int64]
	// ExpertCache is the VRAM for experts, counted in experts of the largest size.
	ExpertCache Optional[int]
	// ExpertProfile is a file in upstream Strata's format, which ranks the experts to start with.
	ExpertProfile string
	// KVResident is the positions whose keys and values are in VRAM, with the rest in RAM. With 0, all are in VRAM.
	KVResident Optional[int]
	// CacheRAM bounds running sequences and saved prefixes together, though a lone request may exceed it.
	CacheRAM int64
	// CacheDisk bounds the saved prefixes in the state folder.
	CacheDisk Optional[int64]

	TableMode TableMode
	// TableCopyDir is a folder on a faster drive, in which a copy of the n-gram table is kept.
	TableCopyDir string
}

// WithDefaults fills in the defaults that depend on neither the machine nor the model.
func (s Settings) WithDefaults() Settings {
	s.Device = cmp.Or(s.Device, DeviceAuto)
	s.Parallel = cmp.Or(s.Parallel, defaultParallel)
	s.Queue = cmp.Or(s.Queue, defaultQueue)
	s.PictureTokens = cmp.Or(s.PictureTokens, defaultPictureTokens)
	s.Window = min(cmp.Or(s.Window, MaxWindow), MaxWindow)
	s.VRAMReserve = Some(s.VRAMReserve.Or(defaultVRAMReserve))
	s.CacheDisk = Some(s.CacheDisk.Or(defaultCacheDisk))
	s.TableMode = cmp.Or(s.TableMode, TableAuto)
	return s
}

// FS is the file system with the limit on one read.
func (s Settings) FS() storage.FS { return storage.FS{Limit: s.ReadLimit} }

// TableMayTakeRAM reports whether the n-gram table would be held in RAM if its drive proved slow.
func (s Settings) TableMayTakeRAM() bool {
	return s.TableMode != TableDirect && s.TableMode != TableMmap
}
