package ple

import (
	"log/slog"

	"strata/internal/files/statedir"
	"strata/internal/sys/arena"
	"strata/internal/sys/progress"
)

// Mode says how rows are got. The empty Mode is Auto.
type Mode string

// The modes.
const (
	// Auto chooses from the drive's speed and the free RAM.
	Auto Mode = "auto"
	// Direct reads rows on demand, past the page cache.
	Direct Mode = "direct"
	// Mmap reads rows on demand through the page cache. Like all reads these are system calls, not page faults.
	Mmap Mode = "mmap"
	// RAM holds as much of the table as fits, and reads the rest like Direct.
	RAM Mode = "ram"
)

// Options configure a Table. Any of them may be left out.
type Options struct {
	Mode Mode
	// CopyDir is a folder on a faster drive, in which a copy of the table is kept.
	CopyDir string
	// RAM is the most bytes of the table that Auto and RAM may hold. If negative, only the free RAM limits them.
	RAM int64
	// Reserve is RAM that is free now but must stay so, because the rest of the engine will grow into it.
	Reserve int64
	// Shared gives the memory that holds the table.
	Shared arena.Source
	State  *statedir.Dir
	Board  *progress.Board
	Log    *slog.Logger
}

// Stats is a table at one moment.
type Stats struct {
	// Mode is the mode in use. It is Auto only until the drive has been measured.
	Mode Mode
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
