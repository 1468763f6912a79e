package tower

import (
	"slices"

	"strata/internal/engine/device"
)

// stage is work that every row of a picture must finish before the next stage begins. Its rows are independent of each
// other, so it can be cut anywhere without changing a bit.
type stage struct {
	rows, maxRows int
	rowWork       int64 // in multiply-adds
	run           func(j *Job, first, rows int)
}

// sliceRows is as many rows as a budget of work allows, in whole tiles of any back end if there is room for them.
func (s stage) sliceRows(budget int64) int {
	const tileRows = 4 * device.PatchMultiple
	rows, multiple := int(budget/s.rowWork), device.PatchMultiple
	if rows > tileRows {
		multiple = tileRows
	}
	return min(max(rows/multiple, 1)*multiple, s.maxRows)
}

func workOf(ops ...device.Linear) (total int64) {
	for _, op := range ops {
		total += int64(op.Weight.Rows) * int64(op.Weight.Cols)
	}
	return total
}

// stages are the tower's forward pass.
func (t *Tower) stages(tokens int) []stage {
	patches := tokens * t.tokenPatches()
	attention := 2 * int64(patches) * int64(t.hidden)
	all := []stage{{patches, sliceRows, workOf(t.patches), (*Job).embed}}
	for i := range t.layers {
		l := &t.layers[i]
		all = append(all,
			stage{patches, sliceRows, workOf(l.key, l.value), l.remember},
			stage{patches, sliceRows, workOf(l.query, l.out) + attention, l.attend},
			stage{patches, sliceRows, workOf(l.feedForward.up, l.feedForward.down), l.feed})
	}
	return append(all, stage{tokens, t.mergerRows(), workOf(t.merger.up, t.merger.down), (*Job).merge})
}

// embed starts the residual with each patch's position and pixels.
func (j *Job) embed(first, rows int) {
	x, pixels := j.residual.Window(first, rows), shaped(j.wide, rows, j.tower.patchNumbers())
	j.write(x, first, func(dst []float32, patch int) { j.picture.position(dst, patch, j.encoder.table) })
	j.write(j.turns.Window(first, rows), first, j.picture.turns)
	j.write(pixels, first, j.picture.patch)
	j.device.AddLinear(x, pixels, &j.tower.patches)
}

// write fills dst with a row for each patch from first on.
func (j *Job) write(dst device.Grid, first int, fill func(dst []float32, patch int)) {
	values := slices.Grow(j.encoder.staged[:0], dst.Numbers())[:dst.Numbers()]
	j.encoder.staged = values
	for i := range dst.Rows {
		fill(values[i*dst.Cols:][:dst.Cols], first+i)
	}
	j.device.Write(dst, values)
}

func (j *Job) norm(first, rows int, op *device.LayerNorm) device.Grid {
	normed := j.normed.Window(0, rows)
	j.device.LayerNorm(normed, j.residual.Window(first, rows), op)
	return normed
}

func (j *Job) linear(room, x device.Grid, op *device.Linear) device.Grid {
	dst := shaped(room, x.Rows, op.Weight.Rows)
	j.device.Linear(dst, x, op)
	return dst
}

func (l *layer) remember(j *Job, first, rows int) {
	x := j.norm(first, rows, &l.norm)
	keys, values := j.linear(j.narrow, x, &l.key), j.linear(j.wide, x, &l.value)
	j.device.Rotate(keys, j.turns.Window(first, rows))
	j.device.Remember(j.cache, first, keys, values)
}

// attend norms its rows again, which costs next to nothing and spares the room for all the queries.
func (l *layer) attend(j *Job, first, rows int) {
	queries := j.linear(j.narrow, j.norm(first, rows, &l.norm), &l.query)
	j.device.Rotate(queries, j.turns.Window(first, rows))
	mixed := shaped(j.wide, rows, j.tower.hidden)
	j.device.Attend(mixed, queries, j.cache)
	j.device.AddLinear(j.residual.Window(first, rows), mixed, &l.out)
}

func (l *layer) feed(j *Job, first, rows int) {
	f := &l.feedForward
	inner := j.linear(j.wide, j.norm(first, rows, &f.norm), &f.up)
	j.device.AddLinear(j.residual.Window(first, rows), inner, &f.down)
}

// merge makes tokens. The patches of one are neighbours in the residual, so their rows are already joined.
func (j *Job) merge(first, tokens int) {
	f, n := &j.tower.merger, j.tower.tokenPatches()
	joined := shaped(j.norm(first*n, tokens*n, &f.norm), tokens, n*j.tower.hidden)
	embeddings := j.linear(j.narrow, j.linear(j.wide, joined, &f.up), &f.down)
	j.err = j.device.Read(j.embeddings[first*j.tower.Width:][:tokens*j.tower.Width], embeddings)
}
