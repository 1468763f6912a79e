package ple

// The journal is the row cache's file: a statedir header, then records of a row's number plus one (so that zeros are no
// record), its bytes and their sum. Each record stands alone, so a torn write, damage, or another server appending
// to the same file or replacing it can lose rows but never change one.

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"

	"strata/internal/files/statedir"
	"strata/internal/sys/progress"
)

const (
	journalFolder = "rows"
	numberBytes   = 8
	// journalsKept is how many other tables' journals are left in the folder.
	journalsKept = 3
	// flushPause gathers records into fewer writes. It is also all that kill -9 can lose.
	flushPause = 5 * time.Millisecond
	// failurePause keeps a full drive from being written to again and again.
	failurePause = time.Minute
	// maxUnwritten bounds the records that wait for a slow state folder. It is above a stream's look-ahead.
	maxUnwritten = 96 << 20
	ioBytes      = 1 << 20
)

var (
	journalKind      = statedir.Kind{Name: "rows", Version: 1}
	errOvergrown     = errors.New("the journal is due for compaction")
	errPartlyDamaged = errors.New("parts of it are damaged (the sound rows are kept)")
)

type journal struct {
	table       *Table
	dir         *statedir.Dir
	name        string
	header      []byte
	checksum    checksum
	recordBytes int
	// The file is compacted when it has this size: twice that of a full cache.
	maxSize int64
	// damaged is set while the file must be written anew.
	damaged bool

	added     chan struct{}
	unwritten []byte // guarded by the table's mutex
	spare     []byte
}

func newJournal(t *Table) *journal {
	j := &journal{
		table: t, dir: t.options.State, name: fmt.Sprintf("%s/%x", journalFolder, t.identity[:8]),
		header: statedir.Header(journalKind, t.identity), checksum: checksumOf(t.identity),
		recordBytes: numberBytes + t.rowBytes + sumBytes, added: make(chan struct{}, 1),
	}
	j.maxSize = int64(statedir.HeaderSize + 2*len(t.cache.slots)*j.recordBytes)
	return j
}

// load fills the row cache. Streams may be running meanwhile.
func (j *journal) load() {
	if err := j.readRecords(); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		j.dir.ReportIgnored(j.name, err)
		j.damaged = true
	}
}

// restore puts a row of the journal in the row cache, and gives it to those who wait for it.
func (t *Table) restore(row int64, data []byte) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.cache.put(row, data)
	if f := t.pending[row]; f != nil && !f.started {
		t.stats.RowsFromCache++
		t.deliver(f, data)
	}
}

func (j *journal) readRecords() error {
	t := j.table
	wait := t.options.Board.Add(progress.Drive, "loading the row cache", "rows")
	file, err := j.dir.OpenStream(j.name, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil {
		wait.Begin(info.Size() / int64(j.recordBytes))
		defer wait.End()
	}
	r := bufio.NewReaderSize(file, ioBytes)
	if err := statedir.CheckHeader(r, j.header); err != nil {
		return err
	}
	var damage error
	for {
		record, err := r.Peek(j.recordBytes)
		if errors.Is(err, io.EOF) {
			return damage // part of a record at the end may be another server's write in progress
		} else if err != nil {
			return err
		}
		row, step := int64(le.Uint64(record))-1, j.recordBytes
		if 0 <= row && row < t.rows && j.checksum.verify(row, record[numberBytes:]) {
			t.restore(row, record[numberBytes:][:t.rowBytes])
			wait.Advance(1)
		} else {
			damage = errPartlyDamaged
			step = 1 // the next record may begin anywhere
		}
		_, _ = r.Discard(step) // the bytes are in the buffer
	}
}

func (j *journal) appendRecord(dst []byte, row int64, data []byte) []byte {
	return j.checksum.append(le.AppendUint64(dst, uint64(row+1)), row, data)
}

// add queues a row for writing. The table's mutex is held.
func (j *journal) add(row int64, data []byte) {
	if len(j.unwritten) == 0 {
		notify(j.added)
	}
	if len(j.unwritten) < maxUnwritten {
		j.unwritten = j.appendRecord(j.unwritten, row, data)
	}
}

// run writes the rows as they come, until the table is closed.
func (j *journal) run(ctx context.Context) {
	j.dir.Touch(j.name)
	j.forgetOtherTables()
	for {
		closing := ctx.Err() != nil
		err := j.flush()
		if closing {
			return
		}
		if err != nil {
			if !sleep(ctx, failurePause) {
				return
			}
			continue
		}
		sleep(ctx, flushPause)
		select {
		case <-j.added:
		case <-ctx.Done():
		}
	}
}

func (j *journal) forgetOtherTables() {
	others := slices.DeleteFunc(j.dir.List(journalFolder), func(e statedir.Entry) bool { return e.Name == j.name })
	slices.SortFunc(others, func(a, b statedir.Entry) int { return b.Modified.Compare(a.Modified) })
	for _, old := range others[min(journalsKept, len(others)):] {
		j.dir.Remove(old.Name)
	}
}

// flush appends the waiting records or, if the file is absent, unsound or overgrown, writes it anew.
func (j *journal) flush() error {
	var records []byte
	j.table.locked(func() {
		records = j.unwritten
		j.unwritten = j.spare[:0]
	})
	j.spare = records
	if cap(records) > ioBytes {
		j.spare = nil
	}
	if !j.damaged {
		if err := j.append(records); err == nil {
			return nil
		}
	}
	err := j.dir.Replace(j.name, j.writeCache)
	j.damaged = err != nil
	return err
}

// append opens the file each time, since another server may have replaced it, or the user deleted it.
func (j *journal) append(records []byte) error {
	if len(records) == 0 {
		return nil
	}
	file, err := j.dir.OpenStream(j.name, os.O_RDWR|os.O_APPEND)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil {
		return err
	} else if info.Size()+int64(len(records)) > j.maxSize {
		return errOvergrown
	}
	if err := statedir.CheckHeader(file, j.header); err != nil {
		return err
	}
	_, err = file.Write(records)
	return err
}

// writeCache writes the rows from the clock hand on, so that after the next load the same ones are evicted first.
// The mutex is held for one small batch at a time. A row that comes meanwhile is among the next records.
func (j *journal) writeCache(w io.Writer) error {
	const batchRows = 1024
	t := j.table
	var first, count int
	t.locked(func() { first, count = t.cache.hand, t.cache.used })
	batch := slices.Clone(j.header)
	for start := 0; start < max(count, 1); start += batchRows {
		t.locked(func() {
			for i := start; i < min(start+batchRows, count); i++ {
				slot := (first + i) % count
				batch = j.appendRecord(batch, t.cache.slots[slot].row, t.cache.dataOf(slot))
			}
		})
		if _, err := w.Write(batch); err != nil {
			return err
		}
		batch = batch[:0]
	}
	return nil
}
