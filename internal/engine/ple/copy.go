package ple

// The copy is a statedir header, padded to a sector, and then each row followed by its checksum. Every read verifies
// that, so a copy that is damaged at any time gives way to the original and never gives a wrong row. It is written
// under another name, which a later run goes on with, and renamed once it is whole.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"

	"strata/internal/files/gguf"
	"strata/internal/files/statedir"
	"strata/internal/files/storage"
	"strata/internal/sys/hardware"
	"strata/internal/sys/progress"
	"strata/internal/text/units"
)

const (
	copyHeaderBytes = storage.Sector
	// The copy is synced after each syncPieces. That keeps gigabytes from piling up in the page cache, and a power cut
	// from spoiling more than those pieces.
	syncPieces = 4
	// queuedPieces may wait to be written. If the copy's drive falls further behind, a sweep for prompts goes on
	// without it, and the copy catches up later.
	queuedPieces = 32
)

var (
	copyKind = statedir.Kind{Name: "table copy", Version: 1}
	// errCopyLocked means that another server is making the copy.
	errCopyLocked = errors.New("the copy is locked")
)

// CopyBytes is the size of a table's copy.
func CopyBytes(table *gguf.Tensor) int64 {
	return copyHeaderBytes + table.Size() + int64(table.Rows())*sumBytes
}

// copyQueue takes rows from the sweeper to the goroutine that writes the copy. The table's mutex guards next.
type copyQueue struct {
	rowBytes int
	// next is the first row that has not been queued.
	next   int64
	pieces chan []byte
}

func (q *copyQueue) room() int { return cap(q.pieces) - len(q.pieces) }

// offer is given the rows from first on. It queues those that continue the copy, and reports whether any did.
func (q *copyQueue) offer(first int64, data []byte) bool {
	end := first + int64(len(data)/q.rowBytes)
	if q.next < first || q.next >= end || q.room() == 0 {
		return false
	}
	q.pieces <- slices.Clone(data[int(q.next-first)*q.rowBytes:])
	q.next = end
	return true
}

// copyPath depends on the original's path and not on its version, so that a new copy replaces a stale one.
func (t *Table) copyPath() string {
	name := t.tensor.File.Name()
	return filepath.Join(t.options.CopyDir, filepath.Base(name)+"-"+pathKey(name)+".table")
}

func (t *Table) copyLayout() *source {
	return &source{
		offset: copyHeaderBytes, rowBytes: t.rowBytes, stride: t.rowBytes + sumBytes, checksum: checksumOf(t.identity),
	}
}

// useExistingCopy reads rows from the copy from now on, unless there is no whole one of this table.
func (t *Table) useExistingCopy() error {
	file, err := t.options.FS.Open(t.copyPath())
	if err != nil {
		return err
	}
	err = statedir.CheckHeader(io.NewSectionReader(file, 0, copyHeaderBytes), statedir.Header(copyKind, t.identity))
	if err == nil && file.Size() != CopyBytes(t.tensor) {
		err = storage.ErrCutOff
	}
	if err != nil {
		_ = file.Close()
		return err
	}
	copied := t.copyLayout()
	copied.file = file
	t.locked(func() { t.switchTo(copied) })
	return nil
}

func (t *Table) switchTo(s *source) {
	t.source = s
	t.pacer = pacer{}
}

// dropCopy goes back to the original for the rest of this run, if it was the copy that failed. The mutex is held.
func (t *Table) dropCopy(failed *source, err error) {
	if failed == t.original || failed != t.source {
		return
	}
	t.switchTo(t.original)
	t.stats.BytesCopied = 0
	t.logf(slog.LevelWarn, "the copy of the n-gram table failed (%v); reading %s again", err, t.original.file.Name())
	t.background.Go(func() {
		_ = failed.file.Close()
		if errors.Is(err, errWrongSum) {
			_ = os.Remove(failed.file.Name()) // the next start makes it again
		}
	})
}

