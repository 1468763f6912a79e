package cpu

import (
	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/kernel"
)

// ReadStreams implements device.Operations.
func (d *Device) ReadStreams(residual device.Buffer, op *device.GatedRead) (x, gates device.Buffer) {
	x, mean := d.push(residual.Rows, op.Norm.Width)
	gates, gateValues := d.push(residual.Rows, residual.Cols/op.Norm.Width)
	for first := 0; first < residual.Rows; first += BlockRows {
		mark, rows := d.Mark(), min(BlockRows, residual.Rows-first)
		d.readStreams(mean.window(first, rows), gateValues.window(first, rows), d.Rows(residual, first, rows), op)
		d.Release(mark)
	}
	return x, gates
}

func (d *Device) readStreams(mean, gateValues grid, residual device.Buffer, op *device.GatedRead) {
	normed := d.Norm(residual, op.Norm)
	var low grid
	if op.Inject == nil {
		low = d.project(normed, op.Down)
	} else {
		low = d.project(normed, op.Down, op.Inject)
	}
	hidden, hiddenValues := d.push(residual.Rows, op.Down.Rows)
	d.eachRow(rowJob{dst: hiddenValues, x: low, y: gateValues, do: func(j *rowJob, w *worker, row int) {
		low, gates := j.x.row(row), j.y.row(row)
		w.Scale(low, low, 1/float32(len(gates)))
		w.Sigmoid(j.dst.row(row), low, low)
		for stream, logit := range low[j.dst.cols:] {
			gates[stream] = 2 * kernel.Logistic(logit)
		}
	}})
	gateLogits := d.project(hidden, op.Up)
	d.eachRow(rowJob{dst: mean, x: gateLogits, y: d.grid(normed), do: func(j *rowJob, w *worker, row int) {
		mean, logits, normed := j.dst.row(row), j.x.row(row), j.y.row(row)
		gated := sized(&w.floats[0], len(mean))
		clear(mean)
		for at := 0; at < len(normed); at += len(mean) {
			w.Sigmoid(gated, logits[at:], normed[at:])
			w.AddScaled(mean, gated, float32(len(mean))/float32(len(normed)))
		}
	}})
}

// WriteStreams implements device.Operations.
func (d *Device) WriteStreams(residual, y, gates device.Buffer) {
	d.eachRow(rowJob{dst: d.grid(residual), x: d.grid(gates), y: d.grid(y), do: func(j *rowJob, w *worker, row int) {
		for stream, gate := range j.x.row(row) {
			w.AddScaled(j.dst.row(row)[stream*j.y.cols:][:j.y.cols], j.y.row(row), gate)
		}
	}})
}
