package vulkan

import (
	"fmt"

	"strata/internal/engine/device"
)

const (
	// attentionTile positions are taken at a time.
	attentionTile = groupThreads / 4
	// When there are few rows, each row's positions are split among workgroups until there are busyGroups of those, but
	// into no more than mostSplits parts.
	busyGroups, mostSplits = 512, 32
	// A workgroup takes as many heads as fit in its threads' registers, and whose queries fit in shared memory.
	mostHeads, mostQueryValues = 16, 4096
	// A decode step has too few workgroups even so, and gives each only fewHeads.
	fewHeads = 4
	// scoreBytes bounds the memory for the indexer's scores, which grows with the context.
	scoreBytes = 32 << 20
	// scoreBatch scores are loaded at once: see shaders/index_choose.comp.
	scoreBatch = 16
	// leastReach keeps a short sequence's dispatches the same while it grows, so that their recording is reused.
	leastReach = 512
	// A byte takes as long over a slow bus, of 3 GB/s, as busByteWork multiplications do on a slow card.
	busByteWork = 32
)

// attentionCall is one call of Attention.
type attentionCall struct {
	*Device
	op     *device.Attention
	x      grid
	shape  constants
	frames *frames // nil if pages are in VRAM
	// reach is at least the longest span's end. It is a power of two, so that it changes seldom.
	reach int
	// chosen has the indexer's choice of blocks, for each row that has more blocks than it may attend to.
	chosen region
	// pages lists where the batch's keys and values are read from. Some may be in mirrored, a part of the mirror.
	pages, mirrored region
	// fetches is set if some are read from RAM.
	fetches bool
}

// keyBytes is the size of the keys and values in a layer's part of a page. The block keys follow.
func keyBytes(op *device.Attention) int {
	return 2 * op.KeyHeads * device.PagePositions * op.Cache.RowBytes(op.Width)
}

// cached is the layer's keys and values in all pages.
func (a *attentionCall) cached() access { return part(pages, a.op.PageOffset, keyBytes(a.op)) }

func (a *attentionCall) blockKeys() access {
	return part(pages, a.op.PageOffset+keyBytes(a.op), a.op.PageBytes()-keyBytes(a.op))
}

// cache adds the arguments of a shader's Cache struct, and declares that the shader changes it or only reads it.
func (a *attentionCall) cache(b builder, changes bool) builder {
	var f frames
	if a.frames != nil {
		f = *a.frames
	}
	if changes {
		b.writes(a.cached())
	}
	// The frames and their tags need no access of their own, since they are only used together with the pages.
	return b.reads(a.cached()).reads(a.mirrored.extent()).
		in(a.batch.table).in(a.pages).constant(f.keys.address()).in(f.tags).numbers(a.op.PageOffset, f.count)
}

// attentionShape gives the constants that all of attention's shaders share.
func attentionShape(op *device.Attention) constants {
	// Without an indexer, the shaders still need sizes that they can compile with.
	index := &device.Indexer{Width: ownValues, BlockPositions: 1, Blocks: 1}
	if op.Indexer != nil {
		index = op.Indexer
	}
	return constants{
		op.Width, op.Heads, op.KeyHeads, int(op.Cache), flag(op.Gated),
		index.Width, index.Heads, index.BlockPositions, index.Blocks,
	}
}

// headsFit reports whether the shaders can take an attention's heads, and its indexer's.
func headsFit(op *device.Attention) bool {
	if index := op.Indexer; index != nil && (index.Width%ownValues != 0 || index.Width*index.Heads > mostQueryValues) {
		return false
	}
	return op.Width%ownValues == 0 && op.Width <= mostQueryValues
}

// Attention implements device.Operations.
func (d *Device) Attention(x device.Buffer, op *device.Attention, spans []device.Span) device.Buffer {
	out, dst := d.push(x.Rows, op.Heads*op.Width, bothForms)
	defer d.unwind(d.work.top)
	a := attentionCall{Device: d, op: op, x: d.grid(x), shape: attentionShape(op), frames: d.framesFor(op)}
	end := 0
	for _, s := range d.describe(spans).spans {
		end = max(end, s.Position+s.Rows)
	}
	a.reach = powerOfTwo(max(end, leastReach))
	if !headsFit(op) {
		d.fail(fmt.Errorf("the GPU's attention needs heads of a multiple of %d numbers, up to %d; use --device cpu",
			ownValues, mostQueryValues))
		return out
	}

	a.pages = d.batch.pages
	queries := a.store()
	a.fetches = a.frames != nil && !a.fillMirror()
	visible := a.reach
	var keys ring // the indexer's latest, from which it makes a block's key
	if index := op.Indexer; index != nil {
		visible = min(visible, (index.Blocks+1)*index.BlockPositions)
		keys = ring{
			spans: d.batch.table, source: a.x, col: x.Cols - index.Width,
			offset: index.StateOffset, rows: index.StateBytes() / 4 / index.Width, cols: index.Width,
		}
		a.index(keys, end/index.BlockPositions > index.Blocks)
	}
	partials, splits := a.mix(queries, visible)
	d.fill("attention_output", a.shape, dst).
		in(partials).in(a.x.floats).numbers(splits, 0).ring(keys).writes(keys.state())
	return out
}

