package bench

import (
	"sync/atomic"

	"strata/internal/contract"
	"strata/internal/engine/model"
	"strata/internal/files/gguf"
	"strata/internal/files/storage"
)

// Reads are the bytes that were read from a model's files, whether the drive or the system's page cache had them.
type Reads struct {
	// WeightBytes is zero if the weights are all in memory. Otherwise it is the experts that were not.
	WeightBytes int64 `json:"weight_bytes_read"`
	TableBytes  int64 `json:"table_bytes_read"`
}

// readCounter counts the reads of a model's files, and not those of the state folder.
type readCounter struct {
	weightFiles map[string]bool
	table       *gguf.Tensor // nil if there is no n-gram table

	weightBytes, tableBytes atomic.Int64
}

func newReadCounter(fsys storage.FS, s contract.Settings) (*readCounter, error) {
	m, err := model.Open(fsys, s.WithDefaults())
	if err != nil {
		return nil, err
	}
	defer m.Close()
	c := &readCounter{weightFiles: map[string]bool{}}
	for _, w := range m.Weights {
		if t, ok := w.Source.(*gguf.Tensor); ok {
			c.weightFiles[t.File.Name()] = true
		}
	}
	if m.NGrams != nil {
		c.table = m.NGrams.Table
	}
	return c, nil
}

// wrap returns a file system whose reads are counted.
func (c *readCounter) wrap(fsys storage.FS) storage.FS {
	counted := fsys
	counted.Intercept = func(call storage.Call) error {
		c.count(call.Path, call.Offset, call.Size)
		if fsys.Intercept == nil {
			return nil
		}
		return fsys.Intercept(call)
	}
	// A generated file is read without a system call, so Intercept does not hear of it.
	counted.Generated = map[string]storage.Contents{}
	for path, contents := range fsys.Generated {
		counted.Generated[path] = countedContents{contents, c, path}
	}
	return counted
}

func (c *readCounter) count(path string, offset int64, size int) {
	// An uncached read is widened to whole sectors, so its ends may lie outside its tensor.
	middle := offset + int64(size/2)
	switch t := c.table; {
	case t != nil && path == t.File.Name() && t.Offset <= middle && middle < t.Offset+t.Size():
		c.tableBytes.Add(int64(size))
	case c.weightFiles[path]:
		c.weightBytes.Add(int64(size))
	}
}

// take returns the reads since the last call.
func (c *readCounter) take() Reads { return Reads{c.weightBytes.Swap(0), c.tableBytes.Swap(0)} }

type countedContents struct {
	storage.Contents
	counter *readCounter
	path    string
}

func (c countedContents) ReadAt(p []byte, offset int64) (int, error) {
	c.counter.count(c.path, offset, len(p))
	return c.Contents.ReadAt(p, offset)
}
