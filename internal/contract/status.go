package contract

import (
	"time"

	"strata/internal/sys/progress"
)

// Status is a snapshot of the engine, as plain data.
type Status struct {
	Device  string // begins with the back end's name
	Context int    // as the Engine has it
	Ready   bool   // the weights are loaded
	// Identity changes whenever the model's files may have.
	Identity [32]byte
	// PID is the engine's process, and Restarts counts those before it. A supervisor fills them in.
	PID, Restarts int
	Plan          []PlanItem

	// LoadedBytes grows to WeightBytes, which leaves out the experts that stay on the drive.
	LoadedBytes, WeightBytes    int64
	Running, Queued, QueueLimit int // requests
	Requests                    []Progress
	Waits                       []progress.State

	// Totals since the start.
	PromptTokens, CachedTokens, GeneratedTokens int64
	Drafted, Accepted                           int64
	ExpertLookups, ExpertHits                   int64 // a hit is an expert found in VRAM
	Parked                                      int64 // times that a request gave up its memory for a while
	PicturesEncoded                             int64 // times that the vision tower has read one

	Table TableStats // zero for a model without one
	Cache CacheStats
	Tower TowerStats // zero for a model without one
}

// Placed reports whether the engine has decided what it keeps in RAM. The n-gram table decides last, since it first
// measures its drive.
func (s *Status) Placed() bool { return s.Ready && s.Table.Mode != TableAuto }

// Stage is what a request is at.
type Stage string

// The stages of a request.
const (
	Queued  Stage = "queued"
	Encode  Stage = "reading a picture"
	Prefill Stage = "reading the prompt"
	Decode  Stage = "answering"
)

// Progress is how far a request has got.
type Progress struct {
	ID    uint64
	Stage Stage
	// Done of the prompt's Tokens are cached or computed, and Generated ones have followed.
	Done, Tokens, Generated int
	// Cached is Result.CachedTokens, once the request has begun.
	Cached int
	// RowsDone of the n-gram table's Rows that it has asked for have arrived.
	RowsDone, Rows int64
	// At the stage Encode it waits for the Picture, counted from 1, of its Pictures. PictureDone goes from 0 to 1.
	Picture, Pictures int
	PictureDone       float64
	// Left is an estimate for the rest of the prompt, or 0.
	Left time.Duration
}

// PlanItem is one part of a running model, and the bytes that it may take in each tier. Disk is what is read from the
// model's files while it runs.
type PlanItem struct {
	Name            string
	VRAM, RAM, Disk int64
}

// TowerStats is the vision tower at one moment.
type TowerStats struct {
	// VRAM and RAM are what it has while it is Loaded: as planned, and then as at its latest load.
	VRAM, RAM int64
	Loaded    bool
	// Unusable is set if the engine runs without the tower that was found for the model.
	Unusable bool
}

// TableStats is the n-gram table at one moment.
type TableStats struct {
	// Mode is the mode in use. It is TableAuto only until the drive has been measured.
	Mode TableMode
	// File is where rows are being read from.
	File string
	// Each row that was asked for was in RAM, or in the row cache, or on its way for another, or had to be read.
	RowsAsked, RowsFromRAM, RowsFromCache, RowsRead int64
	// Reads and BytesRead count reads of rows. Those of the probe and the passes over the whole table are apart.
	Reads, BytesRead, BackgroundReads int64
	// ReadsPerSecond is the drive's recent rate, while it had rows to read.
	ReadsPerSecond         float64
	InFlight, PeakInFlight int
	// Size is the table's. BytesInRAM grows towards BytesPlanned, and BytesCopied towards Size.
	Size, BytesInRAM, BytesPlanned, BytesCopied int64
	// CachedRows is how many rows the row cache holds.
	CachedRows int
}

// CacheStats is the prefix cache at one moment.
type CacheStats struct {
	Saves int
	// RAM includes running sequences.
	RAM, RAMLimit   int64
	Disk, DiskLimit int64
}
