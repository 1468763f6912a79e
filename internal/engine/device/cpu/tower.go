package cpu

import (
	"context"
	"math"
	"slices"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/sys/arena"
)

const (
	// A thread does so many multiply-adds in about a tenth of a second.
	simdStepWork, plainStepWork = 1 << 32, 1 << 27
	// A piece of attention has as many queries as stay in the second-level cache, which then share the reading of each
	// block of keys and values. It has fewer if the threads would otherwise lack the pieces to finish together.
	maxAttendRows, minAttendRows = 256, 32
	attendPiecesPerThread        = 8
)

// tower implements device.Tower.
type tower struct {
	// own has the tower's weights and temporaries, and the threads of the device that made it.
	own       *Device
	inventory device.Inventory
	ram       []byte
	workspace []byte
}

var _ device.Vision = (*Device)(nil)

// NewTower implements device.Vision. The memory is the system's, and takes RAM only as it is written.
func (d *Device) NewTower(weights []*device.Weight, workspace int) (device.Tower, error) {
	t := &tower{
		own:       &Device{variant: d.variant, threads: d.threads, pool: d.pool, wait: d.wait, caller: d.caller},
		inventory: device.Inventory{Weights: weights},
	}
	var err error
	if t.ram, err = arena.Alloc(int(ramBytes(weights))); err == nil {
		t.workspace, err = arena.Alloc(4 * workspace)
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func (t *tower) Load(ctx context.Context, loaded func(bytes int64)) error {
	return t.own.Load(ctx, &t.inventory, t.ram, loaded)
}

func (t *tower) Close() {
	t.own.freeBuffers()
	arena.Free(t.ram)
	arena.Free(t.workspace)
	*t = tower{own: t.own}
}

func (t *tower) StepWork() int64 {
	if t.own.variant.Panels {
		return simdStepWork * int64(t.own.threads)
	}
	return plainStepWork * int64(t.own.threads)
}

func (t *tower) numbers(offset, count int) []float32 {
	return arena.View[float32](t.workspace)[offset:][:count]
}

func (t *tower) grid(g device.Grid) grid { return grid{t.numbers(g.Offset, g.Numbers()), g.Cols} }

func (t *tower) Write(dst device.Grid, values []float32) { copy(t.grid(dst).values, values) }

func (t *tower) Read(dst []float32, x device.Grid) error {
	copy(dst, t.grid(x).values)
	return nil
}

func (t *tower) Finish() error { return nil }

// jobFunc is a job that a closure describes. A tower's operations are long enough not to notice its allocation.
type jobFunc func(w *worker, piece int)

func (f jobFunc) Do(w *worker, piece int) { f(w, piece) }

func (t *tower) each(pieces int, do jobFunc) { t.own.run(do, pieces) }

func (t *tower) LayerNorm(dst, x device.Grid, op *device.LayerNorm) {
	out, in, width := t.grid(dst), t.grid(x), float32(x.Cols)
	weight, bias, ones := t.own.floats(op.Weight), t.own.floats(op.Bias), slices.Repeat([]float32{1}, x.Cols)
	t.each(x.Rows, func(w *worker, i int) {
		row := out.row(i)
		copy(row, in.row(i))
		w.AddScaled(row, ones, -w.Dot(row, ones)/width)
		w.Mul(row, row, weight, inverseRoot(w.Dot(row, row)/width+op.Epsilon))
		w.AddScaled(row, bias, 1)
	})
}

func (t *tower) Linear(dst, x device.Grid, op *device.Linear) {
	out, bias := t.grid(dst), t.own.floats(op.Bias)
	t.own.multiply(out, t.grid(x), op.Weight)
	t.each(x.Rows, func(w *worker, i int) {
		w.AddScaled(out.row(i), bias, 1)
		w.activate(out.row(i), op.Activation)
	})
}

func (t *tower) AddLinear(dst, x device.Grid, op *device.Linear) {
	defer t.own.Release(t.own.Mark())
	out, product, bias := t.grid(dst), t.own.temporary(dst.Rows, dst.Cols), t.own.floats(op.Bias)
	t.own.multiply(product, t.grid(x), op.Weight)
	t.each(x.Rows, func(w *worker, i int) {
		w.AddScaled(product.row(i), bias, 1)
		w.AddScaled(out.row(i), product.row(i), 1)
	})
}

func (w *worker) activate(x []float32, activation device.Activation) {
	switch activation {
	case device.Identity:
	case device.GELUTanh:
		// (1 + tanh u)/2 is σ(2u).
		const linear = 2 * math.Sqrt2 / math.SqrtPi
		squares, inner := sized(&w.floats[0], len(x)), sized(&w.floats[1], len(x))
		w.Mul(squares, x, x, 0.044715*linear)
		w.Scale(inner, x, linear)
		w.AddProduct(inner, squares, x)
		w.Sigmoid(x, inner, x)
	case device.GELUErf:
		for i, v := range x {
			x[i] = v / 2 * float32(1+math.Erf(float64(v)/math.Sqrt2))
		}
	}
}

func (t *tower) Rotate(x, turns device.Grid) {
	rows, angles, pairs := t.grid(x), t.grid(turns), turns.Cols/2
	t.each(x.Rows, func(_ *worker, row int) {
		cosines, sines := angles.row(row)[:pairs], angles.row(row)[pairs:]
		for head := range slices.Chunk(rows.row(row), turns.Cols) {
			for i, cos := range cosines {
				a, b, sin := head[i], head[pairs+i], sines[i]
				head[i] = a*cos - b*sin
				head[pairs+i] = b*cos + a*sin
			}
		}
	})
}

func (t *tower) head(cache device.PatchCache, head int) kernel.Patches {
	size := kernel.PatchesNumbers(cache.Patches, cache.Width)
	return kernel.NewPatches(t.numbers(cache.Offset, cache.Numbers())[head*size:], cache.Patches, cache.Width)
}

func (t *tower) Remember(cache device.PatchCache, first int, keys, values device.Grid) {
	k, v := t.grid(keys), t.grid(values)
	t.each(cache.Heads, func(_ *worker, h int) {
		head, col := t.head(cache, h), h*cache.Width
		for i := range keys.Rows {
			head.Put(first+i, k.row(i)[col:], v.row(i)[col:])
		}
	})
}

func (t *tower) Attend(dst, queries device.Grid, cache device.PatchCache) {
	wantedTiles := max(ceilDiv(queries.Rows, maxAttendRows), ceilDiv(attendPiecesPerThread*t.own.threads, cache.Heads))
	tileRows := roundUp(ceilDiv(queries.Rows, wantedTiles), minAttendRows)
	out, q, tiles := t.grid(dst), t.grid(queries), ceilDiv(queries.Rows, tileRows)
	// The threads take the same head at about the same time, and so share its keys and values in the last-level cache.
	t.each(cache.Heads*tiles, func(w *worker, piece int) {
		h, first := piece/tiles, piece%tiles*tileRows
		at := first*q.cols + h*cache.Width
		w.AttendAll(out.values[at:], q.values[at:], q.cols, min(tileRows, queries.Rows-first), t.head(cache, h))
	})
}
