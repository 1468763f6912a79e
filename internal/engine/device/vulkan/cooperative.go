package vulkan

import (
	"encoding/binary"
	"slices"

	"strata/internal/engine/device"
	"strata/internal/files/quant"
	"strata/internal/sys/arena"
)

// Matrix units take float16 factors. This file says which float weights and which attention may go to them: quantised
// weights always do.

const (
	// Float16 holds BF16's eight bits exactly from 2⁻¹⁷ up to largestHalf. So a matrix whose largest weight is at least
	// leastLargest loses less from any weight than BF16 itself has lost from that one.
	leastLargest, largestHalf = 1.0 / (1 << 8), 65504
	// factorBytes follow each row that shaders/input_cooperative.comp writes.
	factorBytes = 16
	// On the matrix units, attention pads a workgroup's heads to paddedHeads, and has shared memory for widestHead.
	paddedHeads, widestHead = groupThreads / 8, 256
	// Fewer than matrixAttentionRows are a decode step, which waits for memory.
	matrixAttentionRows = 16
)

// mayBeHalves reports whether a weight could be multiplied as float16, if its numbers allow. A router is not: a small
// error in a score may change the choice of an expert.
func mayBeHalves(w *device.Weight) bool {
	sixteenBits := w.Type == quant.F16 || w.Type == quant.BF16
	return sixteenBits && w.Form == device.Matrix && w.Role != device.Router && w.Cols%8 == 0
}

// roundsActivations reports whether a model has quantised matrices. Their inputs are rounded to int8, beside which
// float16's rounding is nothing. A model that is all floats was chosen for its precision, and keeps it.
func roundsActivations(inventory *device.Inventory) bool {
	return slices.ContainsFunc(inventory.Weights, func(w *device.Weight) bool { return !w.Type.IsFloat() })
}

// largestOf is the largest magnitude among some F16 or BF16 numbers, which order as their bits do.
func largestOf(t quant.Type, stored []byte) float32 {
	const magnitude = 0x7fff
	var (
		bits  uint16
		value [1]float32
	)
	for _, number := range arena.View[uint16](stored) {
		bits = max(bits, number&magnitude)
	}
	t.Decode(value[:], binary.LittleEndian.AppendUint16(nil, bits))
	return value[0]
}

// markHalves notes the weights that float16 can hold, given the largest magnitude of each.
func (p *placement) markHalves(largest []float32) {
	for i, w := range p.weights {
		for n := range w.strips {
			w.strips[n].halves = leastLargest <= largest[i] && largest[i] <= largestHalf
		}
	}
}

func allHalves(strips []strip) bool {
	return !slices.ContainsFunc(strips, func(s strip) bool { return !s.halves })
}

// inHalves returns a temporary with the rows of x in float16.
func (d *Device) inHalves(x grid) region {
	halves := d.take(&d.work, x.rows*(2*x.cols+factorBytes))
	d.dispatch("input_cooperative", constants{}, d.subgroups(x.rows), 1, 1).
		in(x.floats).out(halves).numbers(x.rows, x.cols)
	return halves
}

// onMatrices reports whether shaders/attention_cooperative.comp can take the call. A cache of float32 asks for more
// precision than the units have.
func (a *attentionCall) onMatrices() bool {
	s, subgroups := a.limits.matrix, groupThreads/a.gpu.SubgroupSize
	if s.M == 0 || a.x.rows < matrixAttentionRows || a.op.Cache == quant.F32 || a.op.Width > widestHead {
		return false
	}
	sharesEvenly := paddedHeads%s.N == 0 && tileRows/s.M*(paddedHeads/s.N)%subgroups == 0
	return sharesEvenly && s.M%8 == 0 && a.gpu.SubgroupSize >= 8
}
