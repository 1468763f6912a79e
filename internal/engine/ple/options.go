package ple

import (
	"log/slog"

	"strata/internal/contract"
	"strata/internal/files/statedir"
	"strata/internal/files/storage"
	"strata/internal/sys/arena"
	"strata/internal/sys/progress"
)

// Options configure a Table. Any of them may be left out.
type Options struct {
	Mode contract.TableMode
	// CopyDir is a folder on a faster drive, in which a copy of the table is kept.
	CopyDir string
	// RAM is the most bytes of the table that Auto and RAM may hold. If negative, only the free RAM limits them.
	RAM int64
	// Reserve is RAM that is free now but must stay so, because the rest of the engine will grow into it.
	Reserve int64
	// FS reads and writes the copy.
	FS storage.FS
	// Shared gives the memory that holds the table.
	Shared arena.Source
	State  *statedir.Dir
	Board  *progress.Board
	Log    *slog.Logger
}
