package cpu

import (
	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/expertcache"
	"strata/internal/engine/device/cpu/kernel"
)

// expertJob runs the routed experts. A choice is one of a row's experts, numbered row·Used + i. Choices are sorted by
// expert, so that an expert's weights are read and unpacked once for all of its tokens.
//
// The sorted choices are computed in waves, which bounds the memory for their results. A row's experts are added in
// ascending order, whichever waves they fall in and whenever their weights arrive.
type expertJob struct {
	device *Device
	op     *device.Mixture
	x, out grid

	// projected has, for the rows from firstRow on, the shared expert's gate and up, then its weight's logit, then the
	// router's scores.
	projected grid
	firstRow  int

	experts []int32   // by choice
	weights []float32 // by choice
	places  []int32   // by choice: its place in the sorted order
	rows    []int32   // by place
	counts  []int32   // by expert

	// The wave has the places from firstPlace to before endPlace, and a row of hidden and of results for each.
	firstPlace, endPlace int
	hidden, results      grid
	groups, pieces       []expertPiece
}

// expertPiece is some of an expert's tokens, and a strip of its matrices.
type expertPiece struct {
	expert, place, tokens int
	first, rows           int
	// last is set for the last of an expert's groups.
	last bool
	// packed is the expert's matrices, if a cache has them rather than the device.
	packed []byte
}

type (
	routeJob  expertJob
	gateUpJob expertJob
	downJob   expertJob
	addJob    expertJob
)

// Mixture implements device.Operations.
func (d *Device) Mixture(x device.Buffer, op *device.Mixture, _ []error) device.Buffer {
	out, j := d.route(x, op)
	defer d.Release(d.Mark())
	j.group()
	for wave := range j.waves {
		j.multiply(wave)
		j.addWave()
	}
	return out
}

func (d *Device) beginExperts(op *device.Mixture, x, out grid) *expertJob {
	j := &d.experts
	j.device, j.op, j.x, j.out = d, op, x, out
	sized(&j.experts, x.rows()*op.Used)
	sized(&j.weights, x.rows()*op.Used)
	return j
}

// route chooses each row's experts, and pushes the output, which so far has the shared expert's part.
func (d *Device) route(x device.Buffer, op *device.Mixture) (device.Buffer, *expertJob) {
	out, dst := d.push(x.Rows, x.Cols)
	j := d.beginExperts(op, d.grid(x), dst)
	for j.firstRow = 0; j.firstRow < x.Rows; j.firstRow += BlockRows {
		mark, rows := d.Mark(), min(BlockRows, x.Rows-j.firstRow)
		j.projected = d.project(d.Rows(x, j.firstRow, rows), op.Shared.Gate, op.Shared.Up, op.SharedGate, op.Router)
		d.finishFeedForward(dst.window(j.firstRow, rows), j.projected, &op.Shared)
		d.run((*routeJob)(j), rows)
		d.Release(mark)
	}
	return out, j
}

func (j *routeJob) Do(w *worker, piece int) {
	row, used, projected := j.firstRow+piece, j.op.Used, j.projected.row(piece)
	scores := projected[len(projected)-j.op.Router.Rows:]
	experts, weights := j.experts[row*used:][:used], j.weights[row*used:][:used]
	w.best(experts, scores)
	for i, expert := range experts {
		weights[i] = scores[expert]
	}
	w.Scale(weights, weights, 1/w.Exp(weights))
	w.Scale(j.out.row(row), j.out.row(row), kernel.Logistic(projected[2*j.op.Shared.Gate.Rows]))
}

// skipRow takes a row's choices away.
func (j *expertJob) skipRow(row int) {
	for i := range j.op.Used {
		j.experts[row*j.op.Used+i] = -1
	}
}

// group sorts the choices by expert, and lists each expert's tokens in tiles. It leaves out choices of a negative
// expert.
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
			tokens := evenTile(end-place, quantisedTokens)
			j.groups = append(j.groups, expertPiece{
				expert: expert, place: place, tokens: tokens, last: place+tokens == end,
			})
			place += tokens
		}
	}
	places, rows := sized(&j.places, len(j.experts)), sized(&j.rows, len(j.experts))
	for choice, expert := range j.experts {
		if expert >= 0 {
			places[choice] = counts[expert]
			rows[counts[expert]] = int32(choice / j.op.Used)
			counts[expert]++
		}
	}
}

