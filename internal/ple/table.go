package ple

import (
	"sync"
	"sync/atomic"

	"strata/internal/gguf"
)

// readsInFlight keeps a solid-state drive's queue full.
const readsInFlight = 32

// Table reads rows from the table's file, which is too large to load.
type Table struct {
	tensor *gguf.Tensor
}

// NewTable returns a reader for a tensor of rows.
func NewTable(tensor *gguf.Tensor) *Table { return &Table{tensor} }

// Read decodes the rows, one after another, into dst.
func (t *Table) Read(dst []float32, rows []int64) error {
	width := t.tensor.Shape[0]
	var (
		next    atomic.Int64
		failure atomic.Pointer[error]
		readers sync.WaitGroup
	)
	for range min(readsInFlight, len(rows)) {
		readers.Go(func() {
			stored := make([]byte, t.tensor.Type.RowBytes(width))
			for i := int(next.Add(1) - 1); i < len(rows) && failure.Load() == nil; i = int(next.Add(1) - 1) {
				if _, err := t.tensor.ReadAt(stored, rows[i]*int64(len(stored))); err != nil {
					failure.Store(&err)
					return
				}
				t.tensor.Type.Decode(dst[i*width:][:width], stored)
			}
		})
	}
	readers.Wait()
	if err := failure.Load(); err != nil {
		return *err
	}
	return nil
}
