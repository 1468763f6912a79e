package cpu

import (
	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/kernel"
)

const (
	// readTileRows at a time are two of the float kernels' groups.
	readTileRows = 12
	// With fewer than leastReadTiles for each worker, the last tile would leave the others idle for too long.
	leastReadTiles = 4
)

// ReadStreams implements device.Operations.
func (d *Device) ReadStreams(residual device.Buffer, op *device.GatedRead) (x, gates device.Buffer) {
	x, mean := d.push(residual.Rows, op.Norm.Width)
	gates, gateValues := d.push(residual.Rows, residual.Cols/op.Norm.Width)
	tiles := residual.Rows / readTileRows
	if tiles < leastReadTiles*d.threads {
		tiles = 0
	} else {
		d.read = readJob{d, op, d.grid(residual), mean, gateValues}
		d.run(&d.read, tiles)
	}
	for first := tiles * readTileRows; first < residual.Rows; first += BlockRows {
		mark, rows := d.Mark(), min(BlockRows, residual.Rows-first)
		d.readStreams(mean.window(first, rows), gateValues.window(first, rows), d.Rows(residual, first, rows), op)
		d.Release(mark)
	}
	return x, gates
}

// readJob takes a tile of rows through the whole of a gated read. Its temporaries are as wide as the residual, and stay
// in the cache only for so few rows.
type readJob struct {
	device                *Device
	op                    *device.GatedRead
	residual, mean, gates grid
}

func (j *readJob) Do(w *worker, piece int) {
	d, op, first := j.device, j.op, piece*readTileRows
	matrices := lowMatrices(op)
	room := sized(&w.floats[1], readTileRows*(2*j.residual.cols+2*op.Down.Rows+j.gates.cols))
	take := func(cols int) grid {
		g := grid{room[:readTileRows*cols], cols}
		room = room[len(g.values):]
		return g
	}
	normed, logits := take(j.residual.cols), take(j.residual.cols)
	low, hidden := take(totalRows(matrices)), take(op.Down.Rows)

	norm := d.norm(op.Norm)
	for row := range readTileRows {
		norm.applyToRow(w, normed.row(row), j.residual.row(first+row))
	}
	d.multiplyAlone(w, low, normed, matrices...)
	for row := range readTileRows {
		w.activateLow(hidden.row(row), j.gates.row(first+row), low.row(row))
	}
	d.multiplyAlone(w, logits, hidden, op.Up)
	for row := range readTileRows {
		w.gatedMean(j.mean.row(first+row), logits.row(row), normed.row(row))
	}
}

// lowMatrices are those that multiply the normed streams.
func lowMatrices(op *device.GatedRead) []*device.Weight {
	matrices := [...]*device.Weight{op.Down, op.Inject}
	if op.Inject == nil {
		return matrices[:1]
	}
	return matrices[:]
}

func (d *Device) readStreams(mean, gateValues grid, residual device.Buffer, op *device.GatedRead) {
	normed := d.Norm(residual, op.Norm)
	low := d.project(normed, lowMatrices(op)...)
	hidden, hiddenValues := d.push(residual.Rows, op.Down.Rows)
	d.eachRow(rowJob{dst: hiddenValues, x: low, y: gateValues, do: func(j *rowJob, w *worker, row int) {
		w.activateLow(j.dst.row(row), j.y.row(row), j.x.row(row))
	}})
	gateLogits := d.project(hidden, op.Up)
	d.eachRow(rowJob{dst: mean, x: gateLogits, y: d.grid(normed), do: func(j *rowJob, w *worker, row int) {
		w.gatedMean(j.dst.row(row), j.x.row(row), j.y.row(row))
	}})
}

// activateLow turns a row's products with lowMatrices into the input of Up, and the gates of the sublayer's output.
func (w *worker) activateLow(hidden, gates, low []float32) {
	w.Scale(low, low, 1/float32(len(gates)))
	w.Sigmoid(hidden, low, low)
	for stream, logit := range low[len(hidden):] {
		gates[stream] = 2 * kernel.Logistic(logit)
	}
}

// gatedMean is the mean over the streams of σ(logits)·normed.
func (w *worker) gatedMean(mean, logits, normed []float32) {
	gated := sized(&w.floats[0], len(mean))
	clear(mean)
	for at := 0; at < len(normed); at += len(mean) {
		w.Sigmoid(gated, logits[at:], normed[at:])
		w.AddScaled(mean, gated, float32(len(mean))/float32(len(normed)))
	}
}

// WriteStreams implements device.Operations.
func (d *Device) WriteStreams(residual, y, gates device.Buffer) {
	d.eachRow(rowJob{dst: d.grid(residual), x: d.grid(gates), y: d.grid(y), do: func(j *rowJob, w *worker, row int) {
		for stream, gate := range j.x.row(row) {
			w.AddScaled(j.dst.row(row)[stream*j.y.cols:][:j.y.cols], j.y.row(row), gate)
		}
	}})
}
