// Package cpu is the back end that computes on the processor.
//
// A row's result is bit-identical for any batch, chunking and thread count. Kernels keep that for their own sums, and
// the operations here keep it by never splitting a sum between pieces of work.
//
// Each operation is a job that lives in the Device and is refilled for each call, so that a step allocates nothing.
package cpu

import (
	"fmt"
	"slices"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/engine/device/cpu/pool"
	"strata/internal/sys/arena"
	"strata/internal/sys/progress"
)

// Device runs each operation as it is called.
type Device struct {
	variant kernel.Variant
	threads int
	pool    *pool.Pool[*worker]
	wait    *progress.Wait
	weights [][]byte

	slots []slot
	depth int

	rows      rowJob
	product   productJob
	experts   expertJob
	deltaNet  deltaNetJob
	attention attentionJob
	ngram     ngramJob
}

var _ device.Device = (*Device)(nil)

type slot struct {
	room   arena.Scratch[float32]
	values []float32
}

// worker is one thread's kernels and scratch space.
type worker struct {
	kernel.Set
	floats    [2][]float32
	rounded   [2][]byte
	cacheRows []*byte
	steps     []kernel.DeltaStep
	ranking   ranking
	rotation  rotation
}

// sized returns n elements of *s, whose values are undefined.
func sized[T any](s *[]T, n int) []T {
	*s = slices.Grow((*s)[:0], n)[:n]
	return *s
}

// New starts a device with the given number of threads, which reports its finished work to wait.
func New(variant kernel.Variant, threads int, wait *progress.Wait) *Device {
	workers := make([]*worker, threads)
	for i := range workers {
		workers[i] = &worker{Set: variant.New()}
	}
	return &Device{variant: variant, threads: threads, wait: wait, pool: pool.New(workers)}
}

// Name gives the kernels' variant and the thread count.
func (d *Device) Name() string { return fmt.Sprintf("cpu (%s, %d threads)", d.variant.Name, d.threads) }

// Close stops the threads and frees the buffers.
func (d *Device) Close() {
	d.pool.Close()
	for i := range d.slots {
		d.slots[i].room.Free()
	}
	for i := range d.product.room {
		d.product.room[i].Free()
	}
}

// run does a job, which counts as progress.
func (d *Device) run(job pool.Job[*worker], pieces int) {
	d.pool.Run(job, pieces)
	d.wait.Advance(0)
}

// Mark implements device.Device.
func (d *Device) Mark() int { return d.depth }

// Release implements device.Device.
func (d *Device) Release(mark int) { d.depth = mark }

// grid is a buffer's values.
type grid struct {
	values []float32
	cols   int
}

func (g grid) row(i int) []float32 { return g.values[i*g.cols:][:g.cols] }
func (g grid) rows() int           { return len(g.values) / g.cols }

// push adds a buffer, whose values are undefined, to the stack.
func (d *Device) push(rows, cols int) (device.Buffer, grid) {
	if d.depth == len(d.slots) {
		d.slots = append(d.slots, slot{})
	}
	s := &d.slots[d.depth]
	s.values = s.room.Take(rows * cols)
	d.depth++
	return device.Buffer{Slot: d.depth - 1, Rows: rows, Cols: cols}, grid{s.values, cols}
}

// temporary is push for values that stay inside an operation.
func (d *Device) temporary(rows, cols int) grid {
	_, g := d.push(rows, cols)
	return g
}

func (d *Device) grid(b device.Buffer) grid { return grid{d.slots[b.Slot].values, b.Cols} }

// Rows implements device.Device.
func (d *Device) Rows(x device.Buffer, first, count int) device.Buffer {
	b, _ := d.push(0, x.Cols)
	d.slots[b.Slot].values = d.slots[x.Slot].values[first*x.Cols:][:count*x.Cols]
	b.Rows = count
	return b
}

// Upload implements device.Device.
func (d *Device) Upload(values []float32, cols int) device.Buffer {
	b, g := d.push(len(values)/cols, cols)
	copy(g.values, values)
	return b
}

// Read implements device.Device.
func (d *Device) Read(x device.Buffer) ([]float32, error) { return d.grid(x).values, nil }

// Finish implements device.Device.
func (d *Device) Finish() error { return nil }

// Borrow implements device.Device.
func (d *Device) Borrow(int) bool { return false }

// Stream implements device.Device.
func (d *Device) Stream(_, _ *device.Mixture) {}

// Return implements device.Device.
func (d *Device) Return() {}
