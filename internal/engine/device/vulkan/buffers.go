package vulkan

import "strata/internal/engine/device"

const (
	// runValues activations share a scale, and take runBytes when rounded: see shaders/output.glsl.
	runValues, runBytes = 32, 48
	// ownValues is how many numbers each thread writes.
	ownValues = 8
)

// grid is rows of numbers: as floats, and perhaps rounded to int8 as well. Inside an operation it may be only rounded.
type grid struct {
	floats, runs region
	rows, cols   int
}

// window is some of a grid's rows.
func (g grid) window(first, rows int) grid {
	cut := func(r region) region {
		rowBytes := int(r.size) / g.rows
		return r.slice(first*rowBytes, rows*rowBytes)
	}
	return grid{cut(g.floats), cut(g.runs), rows, g.cols}
}

// forms says what a grid holds.
type forms struct{ floats, runs bool }

var onlyFloats, bothForms = forms{floats: true}, forms{true, true}

// formsFor is what matrices need their input as.
func formsFor(matrices ...*device.Weight) (f forms) {
	for _, m := range matrices {
		f.floats = f.floats || m.Type.IsFloat()
		f.runs = f.runs || !m.Type.IsFloat()
	}
	return f
}

// temporary is a grid that lasts until the work stack's top is put back.
func (d *Device) temporary(rows, cols int, f forms) grid {
	g := grid{rows: rows, cols: cols}
	if f.floats {
		g.floats = d.take(&d.work, 4*rows*cols)
	}
	if f.runs && cols%runValues == 0 {
		g.runs = d.take(&d.work, rows*cols/runValues*runBytes)
	}
	return g
}

// unwind ends the temporaries since the work stack had a height.
func (d *Device) unwind(to height) { d.work.top = to }

type slot struct {
	grid
	below height
}

func (d *Device) push(rows, cols int, f forms) (device.Buffer, grid) {
	below := d.work.top
	g := d.temporary(rows, cols, f)
	d.slots = append(d.slots, slot{g, below})
	return device.Buffer{Slot: len(d.slots) - 1, Rows: rows, Cols: cols}, g
}

func (d *Device) grid(b device.Buffer) grid { return d.slots[b.Slot].grid }

// changing returns a buffer that is about to be updated, which leaves its rounded form behind.
func (d *Device) changing(b device.Buffer) grid {
	d.slots[b.Slot].runs = region{}
	return d.grid(b)
}

// Mark implements device.Device.
func (d *Device) Mark() int { return len(d.slots) }

// Release implements device.Device.
func (d *Device) Release(mark int) {
	if mark < len(d.slots) {
		d.work.top = d.slots[mark].below
		d.slots = d.slots[:mark]
	}
}

// Rows implements device.Device.
func (d *Device) Rows(x device.Buffer, first, count int) device.Buffer {
	// The rows may be updated, which would leave a rounded form behind.
	d.slots = append(d.slots, slot{d.changing(x).window(first, count), d.work.top})
	return device.Buffer{Slot: len(d.slots) - 1, Rows: count, Cols: x.Cols}
}

// Upload implements device.Device.
func (d *Device) Upload(values []float32, cols int) device.Buffer {
	b, g := d.push(len(values)/cols, cols, onlyFloats)
	host := d.take(&d.exchange, 4*len(values))
	d.copy(g.floats, host)
	if d.err == nil {
		copy(view[float32](host), values)
	}
	return b
}

// output gives a shader's Output.
func (b builder) output(g grid) builder {
	return b.out(g.floats).out(g.runs).numbers(g.cols, g.rows*g.cols)
}

// fill dispatches a shader whose arguments begin with dst, and whose threads each write their own values of it.
func (d *Device) fill(shader string, c constants, dst grid) builder {
	return d.folded(shader, c, ceilDiv(dst.rows*dst.cols, ownValues)).output(dst)
}
