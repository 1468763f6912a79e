package vulkan

import (
	"slices"

	"strata/internal/engine/device"
	"strata/internal/engine/device/vulkan/vk"
	"strata/internal/files/quant"
)

const (
	// A product of few rows reads the weights once for every streamedTokens. With more, it works in tiles.
	streamedTokens       = 4
	tileRows, tileTokens = 64, 32
	// A dispatch takes up to dispatchStrips. Their rows are bounded so that its workgroups fit along one dimension.
	dispatchStrips, dispatchRows = 4, 1 << 18
	// Fewer than ownPipelineWeights are not worth compiling a pipeline for their shape.
	ownPipelineWeights = 1 << 18
)

// strip is some rows of a matrix, and the column at which a product puts their results.
type strip struct {
	address     uint64
	first, rows int
	col         int
	kind        quant.Type
	// halves is set for float weights that float16 can hold.
	halves bool
}

func typeConstants(t quant.Type) constants { return constants{int(t), t.BlockValues(), t.BlockBytes()} }

// chooseShape picks the largest cooperative matrices that share out a tile evenly among a workgroup's subgroups.
func chooseShape(p *vk.Physical) (best vk.MatrixShape) {
	const depth, mostResults = 64, 2048
	// Lavapipe offers its matrices with subgroups of 16 too, and its compiler then crashes.
	if p.Type == vk.CPU && p.SubgroupSize != 8 {
		return best
	}
	subgroups := groupThreads / p.SubgroupSize
	for _, s := range p.Matrices {
		dividesTile := tileRows%s.M == 0 && tileTokens%s.N == 0 && depth%s.K == 0 && s.K%8 == 0
		sharesEvenly := tileRows/s.M*(tileTokens/s.N)%subgroups == 0
		if dividesTile && sharesEvenly && subgroups*s.M*s.N <= mostResults && s.M*s.N*s.K > best.M*best.N*best.K {
			best = s
		}
	}
	return best
}

// product is what the dispatches of one multiplication share.
type product struct {
	dst, x grid
	// A tile has up to tokens tokens.
	tokens, tileCount int
	// These are for experts: see shaders/product.glsl.
	tiles, order region
	divisor      int
	family       int
}

// MatMul implements device.Operations.
func (d *Device) MatMul(x device.Buffer, matrices []*device.Weight) device.Buffer {
	out, dst := d.push(x.Rows, totalRows(matrices), onlyFloats)
	d.multiply(dst, d.grid(x), matrices...)
	return out
}

func totalRows(matrices []*device.Weight) (rows int) {
	for _, m := range matrices {
		rows += m.Rows
	}
	return rows
}

// project is MatMul into a temporary.
func (d *Device) project(x grid, matrices ...*device.Weight) grid {
	dst := d.temporary(x.rows, totalRows(matrices), onlyFloats)
	d.multiply(dst, x, matrices...)
	return dst
}

// rounded returns x with its int8 form too, if the matrices need that. It may take a temporary.
func (d *Device) rounded(x grid, matrices ...*device.Weight) grid {
	if formsFor(matrices...).runs && x.runs.size == 0 {
		runs := d.temporary(x.rows, x.cols, forms{runs: true})
		d.fill("gather", constants{}.byFours(x.cols), runs).in(x.floats).in(region{})
		x.runs = runs.runs
	}
	return x
}

func (d *Device) multiply(dst, x grid, matrices ...*device.Weight) {
	defer d.unwind(d.work.top)
	p := product{dst: dst, x: d.rounded(x, matrices...), tokens: tileTokens, divisor: 1}
	if x.rows <= d.tuning.FewRows {
		p.tokens = streamedTokensFor(x.rows)
	}
	p.tileCount = ceilDiv(x.rows, p.tokens)
	d.runProduct(&p, matrices...)
}

