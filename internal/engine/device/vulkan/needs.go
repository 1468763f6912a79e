package vulkan

import (
	"cmp"
	"fmt"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/kernel"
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

// heldBytes is the size in VRAM of one matrix. Vectors and taps become float32, and an expert arrives in whole panels.
func heldBytes(w *device.Weight) int64 {
	if w.Role == device.Expert {
		return roundUp(int64(kernel.PackedBytes(w.Type, w.Rows, w.Cols)), alignment)
	}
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
// With Config.StreamRows there is also a ring of two layers' worth: twice the most that any layer has outside its
// slots.
func SlotBytes(inventory *device.Inventory) (sizes []int64) {
	for _, op := range inventory.Mixtures {
		sizes = append(sizes, slotBytes(op))
	}
	return sizes
}

func slotBytes(op *device.Mixture) int64 {
	return heldBytes(op.Experts.Gate) + heldBytes(op.Experts.Up) + heldBytes(op.Experts.Down)
}

// MirrorPageBytes is what Config.Mirror needs for each page of a sequence.
func MirrorPageBytes(inventory *device.Inventory) (bytes int64) {
	for _, op := range inventory.Attentions {
		bytes = max(bytes, int64(keyBytes(op)))
	}
	return bytes
}

// Workspace estimates the VRAM for the buffers of a pass of so many rows.
func Workspace(inventory *device.Inventory, rows int) int64 {
	// The fixed part is for the indexer's scores or experts that are being unpacked, and some rows of logits.
	const fixedBytes = 96 << 20
	return fixedBytes + int64(rows)*inventory.RowBytes()
}

// Check reports a shape that the shaders can't take.
func Check(inventory *device.Inventory) (err error) {
	for _, op := range inventory.Mixtures {
		err = cmp.Or(err, checkMixture(op))
	}
	for _, op := range inventory.Attentions {
		err = cmp.Or(err, checkAttention(op))
	}
	return err
}

func checkMixture(op *device.Mixture) error {
	if op.Count() > mostExperts {
		return fmt.Errorf("it takes mixtures of up to %d experts, and the model has one of %d", mostExperts, op.Count())
	}
	return nil
}

func checkAttention(op *device.Attention) error {
	fits := op.Width%ownValues == 0 && op.Width <= mostQueryValues
	if index := op.Indexer; index != nil {
		fits = fits && index.Width%ownValues == 0 && index.Width*index.Heads <= mostQueryValues
	}
	if !fits {
		return fmt.Errorf("its attention needs heads of a multiple of %d numbers, up to %d", ownValues, mostQueryValues)
	}
	return nil
}
