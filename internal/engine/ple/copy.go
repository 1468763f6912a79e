package ple

// The copy is a statedir header, padded to a sector, and then each row followed by its sum. Every read checks the sum,
// so a copy that is damaged at any time gives way to the original and never gives a wrong row. It is written under
// another name, which a later run goes on with, and renamed once it is whole.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"strata/internal/files/statedir"
	"strata/internal/files/storage"
	"strata/internal/sys/hardware"
)

const copyHeaderBytes = storage.Sector

var (
	copyKind = statedir.Kind{Name: "table copy", Version: 1}
	// errLater ends an attempt to copy that may succeed another time.
	errLater = errors.New("not now")
)

// copyPath depends on the original's place and not its version, so that a new copy replaces a stale one.
func (t *Table) copyPath() string {
	name := t.tensor.File.Name()
	return filepath.Join(t.options.CopyDir, filepath.Base(name)+"-"+pathKey(name)+".table")
}

func (t *Table) copyLayout() *source {
	return &source{offset: copyHeaderBytes, rowBytes: t.rowBytes, stride: t.rowBytes + sumBytes, seal: sealOf(t.identity)}
}

// openCopy returns the copy, if there is a whole one of this table.
func (t *Table) openCopy() *source {
	file, err := t.options.FS.Open(t.copyPath())
	if err != nil {
		return nil
	}
	s := t.copyLayout()
	s.file = file
	if file.Size() != s.offsetOf(t.rows) || statedir.CheckHeader(io.NewSectionReader(file, 0, copyHeaderBytes), statedir.Header(copyKind, t.identity)) != nil {
		_ = file.Close()
		return nil
	}
	return s
}

// distrust goes back to the original, if it was the copy that failed. The mutex is held.
func (t *Table) distrust(failed *source, err error) {
	if failed == t.original || failed != t.source {
		return
	}
	t.source, t.pacer, t.stats.BytesCopied = t.original, pacer{}, 0
	t.say(slog.LevelWarn, "the copy of the n-gram table failed (%v); reading %s again", err, t.original.file.Name())
	t.background.Go(func() {
		_ = failed.file.Close()
		if errors.Is(err, errWrongSum) {
			_ = os.Remove(failed.file.Name()) // the next start makes it again
		}
	})
}

// makeCopy reports whether there is nothing more to try.
func (k *tender) makeCopy(ctx context.Context) bool {
	made, err := k.copyLocked(ctx)
	if errors.Is(err, errLater) {
		return false
	} else if err != nil {
		k.locked(func() { k.stats.BytesCopied = 0 })
		k.say(slog.LevelWarn, "the n-gram table can't be copied to %s (%v); reading it where it is", k.options.CopyDir, err)
		return true
	}
	k.locked(func() { k.source, k.pacer = made, pacer{} })
	k.say(slog.LevelInfo, "reading the n-gram table from its copy, %s", made.file.Name())
	return true
}

// copyLocked leaves the work to another server, if one is at it.
func (k *tender) copyLocked(ctx context.Context) (*source, error) {
	if err := os.MkdirAll(k.options.CopyDir, 0o700); err != nil {
		return nil, err
	}
	path := k.copyPath()
	lock := flock.New(path + ".lock")
	if locked, err := lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, errLater
	}
	defer lock.Close()
	if made := k.openCopy(); made != nil {
		return made, nil
	}
	_ = os.Remove(path) // a stale copy takes the room
	partial := path + ".partial"
	err := k.writeCopy(ctx, partial)
	if err == nil {
		err = os.Rename(partial, path)
	}
	if err != nil {
		if !errors.Is(err, errLater) {
			_ = os.Remove(partial)
		}
		return nil, err
	}
	if made := k.openCopy(); made != nil {
		return made, nil
	}
	return nil, errors.New("it can't be read back")
}

func (k *tender) writeCopy(ctx context.Context, path string) error {
	file, err := k.options.FS.OpenStream(path, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	defer file.Close()
	layout := k.copyLayout()
	row, err := k.resumeCopy(file, layout)
	if err != nil {
		return err
	}
	need := layout.offsetOf(k.rows) - layout.offsetOf(row)
	if free, known := hardware.FreeSpace(k.options.CopyDir); known && free < need {
		return fmt.Errorf("%s is needed and %s is free", sizeText(need), sizeText(free))
	}
	k.copying.Begin(k.rows)
	defer k.copying.End()
	k.copying.Advance(row)
	var stored []byte
	buffer := make([]byte, int(min(k.original.batchRows(), k.rows))*k.rowBytes)
	for row < k.rows {
		for !k.takeTurn(false) && sleep(ctx, quietPeriod/2) { //nolint:revive // the condition does the waiting
		}
		count := min(k.original.batchRows(), k.rows-row)
		if ctx.Err() != nil || k.readBatch(ctx, k.original, buffer[:int(count)*k.rowBytes], row) != nil {
			return errLater
		}
		stored = stored[:0]
		for i := range int(count) {
			stored = layout.seal.append(stored, row+int64(i), buffer[i*k.rowBytes:][:k.rowBytes])
		}
		if _, err := file.WriteAt(stored, layout.offsetOf(row)); err != nil {
			return err
		}
		// Syncing as we go keeps gigabytes from piling up in RAM, and a power cut from spoiling more than the last batch.
		if err := file.Sync(); err != nil {
			return err
		}
		row += count
		k.copying.Advance(count)
		k.locked(func() { k.stats.BytesCopied = row * int64(k.rowBytes) })
	}
	return nil
}

// resumeCopy returns the row to go on from. The last batch may be torn, so it is done again.
func (k *tender) resumeCopy(file *storage.Stream, layout *source) (row int64, err error) {
	header := statedir.Header(copyKind, k.identity)
	if info, err := file.Stat(); err == nil && statedir.CheckHeader(file, header) == nil {
		row = max(min((info.Size()-copyHeaderBytes)/int64(layout.stride), k.rows)-k.original.batchRows(), 0)
	}
	if err := file.Truncate(layout.offsetOf(row)); err != nil {
		return 0, err
	}
	_, err = file.WriteAt(header, 0)
	return row, err
}
