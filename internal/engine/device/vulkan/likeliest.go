package vulkan

import "strata/internal/engine/device"

// tileEntry is a tile as shaders/product.glsl reads it.
type tileEntry struct {
	offset             uint64
	firstPlace, places uint32
}

// Likeliest implements device.Operations.
func (d *Device) Likeliest(x device.Buffer, output *device.Weight, among device.Shortlist) device.Buffer {
	const parts, candidateCols = device.VocabularyParts, 4
	out, dst := d.push(x.Rows, 2, onlyFloats)
	defer d.unwind(d.work.top)
	logits := d.temporary(x.Rows, output.Rows, onlyFloats)
	candidates := d.temporary(x.Rows, parts*candidateCols, onlyFloats)
	var tiles region
	if output.Rows%parts == 0 && len(d.weights[output.Index].strips) == 1 {
		tiles = d.multiplyParts(logits, d.grid(x), output, among)
	} else {
		d.multiply(logits, d.grid(x), output)
	}
	d.dispatch("likeliest", constants{flag(false)}, parts, x.Rows, 1).
		in(logits.floats).out(candidates.floats).in(tiles).numbers(output.Rows, device.PartTokens(output.Rows))
	d.dispatch("likeliest", constants{flag(true)}, 1, x.Rows, 1).
		in(candidates.floats).out(dst.floats).in(region{}).numbers(parts, parts)
	return out
}

// multiplyParts computes the logits of some parts of the vocabulary, as if each were an expert that every row chose. It
// returns the tiles, which begin with one for each part. They are in memory, so another shortlist needs no recording.
func (d *Device) multiplyParts(logits, x grid, output *device.Weight, among device.Shortlist) region {
	const parts = device.VocabularyParts
	part := d.weights[output.Index].strips[0]
	part.rows /= parts
	p := product{
		dst: grid{floats: logits.floats, rows: x.rows * parts, cols: part.rows}, x: d.rounded(x, output),
		tokens: streamedTokensFor(x.rows), divisor: parts, family: d.newFamily(),
	}
	p.tileCount = parts * ceilDiv(x.rows, p.tokens)

	var tiles []tileEntry
	tiles, p.tiles = stage[tileEntry](d, p.tileCount, tileBytes)
	for i := range tiles {
		number, first := i%parts, i/parts*p.tokens
		tiles[i] = tileEntry{
			offset:     uint64(number * part.rows * output.Type.RowBytes(output.Cols)),
			firstPlace: uint32(number*x.rows + first),
			places:     uint32(min(p.tokens, x.rows-first) * int(among>>number&1)),
		}
	}
	var order []int32
	order, p.order = stage[int32](d, parts*x.rows, 4)
	for place := range order {
		order[place] = int32(place%x.rows*parts + place/x.rows)
	}
	d.multiplyStrips(&p, []strip{part}, part.rows)
	return p.tiles
}

// streamedTokensFor is how many tokens share one reading of the weights in a product of a few rows.
func streamedTokensFor(rows int) int {
	if rows == 1 {
		return 1
	}
	return streamedTokens
}
