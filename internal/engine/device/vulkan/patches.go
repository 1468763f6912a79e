package vulkan

import (
	"fmt"

	"strata/internal/engine/device"
)

// Attention over a picture's patches: see shaders/patches.glsl.

const (
	// A workgroup takes one head of patchRows rows, and patchTile keys at a time.
	patchRows, patchTile = 64, 32
	// Shared memory has room for heads of widestPatchHead numbers, and on the matrix units of widestHalvedHead. There,
	// they are padded to a multiple of patchPadding.
	widestPatchHead, widestHalvedHead, patchPadding = 256, 96, 16
)

// CheckTowerHeads reports a width of a tower's heads that the shaders can't take.
func CheckTowerHeads(width int) error {
	if width%4 != 0 || width > widestPatchHead {
		return fmt.Errorf("the GPU needs heads of a multiple of 4 numbers, up to %d, and the tower's have %d",
			widestPatchHead, width)
	}
	return nil
}

// inHalves reports whether a cache is of float16, for the matrix units.
func (t *visionTower) inHalves(cache device.PatchCache) bool {
	s := t.d.limits.matrix
	return t.d.rounds && s.M > 0 && patchPadding%s.N == 0 && patchPadding%s.K == 0 && cache.Width <= widestHalvedHead
}

func (t *visionTower) patchShape(cache device.PatchCache) constants {
	t.d.fail(CheckTowerHeads(cache.Width))
	return constants{cache.Width, flag(t.inHalves(cache))}
}

func (t *visionTower) tiles(cache device.PatchCache) region {
	return t.workspace.slice(4*cache.Offset, 4*cache.Numbers())
}

func (t *visionTower) Remember(cache device.PatchCache, first int, keys, values device.Grid) {
	end, width := first+keys.Rows, cache.Width
	if end == cache.Patches {
		end = roundUp(end, patchTile)
	}
	if t.inHalves(cache) {
		width = roundUp(width, patchPadding)
	}
	total := (end - first) * cache.Heads * width
	t.d.folded("tower_store", t.patchShape(cache), total).out(t.tiles(cache)).numbers(cache.Patches, cache.Heads).
		in(t.grid(keys).floats).in(t.grid(values).floats).numbers(first, keys.Rows, total)
}

func (t *visionTower) Attend(dst, queries device.Grid, cache device.PatchCache) {
	d, shader, c := t.d, "tower_attend", t.patchShape(cache)
	if t.inHalves(cache) {
		shader = "tower_attend_cooperative"
		c[2], c[3], c[4] = d.limits.matrix.M, d.limits.matrix.N, d.limits.matrix.K
	}
	// This takes about so many times as long for a multiplication as a matrix product does.
	const slowness = 2
	rowMadds := 2 * cache.Patches * queries.Cols
	step := max(1, int(d.limits.work)/(slowness*rowMadds*patchRows)) * patchRows
	for first := 0; first < queries.Rows; first += step {
		rows := min(step, queries.Rows-first)
		d.dispatch(shader, c, ceilDiv(rows, patchRows), cache.Heads, 1).
			costs(slowness*rows*rowMadds).multiplies(rows*rowMadds).
			in(t.tiles(cache)).numbers(cache.Patches, cache.Heads).
			out(t.grid(dst.Window(first, rows)).floats).in(t.grid(queries.Window(first, rows)).floats).numbers(rows)
	}
}
