package tower

import "strata/internal/engine/device"

// sliceRows is the most patches that one operation takes.
const sliceRows = 1024

// workspace is the layout of a device's workspace for one picture. Only the residual, the turns and one layer's keys
// and values grow with the picture. The rest is room for a slice.
type workspace struct {
	residual, turns device.Grid
	cache           device.PatchCache
	// Each of these holds a slice's rows of several shapes in turn.
	normed, narrow, wide device.Grid
	numbers              int
}

// layOut needs no more numbers for fewer tokens.
func (t *Tower) layOut(tokens int) (w workspace) {
	take := func(numbers int) (offset int) {
		offset = w.numbers
		w.numbers += (numbers + device.GridAlignment - 1) / device.GridAlignment * device.GridAlignment
		return offset
	}
	grid := func(rows, cols int) device.Grid {
		return device.Grid{Offset: take(rows * cols), Rows: rows, Cols: cols}
	}
	patches := tokens * t.tokenPatches()
	w.residual = grid(patches, t.hidden)
	w.turns = grid(patches, t.HeadWidth())
	w.cache = device.PatchCache{Patches: patches, Heads: t.heads, Width: t.HeadWidth()}
	w.cache.Offset = take(w.cache.Numbers())

	// The merger's rows are tokens, and have the room of as many patches as they are made of.
	perPatch := func(cols int) int { return (cols + t.tokenPatches() - 1) / t.tokenPatches() }
	rows := min(patches, max(sliceRows, t.mergerRows()*t.tokenPatches()))
	w.normed = grid(rows, t.hidden)
	w.narrow = grid(rows, max(t.hidden, perPatch(t.Width)))
	w.wide = grid(rows, max(t.hidden, t.inner, t.patchNumbers(), perPatch(t.merger.up.Weight.Rows)))
	return w
}

// mergerRows is the most tokens that the merger takes at once.
func (t *Tower) mergerRows() int { return max(1, sliceRows/t.tokenPatches()) }

// shaped is rows of another shape at the start of a grid's room.
func shaped(room device.Grid, rows, cols int) device.Grid {
	return device.Grid{Offset: room.Offset, Rows: rows, Cols: cols}
}
