package vulkan

import (
	"strata/internal/engine/device"
)

const (
	// tileBytes is the size of a tile in the list that shaders/product.glsl reads.
	tileBytes = 16
	// Up to ungroupedRows, rows seldom share an expert, and sorting the choices would take longer than it saves.
	ungroupedRows = 8
	// tiledChoices an expert, on average, make tiles worth their empty places.
	tiledChoices = 8
	// The matrix units skip most empty places. So from wideChoices on, tiles are twice as wide, and an expert's weights
	// are decoded less often.
	wideChoices = 16
	// mostExperts have a count each in shared memory.
	mostExperts = 4096
)

// routing is a layer's choices in one pass.
type routing struct {
	layer *expertLayer
	op    *device.Mixture
	rows  int
	// These are in VRAM, and told is in RAM: see shaders/route.comp.
	scores                  grid
	tiles, experts, weights region
	table, told             region
}

// Mixture implements device.Operations.
func (d *Device) Mixture(x device.Buffer, op *device.Mixture, failed []error) device.Buffer {
	out, dst := d.push(x.Rows, x.Cols, onlyFloats)
	defer d.unwind(d.work.top)
	if d.fail(checkMixture(op)) {
		return out
	}
	layer := d.experts.layers[op.Index]
	input := d.rounded(d.grid(x), op.SharedGate, op.Router, op.Shared.Gate, op.Shared.Up,
		op.Experts.Gate, op.Experts.Up)
	table, complete := layer.table, layer.complete()
	if layer == d.experts.stream.current {
		table, complete = d.awaitStream(layer)
	}
	r := d.route(input, op, layer, table)

	var meeting handOff
	if !complete {
		meeting = d.beginHandOff(input)
	}
	shared, results := d.runExperts(input, &r)
	var missed region
	if !complete {
		missed = d.finishHandOff(meeting, &r, failed)
	}
	d.combine(mixed{dst, shared, r.scores, results, r.weights, missed, op.Used, d.newFamily()})
	return out
}

func (d *Device) route(x grid, op *device.Mixture, layer *expertLayer, table region) routing {
	choices := x.rows * op.Used
	r := routing{layer: layer, op: op, rows: x.rows, table: table, told: d.take(&d.exchange, 8*choices)}
	r.scores = d.project(x, op.SharedGate, op.Router)
	r.tiles = d.take(&d.work, tileBytes*choices)
	r.experts = d.take(&d.work, 4*choices)
	r.weights = d.take(&d.work, 4*choices)
	b := d.dispatch("route", constants{op.Router.Rows, op.Used}, d.subgroups(x.rows), 1, 1).
		in(r.scores.floats).constant(table.address()).out(r.tiles).out(r.experts).out(r.weights).out(r.told).
		numbers(x.rows)
	b.list.busBytes += r.told.size
	d.experts.routed = append(d.experts.routed, r)
	return r
}

// tile lists the choices of the experts that the GPU has, for a product.
func (d *Device) tile(r *routing) product {
	choices, experts := r.rows*r.op.Used, r.op.Router.Rows
	if r.rows <= ungroupedRows {
		return product{tokens: 1, tileCount: choices, tiles: r.tiles}
	}
	p := product{tokens: streamedTokens}
	routed := r.op.Experts.Matrices()
	onMatrices := d.limits.matrix.M > 0 && !formsFor(routed[:]...).floats
	switch {
	case choices >= wideChoices*experts && onMatrices && d.tuning.WideTiles:
		p.tokens = 2 * tileTokens
	case choices >= tiledChoices*experts:
		p.tokens = tileTokens
	}
	p.tileCount = min(choices, experts+choices/p.tokens)
	p.tiles = d.take(&d.work, tileBytes*p.tileCount)
	p.order = d.take(&d.work, 4*choices)
	d.dispatch("group", constants{experts}, 1, 1, 1).
		in(r.experts).constant(r.table.address()).out(p.tiles).out(p.order).numbers(choices, p.tokens, p.tileCount)
	return p
}

// runExperts returns the shared expert's result for each row, and a result for each choice that the GPU has.
func (d *Device) runExperts(x grid, r *routing) (shared, results grid) {
	common, routed, choices := &r.op.Shared, &r.op.Experts, r.rows*r.op.Used
	p := d.tile(r)
	shared = d.temporary(x.rows, x.cols, onlyFloats)
	results = d.temporary(choices, x.cols, onlyFloats)

	// If the shared expert is as wide as the others, its rows follow theirs, and one dispatch activates them all.
	extra := x.rows * flag(common.Gate.Rows == routed.Gate.Rows)
	both := d.temporary(choices+extra, 2*routed.Gate.Rows, onlyFloats)
	hidden := d.temporary(choices+extra, routed.Gate.Rows, formsFor(routed.Down, common.Down))
	sharedBoth, sharedHidden := both.window(choices, extra), hidden.window(choices, extra)
	if extra == 0 {
		sharedBoth = d.temporary(x.rows, 2*common.Gate.Rows, onlyFloats)
		sharedHidden = d.temporary(x.rows, common.Gate.Rows, formsFor(common.Down))
	}

	d.multiply(sharedBoth, x, common.Gate, common.Up)
	p.dst = both.window(0, choices)
	p.x = x
	p.divisor = r.op.Used
	d.runProduct(&p, routed.Gate, routed.Up)
	d.activate(hidden, both)
	if extra == 0 {
		d.activate(sharedHidden, sharedBoth)
	}
	d.multiply(shared, sharedHidden, common.Down)
	p.dst = results
	p.x = hidden.window(0, choices)
	p.divisor = 1
	d.runProduct(&p, routed.Down)
	return shared, results
}
