// Package vulkan is the back end that computes on a GPU.
//
// Operations add to a list of commands, which is submitted when the host needs a result. Whatever changes from step to
// step (tokens, positions, pages, the experts' places) reaches the shaders through memory, so a decode step's lists
// equal the last step's, and their command buffers are used again. Shaders reach all memory by its address.
//
// The host never maps VRAM: every transfer is staged, on every kind of GPU.
package vulkan

import (
	"errors"
	"log/slog"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/device/cpu"
	"strata/internal/engine/experts"
	"strata/internal/sys/progress"
)

var (
	// ErrOutOfMemory is wrapped by the error for memory that the driver refused. Open, Load or a pass that fails with
	// it leaves a device that can only be closed; NewState and NewPage leave it as it was.
	ErrOutOfMemory = errors.New("the GPU is out of memory")
	// ErrLost is wrapped by every error after the driver has reset or removed the GPU.
	ErrLost = contract.ErrDeviceLost
)

// Config is how a device shares a model with the CPU. The zero value keeps all of it in VRAM.
//
// Layers are the model's mixtures in order, with the draft layer's last.
type Config struct {
	// Slots is how many of each layer's experts are in VRAM. With nil, all are.
	Slots []int
	// Policy chooses those experts, and is told of all routing. The device calls its Place. With nil, the first experts
	// stay in their slots.
	Policy *experts.Policy
	// CPU computes the experts that are not in VRAM. It must not have loaded anything, and its caller closes it.
	CPU *cpu.Device
	// Held is how many of each layer's experts RAM has room for. With nil, it has all, those in VRAM too. With fewer,
	// RAM has no copy of those in VRAM, and the coldest that fit in neither are read from the file when they are
	// chosen. RAM also gets a spare place for each such layer, to swap through.
	Held []int
	// Lendable is how many of each layer's Slots lie in the memory that a long prefill borrows. RAM may have copies of
	// their experts even if it has none of the others, so that they come back quickly. With nil, there are none.
	Lendable []int
	// StreamRows is the fewest rows of a pass for which the GPU is sent the experts that it lacks, rather than the CPU
	// computing them. With 0 it never is, and there is no ring for them in VRAM.
	StreamRows int
	// Share has the CPU compute some of those experts meanwhile, by the speeds that Load measures.
	Share bool
	// KVResident is how many positions of each layer's keys and values VRAM has room for, over all sequences. Pages are
	// then in RAM. With 0, pages are in VRAM.
	KVResident int
	// Mirror is the bytes of VRAM for a copy of one layer's keys and values, from which a prompt reads pages that are
	// in RAM. With StreamRows, a prefill borrows them.
	Mirror int64
	// Workspace is the bytes to set aside for a pass's buffers: see the function of that name. It grows if it must.
	Workspace int64
	// PrefillWorkspace is the bytes more that a pass of StreamRows or more needs. It borrows them, like the ring.
	PrefillWorkspace int64

	// Compute is told of finished work, and Drive of experts that are read from the file. Either may be nil.
	Compute, Drive *progress.Wait
	Log            *slog.Logger
	// GiveUp, if set, is asked from any goroutine whether to abandon a wait for the GPU that has lasted so long. The
	// device is then lost.
	GiveUp func(waited time.Duration) bool
}

// Counters are totals since Open.
type Counters struct {
	// Hits and Misses count each row's choices of experts by whether the expert had a slot. Streamed ones are misses.
	Hits, Misses int64
	// Swaps is the experts that were given another's slot, and FileReads those that were read from the file for a pass.
	Swaps, FileReads int64

	// These are of passes: transfers on the side count only as bytes.
	Dispatches, Barriers, Submissions, HostWaits int64
	// Recordings is the command buffers recorded for passes, and Allocations the calls for Vulkan memory.
	Recordings, Allocations int64
	// BusBytes went to or from the GPU, other than keys and values that shaders read or write in RAM.
	BusBytes int64
	// ReadBackBytes are those that passes wrote to RAM.
	ReadBackBytes int64
}

// OperationTime is what a kind of dispatch took on the GPU.
type OperationTime struct {
	Name       string
	Dispatches int64
	Time       time.Duration
	// Bytes of weights were read.
	Bytes int64
	// Madds counts the multiply-adds that the result needs, without those of a tile's empty places.
	Madds [unitCount]int64
}

// Unit is a part of a GPU that multiplies.
type Unit int

// The units.
const (
	FloatUnit Unit = iota
	// IntUnit makes dot products of int8.
	IntUnit
	// MatrixUnit multiplies cooperative matrices of float16.
	MatrixUnit
	unitCount
)

// Speeds are those between the host and a GPU.
type Speeds struct {
	// RoundTrip is from a submission to the host's seeing its result.
	RoundTrip time.Duration
	// Upload, Download and Memory are in bytes a second. Upload is that of experts from RAM, with the copy to a staging
	// buffer and their unpacking on the GPU. Memory is that of reading VRAM.
	Upload, Download, Memory float64
	// Madds are multiply-adds a second, or 0 for a unit that is not in use.
	Madds [unitCount]float64
}