// ropeShape is the shape with the constants of shaders/head.glsl.
func (a *attentionCall) ropeShape() constants {
	c := a.shape
	c[9] = len(a.op.Rope.Frequencies)
	c[10] = flag(a.op.Rope.Adjacent)
	return c
}

// store writes the keys and values to the KV cache, and returns the queries.
func (a *attentionCall) store() region {
	op := a.op
	queries := a.take(&a.work, 4*a.x.rows*op.Heads*op.Width)
	turns := a.rotate(op.Rope, 0)
	b := a.dispatch("attention_store", a.ropeShape(), a.subgroups(op.Heads+2*op.KeyHeads), a.x.rows, 1)
	a.cache(b, true).
		in(a.x.floats).out(queries).in(turns).
		constant(a.vector(op.QueryNorm.Weight)).constant(a.vector(op.KeyNorm.Weight)).
		float(op.QueryNorm.Epsilon).float(op.KeyNorm.Epsilon)
	return queries
}

// index stores the keys of the blocks that the batch completes. If any row has too many blocks, it then chooses.
func (a *attentionCall) index(keys ring, mustChoose bool) {
	op, index, rows := a.op, a.op.Indexer, a.x.rows
	queries := a.take(&a.work, 4*rows*index.Heads*index.Width)
	turns := a.rotate(op.Rope, 0)
	blockTurns := a.rotate(op.Rope, index.BlockPositions-1)
	// The scores read the block keys at an offset from each address in a list: in the pages, or in their copies.
	list, offset := a.batch.pages, int(a.blockKeys().from)
	if a.frames != nil {
		list, offset = a.copyBlockKeys(), 0
	}
	a.dispatch("index_store", a.ropeShape(), a.subgroups(index.Heads+1), rows, 1).
		writes(a.blockKeys()).reads(keys.state()).
		ring(keys).in(a.x.floats).out(queries).in(turns).in(blockTurns).
		constant(a.vector(index.QueryNorm.Weight)).constant(a.vector(index.KeyNorm.Weight)).
		in(a.batch.pages).in(list).numbers(int(a.blockKeys().from), offset).
		float(index.QueryNorm.Epsilon).float(index.KeyNorm.Epsilon)
	a.chosen = a.take(&a.work, 4*rows*index.Blocks)
	if !mustChoose {
		return
	}

	defer a.unwind(a.work.top)
	blocks := roundUp(a.reach/index.BlockPositions, scoreBatch)
	rowWork := blocks * index.Heads * index.Width
	rowsThatFit := int(min(scoreBytes, a.limits.bufferBytes)) / (4 * blocks)
	step := max(1, min(rows, rowsThatFit, int(a.limits.work)/rowWork))
	scores := a.take(&a.work, 4*step*blocks)
	for first := 0; first < rows; first += step {
		count := min(step, rows-first)
		groups := min(ceilDiv(blocks, attentionTile), ceilDiv(4*busyGroups, count))
		a.dispatch("index_score", a.shape, groups, count, 1).costs(count*rowWork).reads(a.blockKeys()).
			in(a.batch.table).in(list).in(queries).out(scores).numbers(offset, first, blocks)
		a.dispatch("index_choose", a.shape, count, 1, 1).
			in(a.batch.table).in(scores).out(a.chosen).numbers(first, blocks)
	}
}

// mix attends to at most visible positions a row, and returns each head's result for each split of those positions.
func (a *attentionCall) mix(queries region, visible int) (partials region, splits int) {
	op, rows := a.op, a.x.rows
	// A workgroup's heads all share one key head.
	groupHeads := min(op.Heads/op.KeyHeads, mostHeads, mostQueryValues/op.Width)
	if rows*op.Heads/groupHeads*mostSplits < busyGroups/2 {
		groupHeads = min(groupHeads, fewHeads)
	}
	for op.Heads/op.KeyHeads%groupHeads != 0 {
		groupHeads--
	}
	groups := op.Heads / groupHeads
	shape := a.shape
	shape[9] = groupHeads
	shader := "attention_mix"
	if a.onMatrices() {
		shader = "attention_cooperative"
		shape[10], shape[11], shape[12] = a.limits.matrix.M, a.limits.matrix.N, a.limits.matrix.K
	}
	splits = max(1, min(busyGroups/(rows*groups), ceilDiv(visible, attentionTile), mostSplits))
	partials = a.take(&a.work, 4*rows*op.Heads*splits*(op.Width+4))

	// Attention takes about so many times as long for a multiplication as a matrix product does.
	const slowness = 4
	rowWork := slowness * 2 * visible * op.Heads * op.Width
	if a.fetches {
		rowWork += busByteWork * visible * keyBytes(op) / device.PagePositions
	}
	step := max(1, int(a.limits.work)/rowWork)
	family := a.newFamily()
	for first := 0; first < rows; first += step {
		count := min(step, rows-first)
		if a.fetches {
			fetchGroups := min(a.subgroups(visible), ceilDiv(busyGroups, count))
			a.cache(a.dispatch("attention_fetch", a.shape, fetchGroups, count, 1), true).in(a.chosen).numbers(first)
		}
		a.cache(a.dispatch(shader, shape, splits, groups, count), false).among(family).costs(count * rowWork).
			in(queries).in(a.chosen).out(partials).numbers(first)
	}
	return partials, splits
}
