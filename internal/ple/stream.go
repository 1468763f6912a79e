package ple

import "strata/internal/gguf"

// Open prepares to read a tensor of rows.
func Open(tensor *gguf.Tensor, _ Options) (*Table, error) { return NewTable(tensor), nil }

// Close ends the table's work. Its streams must be closed first.
func (t *Table) Close() {}

// Stats may be called from any goroutine.
func (t *Table) Stats() Stats {
	return Stats{Mode: Mmap, File: t.tensor.File.Name(), Size: t.tensor.Size()}
}

// Stream delivers one request's rows, in the order in which they were asked for.
type Stream struct {
	table  *Table
	values []float32
	total  int64
	err    error
}

// NewStream starts a stream. When rows arrive or fail, wake is called; it must not block.
func (t *Table) NewStream(_ func()) *Stream { return &Stream{table: t} }

// Request asks for more rows.
func (s *Stream) Request(rows []int64) {
	values := make([]float32, len(rows)*s.table.tensor.Shape[0])
	if s.err == nil {
		s.err = s.table.Read(values, rows)
	}
	if s.err == nil {
		s.values, s.total = append(s.values, values...), s.total+int64(len(rows))
	}
}

// Ready says how many of the rows not yet taken have arrived, counting from the first.
func (s *Stream) Ready() (int, error) { return len(s.values) / s.table.tensor.Shape[0], s.err }

// Take decodes the first n rows, which must be ready, into dst.
func (s *Stream) Take(dst []float32, n int) {
	s.values = s.values[copy(dst[:n*s.table.tensor.Shape[0]], s.values):]
}

// Drop forgets the rows not yet taken.
func (s *Stream) Drop() { s.values = nil }

// Progress counts the rows that have arrived, and those asked for.
func (s *Stream) Progress() (done, total int64) { return s.total, s.total }

// Close ends the stream.
func (s *Stream) Close() {}
