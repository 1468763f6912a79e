// Package device defines the operations that a model is written in. Back ends implement them.
//
// Operations work on a batch of rows, which may come from several sequences: a prompt chunk and a decode step differ
// only in their row counts. They are coarse, so that a back end can fuse inside them, and they may be queued: only
// Read and Finish wait, and they report any error. A device serves one goroutine at a time.
package device

import (
	"context"

	"strata/internal/contract"
)

// Buffer is rows of float32 numbers on the device.
type Buffer struct {
	Slot       int // its place on the device's stack of buffers
	Rows, Cols int
}

// Memory is a sequence's state, or a page of its cache. It is zero at first. The order of its bytes within each
// operation's part is the back end's own.
type Memory interface {
	// Save copies the contents to dst, and Restore copies them back. Both wait for queued operations.
	Save(dst []byte) error
	Restore(src []byte) error
	// SaveAt is Save for the part that begins at offset.
	SaveAt(dst []byte, offset int) error
	Free()
}

// HostMemory is Memory that the processor works on in place. Any goroutine may use its bytes while no operation does.
type HostMemory interface {
	Bytes() []byte
}

const (
	// PagePositions is the number of positions in a page of the key/value cache.
	PagePositions = contract.PagePositions
	// MaxTentative is the most rows that a sequence can take back.
	MaxTentative = contract.MaxWindow - 1
)

// Span is the rows of a batch that continue one sequence.
//
// Its last rows may be tentative: the next span may begin at any of them, as if the others had never been. Most state
// allows that by being a ring, indexed by position, with MaxTentative rows to spare. DeltaNet leaves its matrices as
// they were before the tentative rows, notes those rows in a journal, and next time replays the ones that were kept.
type Span struct {
	First, Rows int
	Position    int // of the first row
	Tentative   int // the number of such rows
	Replay      int // how many positions just before this span were tentative in the last one
	State       Memory
	// Pages reach the last row. Those before the first row's may be shared with other sequences.
	Pages []Memory
	// Pictures are all of the sequence's, also those before and after these rows.
	Pictures Pictures
}

// Device is a back end.
type Device interface {
	Resources
	Operations
}

// Resources is all of a back end but its arithmetic.
type Resources interface {
	// Name begins with the back end's name.
	Name() string
	// RAMBytes is the size of the memory that Load needs.
	RAMBytes(inventory *Inventory) int64
	// Load reads the weights. The ram is zero, or as an earlier Load of the same
	// weights left it, even a cut-off one, and what it holds is not read again. Load may call loaded from any
	// goroutine, with the number of stored bytes that are newly in place.
	Load(ctx context.Context, inventory *Inventory, ram []byte, loaded func(bytes int64)) error
	NewState(bytes int) (Memory, error)
	NewPage(bytes int) (Memory, error)
	// CopyPage makes dst equal to src.
	CopyPage(dst, src Memory)
	Close()

	// Each operation pushes its result on a stack. Release pops all that were pushed since Mark.
	Mark() int
	Release(mark int)
	// Rows returns some of a buffer's rows, which share its memory.
	Rows(x Buffer, first, count int) Buffer
	// Upload makes a buffer of values.
	Upload(values []float32, cols int) Buffer
	// Read returns a buffer's values, which the caller may change until the next operation.
	Read(x Buffer) ([]float32, error)
	// Finish ends a pass that has nothing to read.
	Finish() error

	// Borrow comes before a pass, and reports whether it is long enough for the device to set memory aside for it. If
	// so, the caller calls Finish at least once a layer, and Return at the end. Other passes may run, from start to
	// end, after each Finish.
	Borrow(rows int) bool
	// Stream says which mixture the operations up to the next Finish are for, and which comes next. Either may be nil.
	// A long pass chooses nearly every expert, so the device starts moving the absent ones before it knows the routing.
	Stream(current, next *Mixture)
	// Return gives back what Borrow took.
	Return()
}

// Operations are the arithmetic of a model. All but the residual's updates leave their inputs alone.
type Operations interface {
	// Embed gives each token its row of table, as many times over as there are streams.
	Embed(table *Weight, tokens []int32, streams int) Buffer
	// Gather copies the given rows.
	Gather(x Buffer, rows []int32) Buffer
	// Norm is the root-mean-square norm.
	Norm(x Buffer, n Norm) Buffer
	// MatMul multiplies each row by the matrices, and sets their results side by side.
	MatMul(x Buffer, matrices []*Weight) Buffer
	// Likeliest gives each row two numbers: the token to which output gives the highest logit, with ties going to the
	// lower, and its probability. A back end may leave out the tokens that are not among those given.
	Likeliest(x Buffer, output *Weight, among Shortlist) Buffer
	FeedForward(x Buffer, op *FeedForward) Buffer
	// Mixture sets failed[row] if an expert that the row needs can't be read, which leaves the row's result undefined.
	// Nothing is read for a row that has failed already.
	Mixture(x Buffer, op *Mixture, failed []error) Buffer
	DeltaNet(x Buffer, op *DeltaNet, spans []Span) Buffer
	Attention(x Buffer, op *Attention, spans []Span) Buffer
	// Delay gives each row the one at the position before it, which is zero at a sequence's start.
	Delay(x Buffer, op *Delay, spans []Span) Buffer
	// Fuse multiplies each of hidden's streams, after the row's embedding, by projection.
	Fuse(embedding, hidden Buffer, projection *Weight) Buffer
	// ReadStreams returns a sublayer's input and, if op has an Inject matrix, the gates of its output.
	ReadStreams(residual Buffer, op *GatedRead) (x, gates Buffer)

	// Add adds y to the residual.
	Add(residual, y Buffer)
	// SetStreams makes each of the residual's streams equal to y.
	SetStreams(residual, y Buffer)
	// WriteStreams adds y to each of the residual's streams, times that stream's gate.
	WriteStreams(residual, y, gates Buffer)
	// NGram adds the contribution of n-gram embeddings to the residual.
	NGram(residual, embeddings Buffer, op *NGram, spans []Span)
}