// waves pushes room for a wave's results, and yields the groups of each wave in turn.
func (j *expertJob) waves(yield func([]expertPiece) bool) {
	room := min(len(j.experts), BlockRows*j.op.Used)
	j.hidden = j.device.temporary(room, j.op.Experts.Gate.Rows)
	j.results = j.device.temporary(room, j.x.cols)
	for groups := j.groups; len(groups) > 0; {
		j.firstPlace = groups[0].place
		n := 0
		for ; n < len(groups) && groups[n].place+groups[n].tokens <= j.firstPlace+room; n++ {
			j.endPlace = groups[n].place + groups[n].tokens
		}
		if !yield(groups[:n]) {
			return
		}
		groups = groups[n:]
	}
}

// multiply fills in the results of some of the wave's groups.
func (j *expertJob) multiply(groups []expertPiece) {
	j.device.run((*gateUpJob)(j), j.cut(groups, j.op.Experts.Gate))
	j.device.run((*downJob)(j), j.cut(groups, j.op.Experts.Down))
}

// failGroup notes that a group's expert can't be read, and gives its rows results that are at least finite.
func (j *expertJob) failGroup(group expertPiece, failed []error, err error) {
	clear(j.results.window(group.place-j.firstPlace, group.tokens).values)
	for _, row := range j.rows[group.place:][:group.tokens] {
		failed[row] = err
	}
}

// cut divides the groups' products with a matrix into pieces, and returns their number.
func (j *expertJob) cut(groups []expertPiece, m *device.Weight) int {
	j.pieces = j.pieces[:0]
	rowBytes, leftCost := m.Type.RowBytes(m.Cols), 0
	for _, group := range groups {
		leftCost += m.Rows * group.rowCost()
	}
	for _, piece := range groups {
		for ; piece.first < m.Rows; piece.first += piece.rows {
			leftBytes := leftCost / piece.rowCost() * rowBytes
			piece.rows = min(m.Rows-piece.first, j.device.stripRows(leftBytes, rowBytes, streamedStripBytes))
			j.pieces = append(j.pieces, piece)
			leftCost -= piece.rows * piece.rowCost()
		}
	}
	return len(j.pieces)
}

// rowCost is the time for one row of weights, in that for one token. Reading and unpacking them takes as long as four.
func (p *expertPiece) rowCost() int { return 4 + p.tokens }

func (p *expertPiece) strip(d *Device, m *device.Weight) kernel.Matrix {
	if p.packed != nil {
		return expertcache.Matrix(d.experts.op, m, p.packed).Strip(p.first, p.rows)
	}
	return d.matrix(m, p.expert).Strip(p.first, p.rows)
}

func (j *gateUpJob) Do(w *worker, piece int) {
	p, op, cols := &j.pieces[piece], &j.op.Experts, j.x.cols
	needed := formsFor(op.Gate, op.Up)
	x := w.newTile(needed, p.tokens, cols)
	if needed.floats {
		x.floats = sized(&w.floats[0], p.tokens*cols)
	}
	for t, row := range j.rows[p.place:][:p.tokens] {
		w.round(&x, t, j.x.row(int(row)))
		if needed.floats {
			copy(x.floats[t*cols:], j.x.row(int(row)))
		}
	}
	both := grid{sized(&w.floats[1], p.tokens*2*p.rows), 2 * p.rows}
	w.multiply(both.values, both.cols, p.strip(j.device, op.Gate), x)
	w.multiply(both.values[p.rows:], both.cols, p.strip(j.device, op.Up), x)
	hidden := j.hidden.window(p.place-j.firstPlace, p.tokens)
	for t := range p.tokens {
		w.Silu(hidden.row(t)[p.first:][:p.rows], both.row(t), both.row(t)[p.rows:])
	}
}

func (j *downJob) Do(w *worker, piece int) {
	p, down := &j.pieces[piece], j.op.Experts.Down
	hidden := j.hidden.window(p.place-j.firstPlace, p.tokens)
	x := w.newTile(formsFor(down), p.tokens, down.Cols)
	x.floats = hidden.values
	for t := range p.tokens {
		w.round(&x, t, hidden.row(t))
	}
	w.multiply(j.results.values[(p.place-j.firstPlace)*down.Rows+p.first:], down.Rows, p.strip(j.device, down), x)
}

// addWave adds the wave's results to their rows of the output.
func (j *expertJob) addWave() { j.device.run((*addJob)(j), j.x.rows()) }

func (j *addJob) Do(w *worker, row int) {
	for choice := row * j.op.Used; choice < (row+1)*j.op.Used; choice++ {
		if place := int(j.places[choice]); j.experts[choice] >= 0 && j.firstPlace <= place && place < j.endPlace {
			w.AddScaled(j.out.row(row), j.results.row(place-j.firstPlace), j.weights[choice])
		}
	}
}