// runProduct gives each type's strips to as few dispatches as it can.
func (d *Device) runProduct(p *product, matrices ...*device.Weight) {
	strips := d.strips[:0]
	col := 0
	for _, m := range matrices {
		for _, s := range d.weights[m.Index].strips {
			s.col = col + s.first
			strips = append(strips, s)
		}
		col += m.Rows
	}
	slices.SortStableFunc(strips, func(a, b strip) int { return int(a.kind) - int(b.kind) })
	d.strips = strips // to reuse its room
	p.family = d.newFamily()
	for len(strips) > 0 {
		n, rows := 1, strips[0].rows
		for _, next := range strips[1:min(len(strips), dispatchStrips)] {
			if next.kind != strips[0].kind || rows+next.rows > dispatchRows {
				break
			}
			n++
			rows += next.rows
		}
		d.multiplyStrips(p, strips[:n], rows)
		strips = strips[n:]
	}
}

// teamLanes is how many threads share a row: enough for whole cache lines, and more while there are few rows.
func teamLanes(t quant.Type, rows, cols, busyThreads int) int {
	steps := cols / runValues
	if t.IsFloat() {
		steps = cols / 8
	}
	lanes := 8
	for lanes < groupThreads && 2*lanes <= steps && (lanes < 16 || rows*lanes < busyThreads) {
		lanes *= 2
	}
	// Short rows would leave many lanes idle in their last step.
	for lanes > 4 && steps%lanes != 0 && rows*lanes/2 >= busyThreads {
		lanes /= 2
	}
	return lanes
}

func (d *Device) multiplyStrips(p *product, strips []strip, rows int) {
	t, input, cols := strips[0].kind, p.x, p.x.cols
	shader := "product_tiled"
	c := typeConstants(t)
	tokens, tileCount := p.tokens, p.tileCount
	groupRows := tileRows
	lanes := 0
	switch shape := d.limits.matrix; {
	case tokens < tileTokens:
		shader = "product_few"
		lanes = teamLanes(t, rows*tileCount, cols, d.tuning.BusyThreads)
		groupRows = groupThreads / lanes
		if rows*cols >= ownPipelineWeights {
			c[5], c[6], c[7] = cols, lanes, p.divisor
			c[8], c[9] = flag(p.tiles.size > 0), flag(p.order.size > 0)
		}
	case shape.M > 0 && (!t.IsFloat() || allHalves(strips)):
		shader = "product_cooperative"
		if t.IsFloat() {
			defer d.unwind(d.work.top)
			input.floats = d.inHalves(p.x)
		}
		c[5], c[6], c[7] = shape.M, shape.N, shape.K
		// The matrix units are quicker than the weights can be unpacked, so a long prompt takes tiles of more tokens.
		if d.tuning.WideTiles && p.tiles.size == 0 && p.x.rows > 4*tileTokens {
			tokens = 2 * tileTokens
			tileCount = ceilDiv(tileCount, 2)
		}
	}
	c[3] = tokens
	c[4] = flag(cols%4 == 0)
	groups := 0
	for _, s := range strips {
		groups += ceilDiv(s.rows, groupRows)
	}

	tileWork := rows * cols * tokens
	step := max(1, min(int(d.limits.work)/tileWork, maxGroups))
	for first := 0; first < tileCount; first += step {
		count := min(step, tileCount-first)
		x, dst, tiles := input, p.dst, p.tiles
		if tiles.size > 0 {
			tiles = tiles.from(tileBytes * first)
		} else {
			taken := min(count*tokens, x.rows-first*tokens)
			x = x.window(first*tokens, taken)
			dst = dst.window(first*tokens, taken)
		}
		if !t.IsFloat() {
			x.floats = x.runs
		}
		b := d.dispatch(shader, c, groups, count, 1).among(p.family).costs(count*tileWork).
			in(x.floats).out(dst.floats).in(tiles).in(p.order).constant(d.codebooks[t]).
			numbers(cols, dst.cols, x.rows, p.divisor, lanes, 0)
		for _, s := range strips {
			b.constant(s.address).numbers(s.rows, s.col)
		}
		b.multipliesWeights(t, rows*cols*x.rows)
		b.note.weightBytes = int64(rows * t.RowBytes(cols) * flag(first == 0))
		if tiles.size > 0 {
			b.note.name = "experts"
			b.note.weightBytes = 0 // they are counted once their routing is known
		}
	}
}
