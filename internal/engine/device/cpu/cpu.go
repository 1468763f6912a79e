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
	"time"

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

	// caller is the worker of the goroutine that calls the device.
	caller *worker

	stack stack
	// borrowers counts the passes between Borrow and Return.
	borrowers     int
	chunkRowBytes int
	ownWorkspace  []byte

	rows      rowJob
	product   productJob
	read      readJob
	experts   expertJob
	deltaNet  deltaNetJob
	attention attentionJob
	ngram     ngramJob
}

var _ device.Device = (*Device)(nil)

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
	return &Device{variant: variant, threads: threads, wait: wait, pool: pool.New(workers), caller: workers[0]}
}

// Name gives the kernels' variant and the thread count.
func (d *Device) Name() string { return fmt.Sprintf("cpu (%s, %d threads)", d.variant, d.threads) }

// Close stops the threads and frees the buffers.
func (d *Device) Close() {
	d.pool.Close()
	d.freeBuffers()
}

func (d *Device) freeBuffers() {
	d.stack.free()
	arena.Free(d.ownWorkspace)
	d.ownWorkspace = nil
	for i := range d.product.room {
		d.product.room[i].Free()
	}
}

// StayAwake keeps the threads ready for work that is about to come.
func (d *Device) StayAwake(duration time.Duration) { d.pool.StayAwake(duration) }

// run does a job, which counts as progress.
func (d *Device) run(job pool.Job[*worker], pieces int) {
	d.pool.Run(job, pieces)
	d.wait.Advance(0)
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

// Variant gives the device's kernels.
func (d *Device) Variant() kernel.Variant { return d.variant }
