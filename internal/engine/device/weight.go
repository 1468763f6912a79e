package device

import (
	"io"

	"strata/internal/files/quant"
	"strata/internal/files/storage"
)

// Form is what operations use a weight as.
type Form int

// The forms of weights.
const (
	Matrix Form = iota // multiplied by, or looked up in
	Vector             // used number by number
	Taps               // of a convolution: a row for each channel, with the current position's tap last
)

// Role is what a weight is to the model.
type Role int

// The roles of weights.
const (
	// Dense weights are used for every token.
	Dense Role = iota
	// Vocabulary weights have a row for each token: the embedding, and the output matrix.
	Vocabulary
	// Router weights choose a mixture's experts.
	Router
	// Expert weights are a mixture's routed experts, of which a token uses a few.
	Expert
)

// Weight is a tensor, or some of its rows.
type Weight struct {
	Index      int // among the model's weights
	Role       Role
	Form       Form
	Type       quant.Type
	Rows, Cols int
	Count      int // of matrices: the number of experts, or 1

	// The rows of matrix i begin at Offset + i·Stride in Source.
	Source         io.ReaderAt
	Offset, Stride int64
}

// StoredBytes is the weight's size in its file.
func (w *Weight) StoredBytes() int64 {
	return int64(w.Count) * int64(w.Rows) * int64(w.Type.RowBytes(w.Cols))
}

func (w *Weight) offsetOf(matrix, row int) int64 {
	return w.Offset + int64(matrix)*w.Stride + int64(row)*int64(w.Type.RowBytes(w.Cols))
}

// ReadRows fills dst with the stored rows of a matrix, from the first on.
func (w *Weight) ReadRows(dst []byte, matrix, first int) error {
	if _, err := w.Source.ReadAt(dst, w.offsetOf(matrix, first)); err != nil {
		return &ReadError{err}
	}
	return nil
}

// fileSource is a Source that can read past the page cache, and without a copy.
type fileSource interface {
	Visit(offset int64, size int, access storage.Access, use func(data []byte)) error
}

// VisitRows reads some stored rows of a matrix, and lends them to use, which must not block.
func (w *Weight) VisitRows(matrix, first, rows int, access storage.Access, use func(data []byte)) error {
	size := rows * w.Type.RowBytes(w.Cols)
	if file, ok := w.Source.(fileSource); ok {
		if err := file.Visit(w.offsetOf(matrix, first), size, access, use); err != nil {
			return &ReadError{err}
		}
		return nil
	}
	data := make([]byte, size)
	if err := w.ReadRows(data, matrix, first); err != nil {
		return err
	}
	use(data)
	return nil
}

// ReadError is a failure to read weights. It spoils only the rows that needed them.
type ReadError struct{ Err error }

func (e *ReadError) Error() string { return e.Err.Error() }
func (e *ReadError) Unwrap() error { return e.Err }
