package kernel

import "strata/internal/quant"

const (
	headsAtOnce = 3
	keysAtOnce  = 4
	wideStrip   = 4 * lanes
	// cachedTileValues of the cache stay in the first-level cache while all heads pass over them.
	cachedTileValues = 8 << 10
)

var (
	scoreKernels = [headsAtOnce]func(*float32, int, *float32, int, **byte, int){score1, score2, score3}
	wideMixes    = [headsAtOnce]func(*float32, int, *float32, int, **byte, int, int){mix1By32, mix2By32, mix3By32}
	narrowMixes  = [headsAtOnce]func(*float32, int, *float32, int, **byte, int, int){mix1By8, mix2By8, mix3By8}
)

func rowsInTile(width int) int { return max(1, cachedTileValues/width/keysAtOnce) * keysAtOnce }

func (k *avx2) Score(scores []float32, stride int, queries []float32, width int, keys Cached) {
	if keys.Type != quant.F16 || width%lanes != 0 {
		k.plain.Score(scores, stride, queries, width, keys)
		return
	}
	heads, whole := len(queries)/width, len(keys.Rows)&^(keysAtOnce-1)
	_ = scores[(heads-1)*stride+len(keys.Rows)-1]
	for first, tile := 0, rowsInTile(width); first < whole; first += tile {
		for h := 0; h < heads; h += headsAtOnce {
			kernel := scoreKernels[min(headsAtOnce, heads-h)-1]
			kernel(&scores[h*stride+first], stride, &queries[h*width], width, &keys.Rows[first], min(tile, whole-first)/keysAtOnce)
		}
	}
	if whole == len(keys.Rows) {
		return
	}
	for i := range k.lastKeys {
		k.lastKeys[i] = keys.Rows[min(whole+i, len(keys.Rows)-1)]
	}
	for h := 0; h < heads; h += headsAtOnce {
		n := min(headsAtOnce, heads-h)
		scoreKernels[n-1](&k.ragged[0], keysAtOnce, &queries[h*width], width, &k.lastKeys[0], 1)
		k.copyRagged(scores[h*stride+whole:], stride, len(keys.Rows)-whole, keysAtOnce, n)
	}
}

func (k *avx2) Mix(out []float32, width int, weights []float32, stride int, values Cached, offset int) {
	if values.Type != quant.F16 || width%lanes != 0 {
		k.plain.Mix(out, width, weights, stride, values, offset)
		return
	}
	heads, rows := len(out)/width, len(values.Rows)
	_ = weights[(heads-1)*stride+rows-1]
	for first, tile := 0, rowsInTile(width); first < rows; first += tile {
		for col := 0; col < width; {
			kernels, strip := &wideMixes, wideStrip
			if width-col < wideStrip {
				kernels, strip = &narrowMixes, lanes
			}
			for h := 0; h < heads; h += headsAtOnce {
				kernel := kernels[min(headsAtOnce, heads-h)-1]
				kernel(&out[h*width+col], width, &weights[h*stride+first], stride, &values.Rows[first], min(tile, rows-first), offset+2*col)
			}
			col += strip
		}
	}
}

// Delta keeps the state in strips of columns, each small enough for the first-level cache.
func (k *avx2) Delta(out, state, query, key, value []float32, decay, rate float32) {
	n, col := len(key), 0
	_, _ = state[n*len(out)-1], value[len(out)-1]
	overlap := k.Dot(key, query)
	for ; col+wideStrip <= len(out); col += wideStrip {
		deltaStrip32(&state[col*n], &query[0], &key[0], n, &value[col], &out[col], decay, rate, overlap)
	}
	for ; col+lanes <= len(out); col += lanes {
		deltaStrip8(&state[col*n], &query[0], &key[0], n, &value[col], &out[col], decay, rate, overlap)
	}
	k.plain.Delta(out[col:], state[col*n:], query, key, value[col:], decay, rate)
}
