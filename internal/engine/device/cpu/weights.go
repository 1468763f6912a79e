package cpu

import (
	"context"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/sys/arena"
)

const (
	cacheLine = 64
	// loadBytes at a time keep a drive streaming, and stay in the processor's cache between the read and the packing.
	loadBytes = 2 << 20
)

// Matrices stay in their own types, packed for the kernels. Vectors and taps become float32, and taps are turned so
// that each lies along the channels.

func heldBytes(w *device.Weight) int {
	if w.Form == device.Matrix {
		return w.Count * kernel.PackedBytes(w.Type, w.Rows, w.Cols)
	}
	return w.Count * 4 * w.Rows * w.Cols
}

func roundUp(n, multiple int) int { return ceilDiv(n, multiple) * multiple }
func ceilDiv(n, divisor int) int  { return (n + divisor - 1) / divisor }

func (d *Device) matrix(w *device.Weight, i int) kernel.Matrix {
	size := kernel.PackedBytes(w.Type, w.Rows, w.Cols)
	return kernel.Matrix{Type: w.Type, Rows: w.Rows, Cols: w.Cols, Data: d.weights[w.Index][i*size:][:size]}
}

func (d *Device) floats(w *device.Weight) []float32 { return arena.View[float32](d.weights[w.Index]) }

// Only returns an inventory in which the weights that are not wanted keep their places, and have no matrices.
func Only(inventory *device.Inventory, wanted func(*device.Weight) bool) *device.Inventory {
	part := *inventory
	part.Weights = slices.Clone(inventory.Weights)
	for i, w := range part.Weights {
		if !wanted(w) {
			part.Weights[i] = new(*w)
			part.Weights[i].Count = 0
		}
	}
	return &part
}

// DenseBytes is the RAM that the weights take, other than routed experts.
func DenseBytes(inventory *device.Inventory) int64 {
	return ramBytes(Only(inventory, notExpert).Weights)
}

// loadPiece is some rows of one matrix.
type loadPiece struct {
	weight              *device.Weight
	matrix, first, rows int
}

func (p loadPiece) storedBytes() int { return p.rows * p.weight.Type.RowBytes(p.weight.Cols) }

func loadPieces(weights []*device.Weight) (pieces []loadPiece) {
	for _, w := range weights {
		step := w.Rows
		if w.Form == device.Matrix {
			step = roundUp(ceilDiv(loadBytes, w.Type.RowBytes(w.Cols)), kernel.StripRows)
		}
		for matrix := range w.Count {
			for first := 0; first < w.Rows; first += step {
				pieces = append(pieces, loadPiece{w, matrix, first, min(step, w.Rows-first)})
			}
		}
	}
	return pieces
}

// RAMBytes implements device.Device. After the weights comes a byte for each piece, which is set once it is loaded.
func (d *Device) RAMBytes(inventory *device.Inventory) int64 { return ramBytes(inventory.Weights) }

func ramBytes(weights []*device.Weight) int64 {
	total := int64(len(loadPieces(weights)))
	for _, w := range weights {
		total += int64(roundUp(heldBytes(w), cacheLine))
	}
	return total
}

// Load implements device.Device. It has goroutines of its own, since they wait on the drive.
func (d *Device) Load(ctx context.Context, inventory *device.Inventory, ram []byte, loaded func(bytes int64)) error {
	weights := inventory.Weights
	d.weights = make([][]byte, len(weights))
	d.chunkRowBytes = int(inventory.ChunkRowBytes())
	all := ram
	for i, w := range weights {
		d.weights[i] = ram[:heldBytes(w)]
		ram = ram[roundUp(heldBytes(w), cacheLine):]
	}
	pieces, present := loadPieces(weights), ram
	var next atomic.Int64
	loaders, ctx := errgroup.WithContext(ctx)
	for range d.threads + 1 {
		loaders.Go(func() error {
			kernels, buffer := d.variant.New(), []byte(nil)
			for i := int(next.Add(1) - 1); i < len(pieces) && ctx.Err() == nil; i = int(next.Add(1) - 1) {
				if piece := pieces[i]; present[i] == 0 {
					stored := sized(&buffer, piece.storedBytes())
					if err := piece.weight.ReadRows(stored, piece.matrix, piece.first); err != nil {
						return err
					}
					d.place(kernels, piece, stored, all)
					present[i] = 1
				}
				loaded(int64(pieces[i].storedBytes()))
			}
			return ctx.Err()
		})
	}
	return loaders.Wait()
}

func (d *Device) place(kernels kernel.Set, piece loadPiece, stored, ram []byte) {
	switch w := piece.weight; w.Form {
	case device.Matrix:
		strip := d.matrix(w, piece.matrix).Strip(piece.first, piece.rows)
		arena.UseHugePages(ram, strip.Data[:len(stored)])
		kernels.Pack(strip, stored)
	case device.Vector:
		w.Type.Decode(d.floats(w), stored)
	case device.Taps:
		byChannel, byTap := make([]float32, w.Rows*w.Cols), d.floats(w)
		w.Type.Decode(byChannel, stored)
		for i, x := range byChannel {
			byTap[i%w.Cols*w.Rows+i/w.Cols] = x
		}
	}
}
