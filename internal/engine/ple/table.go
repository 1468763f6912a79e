package ple

// A row comes from the row cache, from the part of the table held in RAM, or from the drive, and is the same from each.
// The drive is read in two ways: by single reads (reader.go), or by a sweep of the whole file (sweep.go).
//
// One mutex guards the table, its streams and its tiers. Nothing waits for a drive or the log while holding it, and no
// goroutine of the caller's ever touches a drive. Three goroutines work in the background, so that a drive which hangs
// stops only the one that uses it: the journal's (the state folder), the one that makes the copy and chooses the mode
// (the copy's folder and the state folder), and the sweeper (the table's file).

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"strata/internal/contract"
	"strata/internal/files/gguf"
	"strata/internal/files/storage"
	"strata/internal/sys/arena"
	"strata/internal/sys/hardware"
	"strata/internal/sys/progress"
)

const (
	// LookAhead is how many rows of a stream can always be ready at once. At 16 rows a token, that is two prefill
	// chunks of 16,384 tokens, so that one is read while the other is computed.
	LookAhead = 2 * 16384 * 16

	// openWait is how long Open waits for the row cache and the copy, and closeWait how long Close waits for the last
	// writes. Their drives may be hung.
	openWait, closeWait = 5 * time.Second, 5 * time.Second
)

var modes = []contract.TableMode{contract.TableAuto, contract.TableDirect, contract.TableMmap, contract.TableRAM}

// tuning holds the sizes that tests shrink, and the machine that they pretend.
type tuning struct {
	// cacheBytes is the row cache's size: at 90 bytes a row, the rows of about 76,000 fresh tokens.
	cacheBytes int
	lookAhead  int
	// slabBytes is the size of each arena. Windows commits a whole arena at once, so one for the table is too coarse.
	slabBytes int
	// A table of up to tinyBytes is held in RAM without a probe, since reading it costs less than the probe would.
	tinyBytes int64
	// A table of up to smallBytes is held even on a fast drive, which spares each decode step a wait for reads.
	smallBytes int64
	memory     func() (total, available int64)
	drives     func() hardware.Drives
}

var defaultTuning = tuning{
	cacheBytes: 128 << 20, lookAhead: LookAhead, slabBytes: 512 << 20, tinyBytes: 8 << 20, smallBytes: 256 << 20,
	memory: hardware.Memory, drives: hardware.ListDrives,
}

// Table gives the rows of an n-gram table, which may be too large for RAM and lie on any drive.
// It is safe for concurrent use.
type Table struct {
	options  Options
	tuning   tuning
	tensor   *gguf.Tensor
	identity [32]byte
	rows     int64
	rowBytes int
	// The table is divided into pieces of pieceRows, each of which a sweep brings with one read.
	pieceRows int64
	original  *source

	stop        context.CancelFunc
	background  sync.WaitGroup
	wakeSweeper chan struct{}
	refused     sync.Once

	mutex    sync.Mutex
	closed   bool
	stats    contract.TableStats
	source   *source
	cache    *rowCache
	journal  *journal
	resident resident
	streams  []*Stream
	// copying is set while the copy is being written.
	copying *copyQueue
	// probing is set while the drive is probed. A probe and a sweep exclude each other, or both would measure wrongly.
	probing bool
	// rateBeforeSweep is the single reads a second that the drive gave before the present sweep took it over.
	rateBeforeSweep float64
	reader
}

// Open prepares to read a tensor of rows. It gives the row cache and the copy a few seconds to open, and leaves all
// else to the background. The tensor's file must stay open until Close.
func Open(tensor *gguf.Tensor, options Options) (*Table, error) {
	return open(tensor, options, defaultTuning)
}

func open(tensor *gguf.Tensor, o Options, tuning tuning) (*Table, error) {
	t, err := newTable(tensor, o, tuning)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	t.stop = stop
	patience, cancel := context.WithTimeout(ctx, openWait)
	defer cancel()

	cacheLoaded, copyOpened := make(chan struct{}), make(chan struct{})
	t.background.Go(func() {
		if t.journal == nil {
			close(cacheLoaded)
			return
		}
		t.journal.load()
		close(cacheLoaded)
		t.journal.run(ctx)
	})
	t.background.Go(func() {
		var noCopy error
		if o.CopyDir != "" {
			noCopy = t.useExistingCopy()
		}
		close(copyOpened)
		if noCopy != nil {
			t.makeCopy(ctx)
		}
		if t.options.Mode == contract.TableAuto {
			(&modeChooser{Table: t}).run(ctx)
		}
	})
	for _, done := range []chan struct{}{cacheLoaded, copyOpened} {
		select {
		case <-done:
		case <-patience.Done():
		}
	}
	t.background.Go(func() { newSweeper(t).run(ctx) })
	return t, nil
}

