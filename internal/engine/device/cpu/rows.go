package cpu

import (
	"math"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/kernel"
)

// rowJob is an operation that treats each row by itself. What its fields mean is up to do.
type rowJob struct {
	do        func(j *rowJob, w *worker, row int)
	dst, x, y grid
	indices   []int32
	norm      norm
	table     kernel.Matrix
}

func (j *rowJob) Do(w *worker, row int) { j.do(j, w, row) }

func (d *Device) eachRow(job rowJob) {
	d.rows = job
	d.run(&d.rows, job.dst.rows())
}

// Embed implements device.Operations.
func (d *Device) Embed(table *device.Weight, tokens []int32, streams int) device.Buffer {
	out, dst := d.push(len(tokens), streams*table.Cols)
	d.eachRow(rowJob{dst: dst, indices: tokens, table: d.matrix(table, 0), do: func(j *rowJob, w *worker, row int) {
		dst, width := j.dst.row(row), j.table.Cols
		w.Row(dst, j.table, int(j.indices[row]))
		for at := width; at < len(dst); at += width {
			copy(dst[at:], dst[:width])
		}
	}})
	return out
}

// Gather implements device.Operations.
func (d *Device) Gather(x device.Buffer, rows []int32) device.Buffer {
	out, dst := d.push(len(rows), x.Cols)
	for i, row := range rows {
		copy(dst.row(i), d.grid(x).row(int(row)))
	}
	return out
}

// Add implements device.Operations.
func (d *Device) Add(residual, y device.Buffer) {
	d.eachRow(rowJob{dst: d.grid(residual), y: d.grid(y), do: func(j *rowJob, w *worker, row int) {
		w.AddScaled(j.dst.row(row), j.y.row(row), 1)
	}})
}

// SetStreams implements device.Operations.
func (d *Device) SetStreams(residual, y device.Buffer) {
	d.eachRow(rowJob{dst: d.grid(residual), y: d.grid(y), do: func(j *rowJob, _ *worker, row int) {
		for at := 0; at < j.dst.cols; at += j.y.cols {
			copy(j.dst.row(row)[at:], j.y.row(row))
		}
	}})
}

// Norm implements device.Operations.
func (d *Device) Norm(x device.Buffer, n device.Norm) device.Buffer {
	out, dst := d.push(x.Rows, x.Cols)
	d.eachRow(rowJob{dst: dst, x: d.grid(x), norm: d.norm(n), do: func(j *rowJob, w *worker, row int) {
		j.norm.applyToRow(w, j.dst.row(row), j.x.row(row))
	}})
	return out
}

// norm is a device.Norm with its weights at hand.
type norm struct {
	weights []float32
	width   int
	epsilon float32
}

func (d *Device) norm(n device.Norm) norm {
	if n.Weight == nil {
		return norm{width: n.Width}
	}
	return norm{d.floats(n.Weight), n.Width, n.Epsilon}
}

// from is the norm of the group that begins at a column.
func (n norm) from(col int) norm { return norm{n.weights[col:], n.width, n.epsilon} }

// applyToRow norms every group of x.
func (n norm) applyToRow(w *worker, dst, x []float32) {
	for at := 0; at < len(dst); at += n.width {
		n.from(at).apply(w, dst[at:], x[at:])
	}
}

// apply norms the first group of x.
func (n norm) apply(w *worker, dst, x []float32) {
	dst, x = dst[:n.width], x[:n.width]
	if n.weights == nil {
		copy(dst, x)
		return
	}
	w.Mul(dst, x, n.weights, inverseRoot(w.Dot(x, x)/float32(n.width)+n.epsilon))
}

func inverseRoot(x float32) float32 { return float32(1 / math.Sqrt(float64(x))) }
