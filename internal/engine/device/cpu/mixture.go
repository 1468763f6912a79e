package cpu

import (
	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/kernel"
)

// expertJob runs the routed experts. A choice is one of a row's experts, numbered row·Used + i. Choices are sorted by
// expert, so that an expert's weights are read and unpacked once for all of its tokens.
type expertJob struct {
	device *Device
	op     *device.Mixture
	x, out grid
	// projected has the shared expert's gate and up, then its weight's logit, then the router's scores.
	projected grid

	experts []int32   // by choice
	weights []float32 // by choice
	places  []int32   // by choice: its place in the sorted order
	rows    []int32   // by place
	counts  []int32   // by expert

	hidden, results grid // by place
	groups, pieces  []expertPiece
}

// expertPiece is some of an expert's tokens, and a strip of its matrices.
type expertPiece struct {
	expert, place, tokens int
	first, rows           int
	// held is the expert's packed matrices, if a Guest has them rather than the device.
	held []byte
}

type (
	routeJob   expertJob
	gateUpJob  expertJob
	downJob    expertJob
	combineJob expertJob
)

// Mixture implements device.Operations.
func (d *Device) Mixture(x device.Buffer, op *device.Mixture, failed []error) device.Buffer {
	return d.mixture(x, op, func(j *expertJob) { j.multiply(j.groups) })
}

// mixture leaves it to multiply to find the experts of the job's groups.
func (d *Device) mixture(x device.Buffer, op *device.Mixture, multiply func(*expertJob)) device.Buffer {
	out, dst := d.push(x.Rows, x.Cols)
	defer d.Release(d.Mark())
	j, choices := &d.experts, x.Rows*op.Used
	j.device, j.op, j.x, j.out = d, op, d.grid(x), dst
	j.projected = d.project(x, op.Shared.Gate, op.Shared.Up, op.SharedGate, op.Router)
	d.finishFeedForward(dst, j.projected, &op.Shared)

	sized(&j.experts, choices)
	sized(&j.weights, choices)
	d.run((*routeJob)(j), x.Rows)
	j.group()
	multiply(j)
	d.run((*combineJob)(j), x.Rows)
	return out
}

// multiply fills in the results of some groups.
func (j *expertJob) multiply(groups []expertPiece) {
	j.device.run((*gateUpJob)(j), j.cut(groups, j.op.Experts.Gate))
	j.device.run((*downJob)(j), j.cut(groups, j.op.Experts.Down))
}

func (j *routeJob) Do(w *worker, row int) {
	used, scores := j.op.Used, j.projected.row(row)[j.projected.cols-j.op.Router.Rows:]
	experts, weights := j.experts[row*used:][:used], j.weights[row*used:][:used]
	w.best(experts, scores)
	for i, expert := range experts {
		weights[i] = scores[expert]
	}
	w.Scale(weights, weights, 1/w.Exp(weights))
}

// group sorts the choices by expert, lists each expert's tokens in tiles, and pushes room for their results. It leaves
// out choices of a negative expert.
func (j *expertJob) group() {
	counts := sized(&j.counts, j.op.Router.Rows)
	clear(counts)
	for _, expert := range j.experts {
		if expert >= 0 {
			counts[expert]++
		}
	}
	j.groups = j.groups[:0]
	place := 0
	for expert, count := range counts {
		counts[expert] = int32(place)
		for end := place + int(count); place < end; {
			tokens := evenTile(end-place, kernel.MaxTokens)
			j.groups = append(j.groups, expertPiece{expert: expert, place: place, tokens: tokens})
			place += tokens
		}
	}
	places, rows := sized(&j.places, len(j.experts)), sized(&j.rows, len(j.experts))
	for choice, expert := range j.experts {
		if expert >= 0 {
			places[choice], rows[counts[expert]] = counts[expert], int32(choice/j.op.Used)
			counts[expert]++
		}
	}
	j.hidden, j.results = j.device.temporary(len(places), j.op.Experts.Gate.Rows), j.device.temporary(len(places), j.x.cols)
}

// cut divides the groups' products with a matrix into pieces, and returns their number.
func (j *expertJob) cut(groups []expertPiece, m *device.Weight) int {
	j.pieces = j.pieces[:0]
	rowBytes, leftRows := m.Type.RowBytes(m.Cols), len(groups)*m.Rows
	for _, piece := range groups {
		for ; piece.first < m.Rows; piece.first += piece.rows {
			piece.rows = min(m.Rows-piece.first, j.device.stripRows(leftRows*rowBytes, rowBytes, streamedStripBytes))
			j.pieces, leftRows = append(j.pieces, piece), leftRows-piece.rows
		}
	}
	return len(j.pieces)
}

func (p *expertPiece) strip(d *Device, m *device.Weight) kernel.Matrix {
	if p.held != nil {
		return heldMatrix(&d.experts.op.Experts, m, p.held).Strip(p.first, p.rows)
	}
	return d.matrix(m, p.expert).Strip(p.first, p.rows)
}

func (j *gateUpJob) Do(w *worker, piece int) {
	p, op, cols := &j.pieces[piece], &j.op.Experts, j.x.cols
	needed := formsFor(op.Gate, op.Up)
	x := w.newTile(needed, p.tokens, cols)
	x.floats = sized(&w.floats[0], p.tokens*cols)
	for t, row := range j.rows[p.place:][:p.tokens] {
		if w.round(&x, t, j.x.row(int(row))); needed.floats {
			copy(x.floats[t*cols:], j.x.row(int(row)))
		}
	}
	both := grid{sized(&w.floats[1], p.tokens*2*p.rows), 2 * p.rows}
	w.multiply(both.values, both.cols, p.strip(j.device, op.Gate), x)
	w.multiply(both.values[p.rows:], both.cols, p.strip(j.device, op.Up), x)
	for t := range p.tokens {
		w.Silu(j.hidden.row(p.place + t)[p.first:][:p.rows], both.row(t), both.row(t)[p.rows:])
	}
}

func (j *downJob) Do(w *worker, piece int) {
	p, down := &j.pieces[piece], j.op.Experts.Down
	x := w.newTile(formsFor(down), p.tokens, down.Cols)
	x.floats = j.hidden.values[p.place*down.Cols:][:p.tokens*down.Cols]
	for t := range p.tokens {
		w.round(&x, t, j.hidden.row(p.place+t))
	}
	w.multiply(j.results.values[p.place*down.Rows+p.first:], down.Rows, p.strip(j.device, down), x)
}

func (j *combineJob) Do(w *worker, row int) {
	out := j.out.row(row)
	w.Scale(out, out, kernel.Logistic(j.projected.row(row)[2*j.op.Shared.Gate.Rows]))
	(*expertJob)(j).addResults(w, row)
}

func (j *expertJob) addResults(w *worker, row int) {
	for choice := row * j.op.Used; choice < (row+1)*j.op.Used; choice++ {
		if j.experts[choice] >= 0 {
			w.AddScaled(j.out.row(row), j.results.row(int(j.places[choice])), j.weights[choice])
		}
	}
}