func newTable(tensor *gguf.Tensor, o Options, tuning tuning) (*Table, error) {
	o.Mode = cmp.Or(o.Mode, contract.TableAuto)
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	if o.Shared == nil {
		o.Shared = arena.Fresh
	}
	rows, rowBytes := int64(tensor.Rows()), tensor.Type.RowBytes(tensor.Shape[0])
	switch {
	case !slices.Contains(modes, o.Mode):
		return nil, fmt.Errorf("the n-gram table can't be read as %q, only as auto, direct, mmap or ram", o.Mode)
	case rows == 0 || rowBytes == 0 || rowBytes > mergedBytes:
		return nil, fmt.Errorf("%s: the n-gram table has the unusable shape %v", tensor.File.Name(), tensor.Shape)
	}
	cache, err := newRowCache(rows, rowBytes, tuning.cacheBytes)
	if err != nil {
		return nil, fmt.Errorf("the n-gram table's row cache: %w", err)
	}
	original := &source{file: tensor.File, offset: tensor.Offset, rowBytes: rowBytes, stride: rowBytes}
	t := &Table{
		options: o, tuning: tuning, tensor: tensor, identity: tensor.Identity(),
		rows: rows, rowBytes: rowBytes, pieceRows: int64(storage.MaxRead / (rowBytes + sumBytes)),
		original: original, source: original, cache: cache, wakeSweeper: make(chan struct{}, 1),
		stats:    contract.TableStats{Mode: o.Mode, Size: tensor.Size()},
		resident: resident{rowBytes: rowBytes, slabRows: int64(max(tuning.slabBytes/rowBytes, 1))},
	}
	t.reader = reader{
		pending: map[int64]*fetch{},
		byPiece: make([]*fetch, t.pieceOf(rows-1)+1),
		wait:    o.Board.Add(progress.Drive, "reading the n-gram table", "rows"),
	}
	if o.State != nil {
		t.journal = newJournal(t)
	}
	return t, nil
}

// Close ends the table's work and saves the last rows read. Its streams must be closed first.
func (t *Table) Close() {
	t.locked(func() {
		t.closed = true
		t.wait.End()
	})
	t.stop()
	freed := make(chan struct{})
	go func() {
		defer close(freed)
		t.background.Wait()
		t.locked(func() {
			t.cache.free()
			t.resident.close()
		})
		if last := t.currentSource(); last != t.original {
			_ = last.file.Close()
		}
	}()
	select {
	case <-freed:
	case <-time.After(closeWait):
	}
}

// Stats returns the figures as they are now.
func (t *Table) Stats() contract.TableStats {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	s, drive := t.stats, t.meter.Stats()
	s.File = t.source.file.Name()
	s.CachedRows = t.cache.used
	s.BytesInRAM = t.resident.rows * int64(t.rowBytes)
	s.Reads, s.BytesRead = drive.Reads, drive.Bytes
	s.InFlight, s.PeakInFlight = drive.InFlight, drive.PeakInFlight
	s.ReadsPerSecond = drive.ReadsPerSecond
	if t.sweeping() {
		s.ReadsPerSecond = t.rateBeforeSweep
	}
	if t.source != t.original {
		s.BytesCopied = s.Size
	}
	return s
}

// locked runs change with the mutex held.
func (t *Table) locked(change func()) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	change()
}

// currentSource is the file that rows come from now. The mutex must not be held.
func (t *Table) currentSource() *source {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return t.source
}

func (t *Table) pieceOf(row int64) int { return int(row / t.pieceRows) }

// remember keeps a row that has been needed, in this process and for the next. That includes rows from RAM, which
// takes minutes to fill again after the server is restarted.
func (t *Table) remember(row int64, data []byte) {
	if t.cache.put(row, data) && t.journal != nil {
		t.journal.add(row, data)
	}
}

// access says how single reads are made.
func (t *Table) access() storage.Access {
	if t.stats.Mode == contract.TableMmap {
		return storage.Random
	}
	return storage.Uncached
}

// logf logs without waiting for the log. It is for rare events only.
func (t *Table) logf(level slog.Level, format string, args ...any) {
	go t.options.Log.Log(context.Background(), level, fmt.Sprintf(format, args...))
}

// noteRefusal logs, once, that a file can't be read past the page cache.
func (t *Table) noteRefusal(file *storage.File) {
	if err := file.Refusal(); err != nil {
		t.refused.Do(func() {
			t.logf(slog.LevelWarn, "%s: its file system refuses uncached reads (%v); reading through the page cache",
				file.Name(), err)
		})
	}
}

// notify signals on a channel with room for one signal, and never blocks.
func notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// sleep reports whether the whole time passed before the context ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
