package vulkan

import (
	"fmt"

	"strata/internal/engine/device"
)

const (
	// attentionTile positions are taken at a time.
	attentionTile = groupThreads / 4
	// A few rows' positions are split so that there are busyGroups workgroups, but into no more than mostSplits.
	busyGroups, mostSplits = 512, 32
	// A workgroup takes as many heads as fit in its threads' registers, and their queries in shared memory.
	mostHeads, mostQueryValues = 16, 4096
	// scoreBytes bounds the memory for the indexer's scores, which grows with the context.
	scoreBytes = 32 << 20
	// leastReach keeps a short sequence's dispatches the same while it grows.
	leastReach = 512
)

// attending is one call of Attention.
type attending struct {
	*Device
	op     *device.Attention
	x      grid
	shape  constants
	frames *frames // nil if pages are in VRAM
	// reach is at least the longest span's end. It is a power of two, so that it changes seldom.
	reach int
	// chosen has the blocks of each row that has more than it may attend to.
	chosen region
}

// keyBytes is the size of the keys and values in a layer's part of a page. The block keys follow.
func keyBytes(op *device.Attention) int {
	return 2 * op.KeyHeads * device.PagePositions * op.Cache.RowBytes(op.Width)
}

func (a *attending) cached() access { return part(pages, a.op.PageOffset, keyBytes(a.op)) }

func (a *attending) blockKeys() access {
	return part(pages, a.op.PageOffset+keyBytes(a.op), a.op.PageBytes()-keyBytes(a.op))
}

// cache gives a shader's Cache, which it changes or only reads.
func (a *attending) cache(b builder, changes bool) builder {
	var f frames
	if a.frames != nil {
		f = *a.frames
	}
	if changes {
		b.writes(a.cached())
	}
	// The frames and their tags count as part of the pages.
	return b.reads(a.cached()).in(a.batch.table).in(a.batch.pages).constant(f.keys.address()).in(f.tags).numbers(a.op.PageOffset, f.count)
}

// Attention implements device.Operations.
func (d *Device) Attention(x device.Buffer, op *device.Attention, spans []device.Span) device.Buffer {
	out, dst := d.push(x.Rows, op.Heads*op.Width, bothForms)
	defer d.unwind(d.work.top)
	a := attending{Device: d, op: op, x: d.grid(x), frames: d.framesFor(op)}
	a.shape = constants{op.Width, op.Heads, op.KeyHeads, int(op.Cache), flag(op.Gated), ownValues, 0, 1, 1}
	end := 0
	for _, s := range d.describe(spans).spans {
		end = max(end, s.Position+s.Rows)
	}
	a.reach = powerOfTwo(max(end, leastReach))
	visible, keys := a.reach, ring{}
	if index := op.Indexer; index != nil {
		a.shape[5], a.shape[6], a.shape[7], a.shape[8] = index.Width, index.Heads, index.BlockPositions, index.Blocks
		visible = min(visible, (index.Blocks+1)*index.BlockPositions)
		keys = ring{d.batch.table, a.x, x.Cols - index.Width, index.StateOffset, index.StateBytes() / 4 / index.Width, index.Width}
	}
	if op.Width%ownValues != 0 || a.shape[5]%ownValues != 0 || op.Width > mostQueryValues || a.shape[5]*a.shape[6] > mostQueryValues {
		d.fail(fmt.Errorf("the GPU's attention needs heads of a multiple of %d numbers, up to %d; use --device cpu", ownValues, mostQueryValues))
		return out
	}

	queries := a.store()
	if op.Indexer != nil {
		a.index(keys, end/op.Indexer.BlockPositions > op.Indexer.Blocks)
	}
	partials, splits := a.mix(queries, visible)
	d.fill("attention_output", a.shape, dst).in(partials).in(a.x.floats).numbers(splits, 0).ring(keys).writes(keys.state())
	return out
}

// turning is the shape with the constants of shaders/head.glsl.
func (a *attending) turning() constants {
	c := a.shape
	c[9], c[10] = len(a.op.Rope.Frequencies), flag(a.op.Rope.Adjacent)
	return c
}

