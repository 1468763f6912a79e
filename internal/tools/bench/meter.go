package bench

import (
	"cmp"
	"slices"
	"sync"

	"strata/internal/engine/device"
	"strata/internal/sys/clock"
)

// Work is what an operation did. Each weight counts as read once for each call, and each expert once for each row.
type Work struct {
	Name       string  `json:"name"`
	Seconds    float64 `json:"seconds"`
	Bytes      float64 `json:"bytes"`
	IntMadds   float64 `json:"int8_madds"`
	FloatMadds float64 `json:"float_madds"`
	// MatrixMadds were made on a GPU's cooperative matrices.
	MatrixMadds float64 `json:"matrix_madds,omitempty"`
}

func (w *Work) add(other Work) {
	w.Seconds += other.Seconds
	w.Bytes += other.Bytes
	w.IntMadds += other.IntMadds
	w.FloatMadds += other.FloatMadds
	w.MatrixMadds += other.MatrixMadds
}

// multiply counts the products of some rows with matrices, of which at most the given number are read from each
// weight: one, or the chosen experts.
func (w *Work) multiply(rows, read int, matrices ...*device.Weight) {
	for _, m := range matrices {
		if m == nil {
			continue
		}
		w.Bytes += float64(m.StoredBytes()) * float64(min(read, m.Count)) / float64(m.Count)
		if madds := float64(rows) * float64(m.Rows*m.Cols); m.Type.IsFloat() {
			w.FloatMadds += madds
		} else {
			w.IntMadds += madds
		}
	}
}

// meter is a device that times and counts another's operations. The times mean something only on a device that runs
// each as it is called.
type meter struct {
	device.Device
	mutex sync.Mutex
	work  []Work
}

// merge adds more to the work of the same name, and puts the slowest first.
func merge(work []Work, more ...Work) []Work {
	for _, w := range more {
		if i := slices.IndexFunc(work, func(other Work) bool { return other.Name == w.Name }); i >= 0 {
			work[i].add(w)
		} else {
			work = append(work, w)
		}
	}
	slices.SortFunc(work, func(a, b Work) int { return cmp.Compare(b.Seconds, a.Seconds) })
	return work
}

// take returns the work since the last call.
func (m *meter) take() []Work {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	work := m.work
	m.work = nil
	return work
}

func (m *meter) record(w Work, began clock.Time) {
	w.Seconds = clock.Since(began).Seconds()
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.work = merge(m.work, w)
}

func (m *meter) MatMul(x device.Buffer, matrices []*device.Weight) device.Buffer {
	w := Work{Name: "projection, " + matrices[0].Type.String()}
	w.multiply(x.Rows, 1, matrices...)
	defer m.record(w, clock.Now())
	return m.Device.MatMul(x, matrices)
}

func (m *meter) Likeliest(x device.Buffer, output *device.Weight, among device.Shortlist) device.Buffer {
	w := Work{Name: "projection, " + output.Type.String()}
	w.multiply(x.Rows, 1, output)
	defer m.record(w, clock.Now())
	return m.Device.Likeliest(x, output, among)
}

func (m *meter) FeedForward(x device.Buffer, op *device.FeedForward) device.Buffer {
	w := Work{Name: "feed-forward"}
	w.multiply(x.Rows, 1, op.Gate, op.Up, op.Down)
	defer m.record(w, clock.Now())
	return m.Device.FeedForward(x, op)
}

func (m *meter) Mixture(x device.Buffer, op *device.Mixture, failed []error) device.Buffer {
	w := Work{Name: "experts, " + op.Experts.Gate.Type.String()}
	w.multiply(x.Rows, 1, op.Router, op.SharedGate, op.Shared.Gate, op.Shared.Up, op.Shared.Down)
	w.multiply(x.Rows*op.Used, x.Rows*op.Used, op.Experts.Gate, op.Experts.Up, op.Experts.Down)
	defer m.record(w, clock.Now())
	return m.Device.Mixture(x, op, failed)
}

func (m *meter) DeltaNet(x device.Buffer, op *device.DeltaNet, spans []device.Span) device.Buffer {
	// Each number of the state is in two products and one update.
	size := op.ValueHeads * op.Width * op.Width
	w := Work{Name: "DeltaNet", Bytes: float64(4 * size * len(spans)), FloatMadds: float64(3 * size * x.Rows)}
	defer m.record(w, clock.Now())
	return m.Device.DeltaNet(x, op, spans)
}

func (m *meter) Attention(x device.Buffer, op *device.Attention, spans []device.Span) device.Buffer {
	w := Work{Name: "attention"}
	for _, span := range spans {
		visible := span.Position + (span.Rows+1)/2
		if index := op.Indexer; index != nil && visible > index.Blocks*index.BlockPositions {
			blocks := visible / index.BlockPositions
			w.Bytes += float64(blocks * op.BlockKeyType().RowBytes(index.Width))
			w.FloatMadds += float64(span.Rows * blocks * index.Heads * index.Width)
			visible = index.Blocks * index.BlockPositions
		}
		w.Bytes += float64(2 * visible * op.KeyHeads * op.Cache.RowBytes(op.Width))
		w.FloatMadds += float64(2 * span.Rows * visible * op.Heads * op.Width)
	}
	defer m.record(w, clock.Now())
	return m.Device.Attention(x, op, spans)
}

func (m *meter) ReadStreams(residual device.Buffer, op *device.GatedRead) (x, gates device.Buffer) {
	w := Work{Name: "gated residual"}
	w.multiply(residual.Rows, 1, op.Down, op.Up, op.Inject)
	defer m.record(w, clock.Now())
	return m.Device.ReadStreams(residual, op)
}

func (m *meter) WriteStreams(residual, y, gates device.Buffer) {
	defer m.record(Work{Name: "gated residual"}, clock.Now())
	m.Device.WriteStreams(residual, y, gates)
}

func (m *meter) NGram(residual, embeddings device.Buffer, op *device.NGram, spans []device.Span) {
	w := Work{Name: "n-gram layer"}
	w.multiply(residual.Rows, 1, op.Key, op.Value)
	defer m.record(w, clock.Now())
	m.Device.NGram(residual, embeddings, op, spans)
}
