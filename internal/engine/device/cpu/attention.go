package cpu

import (
	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/kernel"
)

// A layer's part of a page has, for each key head, its keys and then its values; and last the indexer's block keys.

// attentionJob first writes the batch's keys and values to the cache, and then attends.
type attentionJob struct {
	device *Device
	op     *device.Attention
	spans  []device.Span
	x, out grid

	queries   grid       // normed, turned and scaled
	rotations []rotation // by row
	// headsAtOnce share a pass over their key head's cache.
	headsAtOnce int

	index indexJob
}

type storeJob attentionJob

// Attention implements device.Operations.
func (d *Device) Attention(x device.Buffer, op *device.Attention, spans []device.Span) device.Buffer {
	out, dst := d.push(x.Rows, op.Heads*op.Width)
	defer d.Release(d.Mark())
	j := &d.attention
	j.device, j.op, j.spans, j.x, j.out = d, op, spans, d.grid(x), dst
	queryCols := out.Cols
	if op.Indexer != nil {
		queryCols += op.Indexer.Heads * op.Indexer.Width
	}
	j.queries = d.temporary(x.Rows, queryCols)
	for len(j.rotations) < x.Rows {
		j.rotations = append(j.rotations, rotation{})
	}
	d.run((*storeJob)(j), x.Rows)
	if op.Indexer != nil {
		j.index.run(j)
	}
	// Heads are parted only as far as it takes to give every thread work.
	j.headsAtOnce = op.Heads / op.KeyHeads
	for x.Rows*op.Heads/j.headsAtOnce < d.threads && j.headsAtOnce%2 == 0 {
		j.headsAtOnce /= 2
	}
	d.run(j, x.Rows*op.Heads/j.headsAtOnce)
	return out
}

func (j *attentionJob) locate(row int) (span *device.Span, position int) {
	for i := range j.spans {
		span = &j.spans[i]
		if row < span.First+span.Rows {
			break
		}
	}
	return span, span.Position + row - span.First
}

// page returns the layer's part of the page that holds a position.
func (j *attentionJob) page(span *device.Span, position int) []byte {
	return span.Pages[position/device.PagePositions].(*memory).bytes[j.op.PageOffset:]
}

// valueOffset is the distance from a key to its value.
func (j *attentionJob) valueOffset() int {
	return device.PagePositions * j.op.Cache.RowBytes(j.op.Width)
}

func (j *attentionJob) key(span *device.Span, keyHead, position int) []byte {
	inHead := position % device.PagePositions * j.op.Cache.RowBytes(j.op.Width)
	return j.page(span, position)[2*keyHead*j.valueOffset()+inHead:]
}

func (j *storeJob) Do(w *worker, row int) {
	a, op, width := (*attentionJob)(j), j.op, j.op.Width
	span, position := a.locate(row)
	rotation, x := &j.rotations[row], j.x.row(row)
	rotation.moveTo(op.Rope, span.Pictures.Locate(position))
	for h := range op.Heads {
		query := j.queries.row(row)[h*width:][:width]
		j.device.norm(op.QueryNorm).apply(w, query, x[h*op.QueryCols()/op.Heads:])
		rotation.turn(query)
		w.Scale(query, query, inverseRoot(float32(width)))
	}
	if op.Indexer != nil {
		a.prepareIndexQueries(w, row)
	}
	key := sized(&w.floats[0], width)
	for g := range op.KeyHeads {
		j.device.norm(op.KeyNorm).apply(w, key, x[op.QueryCols()+g*width:])
		rotation.turn(key)
		cached := a.key(span, g, position)
		w.Store(cached, op.Cache, key)
		w.Store(cached[a.valueOffset():], op.Cache, x[op.QueryCols()+(op.KeyHeads+g)*width:][:width])
	}
}

// Do takes all rows for some heads before the next heads, so that neighbouring pieces read the same cache.
func (j *attentionJob) Do(w *worker, piece int) {
	op, width := j.op, j.op.Width
	row, first := piece%j.x.rows(), piece/j.x.rows()*j.headsAtOnce
	cache := kernel.Cached{Type: op.Cache, Rows: j.visible(w, row, first/(op.Heads/op.KeyHeads))}
	scores := grid{sized(&w.floats[0], j.headsAtOnce*len(cache.Rows)), len(cache.Rows)}
	w.Score(scores.values, scores.cols, j.queries.row(row)[first*width:][:j.headsAtOnce*width], width, cache)
	sums := sized(&w.floats[1], j.headsAtOnce)
	for h := range sums {
		sums[h] = w.Exp(scores.row(h))
	}
	outs := grid{j.out.row(row)[first*width:][:j.headsAtOnce*width], width}
	clear(outs.values)
	w.Mix(outs.values, width, scores.values, scores.cols, cache, j.valueOffset())
	for h, sum := range sums {
		out := outs.row(h)
		w.Scale(out, out, 1/sum)
		if op.Gated {
			w.Sigmoid(out, j.x.row(row)[(2*(first+h)+1)*width:], out)
		}
	}
}

// visible lists the keys that a row attends to, in order of position.
func (j *attentionJob) visible(w *worker, row, keyHead int) []*byte {
	span, position := j.locate(row)
	keys, rowBytes := w.cacheRows[:0], j.op.Cache.RowBytes(j.op.Width)
	add := func(from, to int) {
		for from < to {
			n := min(to-from, device.PagePositions-from%device.PagePositions)
			keys = appendRows(keys, j.key(span, keyHead, from), n, rowBytes)
			from += n
		}
	}
	tail := 0
	if index := j.op.Indexer; j.choices(position) > 0 {
		for _, block := range j.index.chosenBlocks(row) {
			add(int(block)*index.BlockPositions, int(block+1)*index.BlockPositions)
		}
		tail = fullBlocks(index, position) * index.BlockPositions
	}
	add(tail, position+1)
	w.cacheRows = keys
	return keys
}

// appendRows lists n rows that lie end to end.
func appendRows(rows []*byte, run []byte, n, rowBytes int) []*byte {
	for i := range n {
		rows = append(rows, &run[i*rowBytes])
	}
	return rows
}
