package vulkan

import (
	"strata/internal/engine/device"
)

// What a memory plan has to know. A sequence's state and pages take their own sizes.

// StagingBytes is the RAM that a device takes for transfers.
const StagingBytes = 2 * stagingChunks * stagingChunkBytes

const (
	stagingChunks, stagingChunkBytes = 4, 8 << 20
	// alignment suits every load in the shaders, and keeps a matrix's first row on a cache line.
	alignment = 256
)

func ceilDiv[T int | int64](n, divisor T) T  { return (n + divisor - 1) / divisor }
func roundUp[T int | int64](n, multiple T) T { return ceilDiv(n, multiple) * multiple }

// heldBytes is the size in VRAM of one matrix. Vectors and taps become float32.
func heldBytes(w *device.Weight) int64 {
	if w.Form == device.Matrix {
		return roundUp(int64(w.Rows)*int64(w.Type.RowBytes(w.Cols)), alignment)
	}
	return roundUp(4*int64(w.Rows)*int64(w.Cols), alignment)
}

// DenseBytes is the VRAM that the weights take, other than routed experts.
func DenseBytes(inventory *device.Inventory) (total int64) {
	for _, w := range inventory.Weights {
		if w.Role != device.Expert {
			total += heldBytes(w)
		}
	}
	return total
}

// SlotBytes gives the VRAM that one expert takes, for each layer.
//
// With Config.StreamRows there is also a ring of two layers' worth: twice the most that any layer has outside its slots.
func SlotBytes(inventory *device.Inventory) (sizes []int64) {
	for _, op := range inventory.Mixtures {
		sizes = append(sizes, heldBytes(op.Experts.Gate)+heldBytes(op.Experts.Up)+heldBytes(op.Experts.Down))
	}
	return sizes
}

// Workspace estimates the VRAM for the buffers of a pass of so many rows.
func Workspace(inventory *device.Inventory, rows int) int64 {
	// The fixed part is for the indexer's scores and some rows of logits.
	const fixedBytes = 96 << 20
	return fixedBytes + 4*int64(rows)*int64(workspaceCols(inventory))
}

// workspaceCols is the most numbers that a row has at once.
func workspaceCols(inventory *device.Inventory) int {
	// In rows of the widest matrix: a residual with a mixer's buffers; a residual with a mixture's input and shared expert;
	// and what a draft layer keeps below its mixer.
	const mixer, mixture, draft = 6, 2, 3
	wide, routed := 0, 0
	for _, w := range inventory.Weights {
		if w.Role == device.Dense && w.Form == device.Matrix {
			wide = max(wide, w.Rows, w.Cols)
		}
	}
	for _, op := range inventory.Mixtures {
		routed = max(routed, op.Used*(op.Experts.Down.Rows+4*op.Experts.Gate.Rows))
	}
	return max((mixer+draft*flag(inventory.Draft))*wide, mixture*wide+routed)
}
