package cpu

import (
	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/kernel"
)

const (
	// blocksAtOnce keeps the heads' products in the first-level cache until they are summed.
	blocksAtOnce = 512
	// indexRowsAtOnce bounds the memory for scores, which grows with the context.
	indexRowsAtOnce = 32
)

// indexJob stores the keys of the blocks that a batch completes, and then chooses each row's blocks.
type indexJob struct {
	*attentionJob
	chosen []int32

	// The rows being scored.
	first  int
	scores grid
}

type (
	blockKeyJob indexJob
	scoreJob    indexJob
	chooseJob   indexJob
)

// fullBlocks counts the blocks that are complete at a position.
func fullBlocks(index *device.Indexer, position int) int {
	return (position + 1) / index.BlockPositions
}

func (j *indexJob) run(attention *attentionJob) {
	j.attentionJob = attention
	d, index, most := j.device, j.op.Indexer, 0
	d.run((*blockKeyJob)(j), len(j.spans))
	for _, span := range j.spans {
		most = max(most, fullBlocks(index, span.Position+span.Rows-1))
	}
	if most <= index.Blocks {
		return
	}
	sized(&j.chosen, j.x.rows()*index.Blocks)
	j.scores = d.temporary(min(j.x.rows(), indexRowsAtOnce), roundUp(most, blocksAtOnce))
	for j.first = 0; j.first < j.x.rows(); j.first += indexRowsAtOnce {
		d.run((*scoreJob)(j), j.scoredRows()*j.scores.cols/blocksAtOnce)
		d.run((*chooseJob)(j), j.scoredRows())
	}
}

func (j *indexJob) scoredRows() int { return min(j.x.rows()-j.first, indexRowsAtOnce) }

// choices is the number of blocks that a row chooses among, or 0 if it sees them all.
func (j *attentionJob) choices(position int) int {
	if index := j.op.Indexer; index != nil && fullBlocks(index, position) > index.Blocks {
		return fullBlocks(index, position)
	}
	return 0
}

func (j *indexJob) chosenBlocks(row int) []int32 {
	return j.chosen[row*j.op.Indexer.Blocks:][:j.op.Indexer.Blocks]
}

// indexQueries follow the attention heads' in a row of queries.
func (j *attentionJob) indexQueries(row int) []float32 { return j.queries.row(row)[j.out.cols:] }

func (j *attentionJob) prepareIndexQueries(w *worker, row int) {
	index := j.op.Indexer
	for h := range index.Heads {
		query := j.indexQueries(row)[h*index.Width:]
		j.device.norm(index.QueryNorm).apply(w, query, j.x.row(row)[j.x.cols-(index.Heads+1-h)*index.Width:])
		j.rotations[row].turn(query)
	}
}

// blockKeys returns a block's key, and how many keys lie end to end from it. A key is in the page of its block's last
// position, so that a full page never changes.
func (j *attentionJob) blockKeys(span *device.Span, block int) (keys []byte, n int) {
	index := j.op.Indexer
	last := (block+1)*index.BlockPositions - 1
	inPage := last % device.PagePositions
	offset := 2*j.op.KeyHeads*j.valueOffset() + inPage/index.BlockPositions*j.op.BlockKeyType().RowBytes(index.Width)
	return j.page(span, last)[offset:], ceilDiv(device.PagePositions-inPage, index.BlockPositions)
}

func (j *blockKeyJob) Do(w *worker, piece int) {
	index, span := j.op.Indexer, &j.spans[piece]
	raw := newRing(state(span, index.StateOffset, index.StateBytes()), index.Width)
	key := sized(&w.floats[0], index.Width)
	for i := range span.Rows {
		copy(raw.at(span.Position+i), j.x.row(span.First + i)[j.x.cols-index.Width:])
		end := span.Position + i + 1
		if end%index.BlockPositions != 0 {
			continue
		}
		clear(key)
		for position := end - index.BlockPositions; position < end; position++ {
			w.AddScaled(key, raw.at(position), 1/float32(index.BlockPositions))
		}
		j.device.norm(index.KeyNorm).apply(w, key, key)
		w.rotation.moveTo(j.op.Rope, span.Pictures.Locate(end-index.BlockPositions))
		w.rotation.turn(key)
		stored, _ := j.blockKeys(span, end/index.BlockPositions-1)
		w.Store(stored, j.op.BlockKeyType(), key)
	}
}

// Do takes all rows over some blocks before the next blocks, so that neighbouring pieces read the same keys.
func (j *scoreJob) Do(w *worker, piece int) {
	index, rows := j.op.Indexer, (*indexJob)(j).scoredRows()
	row, first := j.first+piece%rows, piece/rows*blocksAtOnce
	span, position := j.locate(row)
	count := min(blocksAtOnce, j.choices(position)-first)
	if count <= 0 {
		return
	}
	keys := kernel.Cached{Type: j.op.BlockKeyType(), Rows: w.cacheRows[:0]}
	for len(keys.Rows) < count {
		run, n := j.blockKeys(span, first+len(keys.Rows))
		keys.Rows = appendRows(keys.Rows, run, min(n, count-len(keys.Rows)), keys.Type.RowBytes(index.Width))
	}
	w.cacheRows = keys.Rows
	products, scores := grid{sized(&w.floats[0], index.Heads*count), count}, j.scores.row(row - j.first)[first:][:count]
	w.Score(products.values, count, j.indexQueries(row), index.Width, keys)
	clear(scores)
	for h := range index.Heads {
		w.AddPositive(scores, products.row(h))
	}
}

func (j *chooseJob) Do(w *worker, piece int) {
	if _, position := j.locate(j.first + piece); j.choices(position) > 0 {
		w.best((*indexJob)(j).chosenBlocks(j.first+piece), j.scores.row(piece)[:j.choices(position)])
	}
}
