package ple

// The table's first rows are held in slabs, each an arena that outlives the process. Rows are hashed evenly, so any
// part of the table is as good as another. A slab begins with the count of its valid rows. The count rises only after
// they are written and falls before their memory is given back, so it is true whenever the process is killed.

import (
	"fmt"
	"sync/atomic"

	"strata/internal/sys/arena"
)

// slabHeader has room for the count, and is a whole number of pages on any system.
const slabHeader = 64 << 10

// resident is the part of the table that is in RAM. Only the sweeper's goroutine changes it.
type resident struct {
	rowBytes int
	slabRows int64
	slabs    []*arena.Arena
	rows     int64
}

func slabCount(slab *arena.Arena) *atomic.Int64 { return &arena.View[atomic.Int64](slab.Bytes)[0] }

// get returns a row's bytes, or nil.
func (r *resident) get(row int64) []byte {
	if row >= r.rows {
		return nil
	}
	return r.from(row)[:r.rowBytes]
}

// from returns the memory from a row to the end of its slab.
func (r *resident) from(row int64) []byte {
	return r.slabs[row/r.slabRows].Bytes[slabHeader+int(row%r.slabRows)*r.rowBytes:]
}

// setRows changes how many rows are held.
func (r *resident) setRows(rows int64) {
	r.rows = rows
	for i, slab := range r.slabs {
		slabCount(slab).Store(min(max(rows-int64(i)*r.slabRows, 0), r.slabRows))
	}
}

func (r *resident) close() {
	for _, slab := range r.slabs {
		slab.Close()
	}
	r.slabs = nil
	r.rows = 0
}

// addSlabs makes room for the next row, and takes over what an earlier engine left there.
func (t *Table) addSlabs() error {
	r := &t.resident
	for r.rows < t.rows && r.rows == int64(len(r.slabs))*r.slabRows {
		rows := min(r.slabRows, t.rows-r.rows)
		name := fmt.Sprintf("%x-%d", t.identity[:8], len(r.slabs))
		key := arena.Key{Kind: arena.Table, Name: name, Size: slabHeader + rows*int64(r.rowBytes)}
		slab, err := t.options.Shared.Get(key)
		if err != nil {
			return err
		}
		t.locked(func() {
			first := r.rows
			r.slabs = append(r.slabs, slab)
			r.rows += slabCount(slab).Load()
			t.deliverFromRAM(first)
		})
	}
	return nil
}

// deliverFromRAM serves the fetches whose rows have come into RAM, from the row first on.
func (t *Table) deliverFromRAM(first int64) {
	for index := t.pieceOf(first); int64(index)*t.pieceRows < t.resident.rows; index++ {
		t.stats.RowsFromRAM += t.deliverPiece(index, t.resident.get)
	}
}

// shrink gives the memory of all but the first rows back to the system.
func (t *Table) shrink(rows int64) {
	r := &t.resident
	t.locked(func() { r.setRows(rows) })
	for _, slab := range r.slabs[rows/r.slabRows:] {
		kept := slabHeader + int(slabCount(slab).Load())*r.rowBytes
		if start := (kept + slabHeader - 1) / slabHeader * slabHeader; start < len(slab.Bytes) {
			arena.Discard(slab.Bytes[start:])
		}
	}
}
