package cpu

import (
	"slices"

	"strata/internal/contract"
	"strata/internal/engine/device"
	"strata/internal/sys/arena"
)

// BlockRows is the most rows that a mixer should be given. A feed-forward sublayer with experts takes a whole chunk,
// and works through it in blocks of as many.
const BlockRows = contract.SliceRows

func (d *Device) workspaceBytes(rows int) int {
	if rows <= BlockRows {
		return 0
	}
	return rows * d.chunkRowBytes
}

// Borrow implements device.Device. The memory is the system's, and goes back to it.
func (d *Device) Borrow(rows int) bool {
	if rows > BlockRows {
		d.borrow(rows, nil)
	}
	return rows > BlockRows
}

// borrow puts a workspace at the bottom of the stack. With nil, it allocates one.
func (d *Device) borrow(rows int, workspace []byte) {
	d.borrowers++
	if d.borrowers > 1 || d.Mark() > 0 || d.workspaceBytes(rows) == 0 {
		return
	}
	if workspace == nil {
		d.ownWorkspace = mustAlloc(d.workspaceBytes(rows))
		workspace = d.ownWorkspace
	}
	d.stack.blocks = slices.Insert(d.stack.blocks, 0, workspace)
	d.stack.borrowed = true
}

// Stream implements device.Device. Every expert is in RAM already.
func (d *Device) Stream(_, _ *device.Mixture) {}

// Return implements device.Device.
func (d *Device) Return() {
	d.borrowers--
	if d.borrowers == 0 && d.stack.borrowed {
		d.stack.blocks = slices.Delete(d.stack.blocks, 0, 1)
		d.stack.borrowed = false
		arena.Free(d.ownWorkspace)
		d.ownWorkspace = nil
	}
}
