package ple

// A row comes from the row cache, or from the part of the table held in RAM, or from the drive, and is the same from each.
// One mutex guards the table, its streams and its tiers. Nothing waits for a drive or the log while holding it, and
// no goroutine of the caller's ever touches a drive after Open.

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"strata/internal/contract"
	"strata/internal/files/gguf"
	"strata/internal/files/storage"
	"strata/internal/sys/arena"
	"strata/internal/sys/hardware"
	"strata/internal/sys/progress"
)

// closeWait is how long Close waits for the last writes, which may be to a hung drive.
const closeWait = 5 * time.Second

// tuning holds the sizes that tests shrink, and the machine that they pretend.
type tuning struct {
	// cacheBytes is the row cache's size: at 90 bytes a row, the rows of about 76,000 fresh tokens.
	cacheBytes int
	// lookAheadBytes bounds what a stream holds: the rows of about 23,000 tokens, several chunks of a prompt.
	lookAheadBytes int
	// slabBytes is the size of each arena. Windows commits a whole arena at once, so one for the table is too coarse.
	slabBytes int
	// A table of up to smallBytes is held in RAM unmeasured, since reading it costs less than the probe.
	smallBytes int64
	// A table of up to handyBytes is held even on a fast drive, which spares each step a wait for other threads' reads.
	handyBytes int64
	memory     func() (total, available int64)
}

var defaultTuning = tuning{128 << 20, 32 << 20, 512 << 20, 8 << 20, 256 << 20, hardware.Memory}

// Table gives the rows of an n-gram table, which may be too large for RAM and lie on any drive.
// It is safe for concurrent use.
type Table struct {
	options  Options
	tuning   tuning
	tensor   *gguf.Tensor
	identity [32]byte
	rows     int64
	rowBytes int
	original *source

	stop       context.CancelFunc
	background sync.WaitGroup
	refused    sync.Once

	mutex    sync.Mutex
	closed   bool
	stats    contract.TableStats
	source   *source
	cache    *rowCache
	journal  *journal
	resident resident
	streams  []*Stream
	reader
}

// Open prepares to read a tensor of rows. It loads the row cache, and leaves all else to the background.
// The tensor's file must stay open until Close.
func Open(tensor *gguf.Tensor, options Options) (*Table, error) {
	return open(tensor, options, defaultTuning)
}

func open(tensor *gguf.Tensor, o Options, tuning tuning) (*Table, error) {
	o.Mode, o.Log = cmp.Or(o.Mode, contract.TableAuto), cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	if o.Shared == nil {
		o.Shared = arena.Fresh
	}
	rows, rowBytes := int64(tensor.Rows()), tensor.Type.RowBytes(tensor.Shape[0])
	switch {
	case o.Mode != contract.TableAuto && o.Mode != contract.TableDirect && o.Mode != contract.TableMmap && o.Mode != contract.TableRAM:
		return nil, fmt.Errorf("the n-gram table can't be read as %q, only as auto, direct, mmap or ram", o.Mode)
	case rows == 0 || rowBytes == 0 || rowBytes > mergedBytes:
		return nil, fmt.Errorf("%s: the n-gram table has the unusable shape %v", tensor.File.Name(), tensor.Shape)
	}
	cache, err := newRowCache(rows, rowBytes, tuning.cacheBytes)
	if err != nil {
		return nil, fmt.Errorf("the n-gram table's row cache: %w", err)
	}
	t := &Table{options: o, tuning: tuning, tensor: tensor, identity: tensor.Identity(), rows: rows, rowBytes: rowBytes, cache: cache}
	t.original = &source{file: tensor.File, offset: tensor.Offset, rowBytes: rowBytes, stride: rowBytes}
	t.source, t.stats = t.original, contract.TableStats{Mode: o.Mode, Size: tensor.Size()}
	t.resident = resident{rowBytes: rowBytes, slabRows: int64(max(tuning.slabBytes/rowBytes, 1))}
	t.pending, t.wait = map[int64]*fetch{}, o.Board.Add(progress.Drive, "reading the n-gram table", "rows")
	if o.CopyDir != "" {
		t.source = cmp.Or(t.openCopy(), t.original)
	}
	ctx, stop := context.WithCancel(context.Background())
	t.stop = stop
	if o.State != nil {
		t.journal = openJournal(t)
		t.background.Go(func() { t.journal.run(ctx) })
	}
	t.background.Go(func() { t.tend(ctx) })
	return t, nil
}

// Close ends the table's work and saves the last rows read. Its streams must be closed first.
func (t *Table) Close() {
	t.mutex.Lock()
	t.closed = true
	t.wait.End()
	t.mutex.Unlock()
	t.stop()
	freed := make(chan struct{})
	go func() {
		defer close(freed)
		t.background.Wait()
		t.mutex.Lock()
		t.cache.free()
		t.resident.close()
		last := t.source
		t.mutex.Unlock()
		if last != t.original {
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
	s.File, s.CachedRows, s.BytesInRAM = t.source.file.Name(), t.cache.used, t.resident.rows*int64(t.rowBytes)
	s.Reads, s.BytesRead, s.ReadsPerSecond = drive.Reads, drive.Bytes, drive.ReadsPerSecond
	s.InFlight, s.PeakInFlight = drive.InFlight, drive.PeakInFlight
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

// remember keeps a row that has been needed, in this process and for the next. That includes rows from RAM: after a
// restart it takes minutes to fill again.
func (t *Table) remember(row int64, data []byte) {
	if t.cache.put(row, data) && t.journal != nil {
		t.journal.add(row, data)
	}
}

// access says how rows are read on demand.
func (t *Table) access() storage.Access {
	if t.stats.Mode == contract.TableMmap {
		return storage.Random
	}
	return storage.Uncached
}

// say logs without waiting for the log. It is for rare events only.
func (t *Table) say(level slog.Level, format string, args ...any) {
	go t.options.Log.Log(context.Background(), level, fmt.Sprintf(format, args...))
}

// noteRefusal says once that a file can't be read past the page cache.
func (t *Table) noteRefusal(file *storage.File) {
	if err := file.Refusal(); err != nil {
		t.refused.Do(func() {
			t.say(slog.LevelWarn, "%s: its file system refuses uncached reads (%v); reading through the page cache", file.Name(), err)
		})
	}
}
