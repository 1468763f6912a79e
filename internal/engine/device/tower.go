package device

import "context"

// Vision is a back end that can run a vision tower.
type Vision interface {
	// NewTower takes all the memory that a tower needs: room for the weights, each at its own Index, and a workspace of
	// so many numbers. It reads nothing.
	NewTower(weights []*Weight, workspace int) (Tower, error)
}

// Tower is a vision tower's memory on a device, and the operations that the tower is written in.
//
// It has no use for the device's stack of buffers, and its workspace keeps its contents. So passes may begin, go on and
// end, in any order, whenever the tower's last call was Read or Finish. Like a device's operations, the tower's may be
// queued, and all calls but Load come from the goroutine that the device serves.
type Tower interface {
	// Load reads the weights. It may run on any goroutine while the device does other work, and may call loaded from
	// any, with the number of stored bytes that are newly in place. It returns before any other call is made.
	Load(ctx context.Context, loaded func(bytes int64)) error
	// Close gives the memory back.
	Close()
	// StepWork is the number of multiply-adds that take the device a fraction of a second.
	StepWork() int64

	// Write copies values to dst.
	Write(dst Grid, values []float32)
	// Read is Finish that also copies x to dst.
	Read(dst []float32, x Grid) error
	// Finish waits for the operations so far, and reports any error.
	Finish() error

	// The grids of one call do not overlap.

	LayerNorm(dst, x Grid, op *LayerNorm)
	// Linear sets each row of dst to op of that row of x, and AddLinear adds that to it.
	Linear(dst, x Grid, op *Linear)
	AddLinear(dst, x Grid, op *Linear)
	// Rotate turns each head of x in place. A head is as wide as a row of turns, which has n cosines and then n sines:
	// those of the pairs (i, n+i) in that row of x.
	Rotate(x, turns Grid)
	// Remember puts the keys and values of the patches from first on in the cache. A picture's patches come in order
	// from 0, and first is a multiple of PatchMultiple.
	Remember(cache PatchCache, first int, keys, values Grid)
	// Attend sets each head of dst to softmax(query·keys / sqrt(Width)) values, over all the cache's patches.
	Attend(dst, queries Grid, cache PatchCache)
}

const (
	// GridAlignment divides the offset of every Grid but one that Window returns, and of every PatchCache.
	GridAlignment = 64
	// PatchMultiple divides the number of patches in every slice of a picture but its last.
	PatchMultiple = 16
)

// Grid is rows of float32 numbers, end to end in a tower's workspace. They are undefined until they are written.
type Grid struct {
	Offset     int // in numbers
	Rows, Cols int
}

// Window is some of the rows.
func (g Grid) Window(first, rows int) Grid { return Grid{g.Offset + first*g.Cols, rows, g.Cols} }

// Numbers is the grid's size.
func (g Grid) Numbers() int { return g.Rows * g.Cols }

// PatchCache is the part of a tower's workspace that holds one layer's keys and values for a picture. Their order and
// type are the back end's own, and what an earlier picture left there is undefined.
type PatchCache struct {
	Offset                int // in numbers
	Patches, Heads, Width int
}

// Numbers is the cache's size, which leaves room for whole tiles.
func (c PatchCache) Numbers() int {
	const tileWidth, tilePatches = 16, 256
	width := (c.Width + tileWidth - 1) / tileWidth * tileWidth
	patches := (c.Patches + tilePatches - 1) / tilePatches * tilePatches
	return 2 * c.Heads * width * patches
}

// LayerNorm is Weight·(x − mean) / sqrt(variance + Epsilon) + Bias, over a row.
type LayerNorm struct {
	Weight, Bias *Weight
	Epsilon      float32
}

// Linear is Activation(Weight x + Bias). Against a quantised Weight, a back end may round x to int8.
type Linear struct {
	Weight, Bias *Weight
	Activation   Activation // always Identity for AddLinear
}

// Activation is a function of one number.
type Activation int

// The activations.
const (
	Identity Activation = iota
	// GELUTanh is x/2·(1 + tanh(sqrt(2/π)·(x + 0.044715x³))).
	GELUTanh
	// GELUErf is x/2·(1 + erf(x/√2)).
	GELUErf
)

// TowerBytes is enough memory for a tower's weights on any back end: matrices in their own types with rows of padding,
// and vectors as float32.
func TowerBytes(weights []*Weight) (total int64) {
	const panelRows, alignment = 16, 256
	for _, w := range weights {
		bytes := 4 * int64(w.Cols)
		if w.Form == Matrix {
			bytes = int64((w.Rows+panelRows-1)/panelRows*panelRows) * int64(w.Type.RowBytes(w.Cols))
		}
		total += (bytes + alignment - 1) / alignment * alignment
	}
	return total
}
