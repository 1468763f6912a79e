package vulkan

import (
	"context"

	"strata/internal/engine/device"
	"strata/internal/sys/arena"
)

// visionTower is a device.Tower. Its commands join the device's list, and its products take temporaries from the top of
// the device's stack, which is free between steps.
type visionTower struct {
	d *Device
	placement
	workspace region
	// loader is its own, since Load runs beside the device's other transfers.
	loader *mover
}

var _ device.Vision = (*Device)(nil)

// NewTower implements device.Vision. If the memory is refused, the device stays as it was.
func (d *Device) NewTower(weights []*device.Weight, workspace int) (device.Tower, error) {
	if d.err != nil {
		return nil, d.err
	}
	t := &visionTower{d: d}
	var err error
	t.placement, err = d.placeDense(weights)
	if err == nil {
		t.workspace, err = d.allocate(4*int64(max(workspace, 1)), vram)
	}
	if err == nil {
		t.loader, err = d.newMover()
	}
	if err != nil {
		t.Close()
		return nil, explain(err)
	}
	return t, nil
}

func (t *visionTower) Load(ctx context.Context, loaded func(bytes int64)) error {
	return t.load(ctx, t.loader, t.d.rounds, loaded)
}

func (t *visionTower) Close() {
	if t.d.settle() != nil {
		return // the device can only be closed, which frees all
	}
	if t.loader != nil {
		t.d.closeMover(t.loader)
	}
	t.d.freeAll(append(t.regions, t.workspace))
	*t = visionTower{d: t.d}
}

func (t *visionTower) StepWork() int64 { return t.d.limits.work }

func (t *visionTower) grid(g device.Grid) grid {
	return grid{floats: t.workspace.slice(4*g.Offset, 4*g.Numbers()), rows: g.Rows, cols: g.Cols}
}

func (t *visionTower) Write(dst device.Grid, values []float32) {
	_ = t.d.transfer(t.grid(dst).floats, upload, func(p *piece) { // Finish reports the error
		copy(arena.View[float32](p.bytes), values[p.first/4:])
	})
}

func (t *visionTower) Read(dst []float32, x device.Grid) error {
	return t.d.transfer(t.grid(x).floats, download, func(p *piece) {
		copy(dst[p.first/4:], arena.View[float32](p.bytes))
	})
}

func (t *visionTower) Finish() error { return t.d.settle() }

func (t *visionTower) vector(w *device.Weight) uint64 { return t.weights[w.Index].strips[0].address }

func (t *visionTower) LayerNorm(dst, x device.Grid, op *device.LayerNorm) {
	t.d.dispatch("tower_norm", constants{}, t.d.subgroups(x.Rows), 1, 1).costs(64*x.Numbers()).
		out(t.grid(dst).floats).in(t.grid(x).floats).constant(t.vector(op.Weight)).constant(t.vector(op.Bias)).
		numbers(x.Rows, x.Cols).float(op.Epsilon)
}

func (t *visionTower) Linear(dst, x device.Grid, op *device.Linear) {
	t.multiply(t.grid(dst), t.grid(x), op.Weight)
	t.addBias(t.grid(dst), region{}, op)
}

func (t *visionTower) AddLinear(dst, x device.Grid, op *device.Linear) {
	defer t.d.unwind(t.d.work.top)
	products := t.d.temporary(dst.Rows, dst.Cols, onlyFloats)
	t.multiply(products, t.grid(x), op.Weight)
	t.addBias(t.grid(dst), products.floats, op)
}

// multiply works in tiles however few the rows are, which spares the pipelines of a decode step's products.
func (t *visionTower) multiply(dst, x grid, w *device.Weight) {
	d := t.d
	defer d.unwind(d.work.top)
	p := product{
		dst: dst, x: d.rounded(x, w), tokens: tileTokens, tileCount: ceilDiv(x.rows, tileTokens), divisor: 1,
		family: d.newFamily(),
	}
	for _, s := range t.weights[w.Index].strips {
		s.col = s.first
		d.multiplyStrips(&p, []strip{s}, s.rows)
	}
}

// addBias adds the products to dst too, unless they are absent.
func (t *visionTower) addBias(dst grid, products region, op *device.Linear) {
	c, total := constants{int(op.Activation), flag(products.size > 0)}.byFours(dst.cols), dst.rows*dst.cols
	threads := total
	if dst.cols%4 == 0 {
		threads /= 4
	}
	t.d.folded("tower_bias", c, threads).out(dst.floats).in(products).constant(t.vector(op.Bias)).
		numbers(dst.cols, total)
}

func (t *visionTower) Rotate(x, turns device.Grid) {
	t.d.folded("tower_rotate", constants{}, x.Numbers()/2).out(t.grid(x).floats).in(t.grid(turns).floats).
		numbers(turns.Cols/2, x.Cols/turns.Cols, x.Numbers()/2)
}