// store writes the keys and values to the cache, and returns the queries.
func (a *attending) store() region {
	op := a.op
	queries, turns := a.take(&a.work, 4*a.x.rows*op.Heads*op.Width), a.rotate(op.Rope, 0)
	a.cache(a.dispatch("attention_store", a.turning(), a.subgroups(op.Heads+2*op.KeyHeads), a.x.rows, 1), true).
		in(a.x.floats).out(queries).in(turns).constant(a.vector(op.QueryNorm.Weight)).constant(a.vector(op.KeyNorm.Weight)).
		float(op.QueryNorm.Epsilon).float(op.KeyNorm.Epsilon)
	return queries
}

// index stores the keys of the blocks that the batch completes, and then chooses each row's blocks.
func (a *attending) index(keys ring, chooses bool) {
	op, index, rows := a.op, a.op.Indexer, a.x.rows
	queries, turns, blockTurns := a.take(&a.work, 4*rows*index.Heads*index.Width), a.rotate(op.Rope, 0), a.rotate(op.Rope, index.BlockPositions-1)
	list, offset := a.batch.pages, int(a.blockKeys().from)
	if a.frames != nil {
		list, offset = a.copyBlockKeys(), 0
	}
	a.dispatch("index_store", a.turning(), a.subgroups(index.Heads+1), rows, 1).writes(a.blockKeys()).reads(keys.state()).ring(keys).
		in(a.x.floats).out(queries).in(turns).in(blockTurns).constant(a.vector(index.QueryNorm.Weight)).constant(a.vector(index.KeyNorm.Weight)).
		in(a.batch.pages).in(list).numbers(int(a.blockKeys().from), offset).float(index.QueryNorm.Epsilon).float(index.KeyNorm.Epsilon)
	if a.chosen = a.take(&a.work, 4*rows*index.Blocks); !chooses {
		return
	}
	defer a.unwind(a.work.top)
	blocks := a.reach / index.BlockPositions
	rowWork := blocks * index.Heads * index.Width
	step := max(1, min(rows, int(min(scoreBytes, a.limits.bufferBytes))/(4*blocks), int(a.limits.work)/rowWork))
	scores := a.take(&a.work, 4*step*blocks)
	for first := 0; first < rows; first += step {
		count := min(step, rows-first)
		a.dispatch("index_score", a.shape, min(ceilDiv(blocks, attentionTile), ceilDiv(4*busyGroups, count)), count, 1).costs(count*rowWork).
			reads(a.blockKeys()).in(a.batch.table).in(list).in(queries).out(scores).numbers(offset, first, blocks)
		a.dispatch("index_choose", a.shape, count, 1, 1).in(a.batch.table).in(scores).out(a.chosen).numbers(first, blocks)
	}
}

// mix attends to at most visible positions a row, and returns each head's partial results.
func (a *attending) mix(queries region, visible int) (partials region, splits int) {
	op, rows := a.op, a.x.rows
	together := min(op.Heads/op.KeyHeads, mostHeads, mostQueryValues/op.Width)
	for op.Heads/op.KeyHeads%together != 0 {
		together--
	}
	groups, shape := op.Heads/together, a.shape
	shape[9] = together
	splits = max(1, min(busyGroups/(rows*groups), ceilDiv(visible, attentionTile), mostSplits))
	partials = a.take(&a.work, 4*rows*op.Heads*splits*(op.Width+4))

	// This runs well below the speed of a product.
	const slowness = 4
	rowWork := slowness * 2 * visible * op.Heads * op.Width
	step, family := max(1, int(a.limits.work)/rowWork), a.newFamily()
	for first := 0; first < rows; first += step {
		count := min(step, rows-first)
		if a.frames != nil {
			a.cache(a.dispatch("attention_fetch", a.shape, min(a.subgroups(visible), ceilDiv(busyGroups, count)), count, 1), true).in(a.chosen).numbers(first)
		}
		a.cache(a.dispatch("attention_mix", shape, splits, groups, count), false).among(family).costs(count * rowWork).
			in(queries).in(a.chosen).out(partials).numbers(first)
	}
	return partials, splits
}
