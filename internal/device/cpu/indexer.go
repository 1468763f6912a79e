package cpu

import (
	"strata/internal/device"
	"strata/internal/device/cpu/kernel"
)

// blocksAtOnce keeps the heads' products in the first-level cache until they are summed.
const blocksAtOnce = 512

// indexJob stores the keys of the blocks that a batch completes, and then chooses each row's blocks.
type indexJob struct {
	*attentionJob
	chosen []int32
}

type blockKeyJob indexJob

// fullBlocks counts the blocks that are complete at a position.
func fullBlocks(index *device.Indexer, position int) int {
	return (position + 1) / index.BlockPositions
}

func (j *indexJob) run(attention *attentionJob) {
	j.attentionJob = attention
	j.device.pool.Run((*blockKeyJob)(j), len(j.spans))
	for _, span := range j.spans {
		if index := j.op.Indexer; fullBlocks(index, span.Position+span.Rows-1) > index.Blocks {
			sized(&j.chosen, j.x.rows()*index.Blocks)
			j.device.pool.Run(j, j.x.rows())
			return
		}
	}
}

func (j *indexJob) chosenBlocks(row int) []int32 {
	return j.chosen[row*j.op.Indexer.Blocks:][:j.op.Indexer.Blocks]
}

// blockKey is in the page of the block's last position, so that a full page never changes.
func (j *attentionJob) blockKey(span *device.Span, block int) []byte {
	index := j.op.Indexer
	last := (block+1)*index.BlockPositions - 1
	place := last % device.PagePositions / index.BlockPositions
	return j.page(span, last)[2*j.op.KeyHeads*j.valueOffset()+place*j.op.Cache.RowBytes(index.Width):]
}

func (j *blockKeyJob) Do(w *worker, piece int) {
	index, span := j.op.Indexer, &j.spans[piece]
	sum, key := state(span, index.StateOffset, index.StateBytes()), sized(&w.floats[0], index.Width)
	for i := range span.Rows {
		w.AddScaled(sum, j.x.row(span.First + i)[j.x.cols-index.Width:], 1)
		if end := span.Position + i + 1; end%index.BlockPositions == 0 {
			w.Scale(key, sum, 1/float32(index.BlockPositions))
			clear(sum)
			j.device.norm(index.KeyNorm).apply(w, key, key)
			w.rotation.moveTo(j.op.Rope, end-index.BlockPositions)
			w.rotation.turn(key)
			w.Store(j.blockKey(span, end/index.BlockPositions-1), j.op.Cache, key)
		}
	}
}

func (j *indexJob) Do(w *worker, row int) {
	index := j.op.Indexer
	span, position := j.locate(row)
	blocks := fullBlocks(index, position)
	if blocks <= index.Blocks {
		return
	}
	scratch := sized(&w.floats[0], index.Heads*(index.Width+blocksAtOnce))
	queries, products := grid{scratch[:index.Heads*index.Width], index.Width}, grid{scratch[index.Heads*index.Width:], blocksAtOnce}
	for h := range index.Heads {
		j.device.norm(index.QueryNorm).apply(w, queries.row(h), j.x.row(row)[j.x.cols-(index.Heads+1-h)*index.Width:])
		j.rotations[row].turn(queries.row(h))
	}
	scores := sized(&w.floats[1], blocks)
	clear(scores)
	for first := 0; first < blocks; first += blocksAtOnce {
		keys := sized(&w.cacheRows, min(blocksAtOnce, blocks-first))
		for i := range keys {
			keys[i] = &j.blockKey(span, first+i)[0]
		}
		w.Score(products.values, products.cols, queries.values, index.Width, kernel.Cached{Type: j.op.Cache, Rows: keys})
		for h := range index.Heads {
			w.AddPositive(scores[first:][:len(keys)], products.row(h))
		}
	}
	w.ranking.best(j.chosenBlocks(row), scores)
}
