package kernel

import (
	"math"
	"slices"
	"unsafe"

	"strata/internal/files/quant"
)

// Attention over a picture puts each query in a vector lane, and goes through the patches a block at a time with a
// running softmax. The queries are then a float panel, as are their weights for a block, so both products run on the
// float kernels, a head of any width fills the lanes, and nothing is summed across them.

// softmaxState is the highest score so far of each of a panel's queries, and the sum of its weights.
type softmaxState struct{ highest, total [floatPanelRows]float32 }

// attentionRoom is scratch space.
type attentionRoom struct {
	numbers []float32
	states  []softmaxState
}

// queryGroup is as many queries as a kernel takes at once.
type queryGroup struct {
	panels []float32 // of the queries
	sums   []float32 // of weighted values, dimension by dimension
	states []softmaxState
}

func (k *avx2) AttendAll(out, queries []float32, stride, rows int, head Patches) {
	tiling := &avx2Tiling
	if k.zmmFloats {
		tiling = &zmmTiling
	}
	k.attention.attend(tiling, out, queries, stride, rows, head)
}

func (a *attentionRoom) attend(tiling *floatTiling, out, queries []float32, stride, rows int, head Patches) {
	size, width := tiling.rows, head.Width
	padded := (rows + size - 1) / size * size
	room := a.take(2*size*blockPatches + 2*padded*width)
	scores, weights := room[:size*blockPatches], room[size*blockPatches:][:size*blockPatches]
	panels, sums := room[2*size*blockPatches:][:padded*width], room[2*size*blockPatches+padded*width:]
	a.resetStates(padded / floatPanelRows)

	scale := head.scoreScale()
	for row := range rows {
		lane := panels[row/floatPanelRows*floatPanelRows*width+row%floatPanelRows:]
		for d, q := range queries[row*stride:][:width] {
			lane[d*floatPanelRows] = scale * q
		}
	}
	for first := 0; first < head.Count; first += blockPatches {
		for row := 0; row < padded; row += size {
			group := queryGroup{panels[row*width:], sums[row*width:], a.states[row/floatPanelRows:]}
			group.addBlock(tiling, scores, weights, head, first)
		}
	}
	for row := range rows {
		lane := sums[row/size*size*width+row%size:]
		inverse := 1 / a.states[row/floatPanelRows].total[row%floatPanelRows]
		for d := range width {
			out[row*stride+d] = inverse * lane[d*size]
		}
	}
}

// take returns n zeros that begin on a cache line.
func (a *attentionRoom) take(n int) []float32 {
	const lineNumbers = 16
	a.numbers = slices.Grow(a.numbers[:0], n+lineNumbers)[:n+lineNumbers]
	clear(a.numbers)
	skipped := -uintptr(unsafe.Pointer(&a.numbers[0])) / 4 % lineNumbers
	return a.numbers[skipped:][:n]
}

func (a *attentionRoom) resetStates(panels int) {
	var fresh softmaxState
	for i := range fresh.highest {
		fresh.highest[i] = -math.MaxFloat32
	}
	a.states = a.states[:0]
	for range panels {
		a.states = append(a.states, fresh)
	}
}

// addBlock attends to the block of patches that begins at first.
func (g queryGroup) addBlock(tiling *floatTiling, scores, weights []float32, head Patches, first int) {
	kernels, size, width := tiling.kernels[quant.F32], tiling.rows, head.Width
	count := min(blockPatches, head.Count-first)
	for i := 0; i < count; i += len(kernels) {
		kernel := kernels[min(len(kernels), count-i)-1]
		kernel(bytesOf(g.panels), width, &head.keys[(first+i)*width], width, &scores[i*size], size, false)
	}
	for lane := 0; lane < size; lane += floatPanelRows {
		state := &g.states[lane/floatPanelRows].highest[0]
		softmaxPanel(&weights[lane*blockPatches], &scores[lane], count, &g.sums[lane], width, size, state)
	}
	for d := 0; d < width; d += len(kernels) {
		kernel := kernels[min(len(kernels), width-d)-1]
		values := &head.values[first*width+d*blockPatches]
		kernel(bytesOf(weights), count, values, blockPatches, &g.sums[d*size], size, true)
	}
}

func bytesOf(numbers []float32) *byte { return (*byte)(unsafe.Pointer(&numbers[0])) }