// makeCopy returns when the copy is in use, or can't be made, or the table is closed.
func (t *Table) makeCopy(ctx context.Context) {
	wait := t.options.Board.Add(progress.Drive, "copying the n-gram table", "rows")
	err := t.tryCopy(ctx, wait)
	for errors.Is(err, errCopyLocked) {
		if !sleep(ctx, retryPeriod) {
			return
		}
		err = t.tryCopy(ctx, wait)
	}
	switch {
	case err == nil:
		t.logf(slog.LevelInfo, "reading the n-gram table from its copy, %s", t.copyPath())
	case ctx.Err() == nil:
		t.locked(func() { t.stats.BytesCopied = 0 })
		t.logf(slog.LevelWarn, "the n-gram table can't be copied to %s (%v); reading it where it is",
			t.options.CopyDir, err)
	}
}

func (t *Table) tryCopy(ctx context.Context, wait *progress.Wait) error {
	if err := os.MkdirAll(t.options.CopyDir, 0o700); err != nil {
		return err
	}
	path := t.copyPath()
	lock := flock.New(path + ".lock")
	if locked, err := lock.TryLock(); err != nil {
		return err
	} else if !locked {
		return errCopyLocked
	}
	defer lock.Close()
	// Another server may have finished the copy. One that lies on a hung drive may be sound, so it is not replaced.
	if err := t.useExistingCopy(); err == nil || errors.Is(err, storage.ErrHung) {
		return err
	}
	_ = os.Remove(path) // a stale copy takes the room
	partial := path + ".partial"
	err := t.writeCopy(ctx, partial, wait)
	if err == nil {
		err = os.Rename(partial, path)
	}
	if err != nil {
		if !errors.Is(err, context.Canceled) {
			_ = os.Remove(partial)
		}
		return err
	}
	return t.useExistingCopy()
}

// writeCopy writes the rows as the sweeper brings them.
func (t *Table) writeCopy(ctx context.Context, path string, wait *progress.Wait) error {
	file, err := t.options.FS.OpenStream(path, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	defer file.Close()
	layout := t.copyLayout()
	row, err := t.resumeCopy(file, layout)
	if err != nil {
		return err
	}
	need := layout.offsetOf(t.rows) - layout.offsetOf(row)
	if free, known := hardware.FreeSpace(t.options.CopyDir); known && free < need {
		return fmt.Errorf("%s is needed and %s is free", units.File(need), units.File(free))
	}
	wait.Begin(t.rows)
	defer wait.End()
	wait.Advance(row)

	queue := &copyQueue{rowBytes: t.rowBytes, next: row, pieces: make(chan []byte, queuedPieces)}
	t.locked(func() { t.copying = queue })
	defer t.locked(func() { t.copying = nil })
	var stored []byte
	for written := 1; row < t.rows; written++ {
		notify(t.wakeSweeper) // the queue has room
		var rows []byte
		select {
		case rows = <-queue.pieces:
		case <-ctx.Done():
			return ctx.Err()
		}
		first := row
		stored = stored[:0]
		for data := range slices.Chunk(rows, t.rowBytes) {
			stored = layout.checksum.append(stored, row, data)
			row++
		}
		if _, err := file.WriteAt(stored, layout.offsetOf(first)); err != nil {
			return err
		}
		wait.Advance(row - first)
		if written%syncPieces == 0 || row == t.rows {
			if err := file.Sync(); err != nil {
				return err
			}
			t.locked(func() { t.stats.BytesCopied = row * int64(t.rowBytes) })
		}
	}
	return nil
}

// resumeCopy returns the row to go on from. What was written since the last sync may be torn, so it is done again.
func (t *Table) resumeCopy(file *storage.Stream, layout *source) (row int64, err error) {
	header := statedir.Header(copyKind, t.identity)
	if info, err := file.Stat(); err == nil && statedir.CheckHeader(file, header) == nil {
		written := min((info.Size()-copyHeaderBytes)/int64(layout.stride), t.rows)
		row = max(written-syncPieces*int64(storage.MaxRead/t.rowBytes), 0)
	}
	if err := file.Truncate(layout.offsetOf(row)); err != nil {
		return 0, err
	}
	_, err = file.WriteAt(header, 0)
	return row, err
}
