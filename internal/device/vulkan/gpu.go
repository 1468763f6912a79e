package vulkan

import (
	"context"
	"errors"

	"strata/internal/device"
)

// Kind is what sort of device a GPU is.
type Kind string

// The kinds of GPUs.
const (
	Discrete   Kind = "discrete"
	Integrated Kind = "integrated"
	Software   Kind = "software"
)

// GPU is a Vulkan device.
type GPU struct {
	Index int
	Name  string
	Kind  Kind
	// Driver is for people, and Identity changes with the card, the driver and this package's shaders.
	Driver, Identity string
	// Heap is the size of its VRAM, and Budget how much of that is free now. That is Heap if the driver won't say.
	Heap, Budget int64
	// Unusable is what it lacks, or empty.
	Unusable string
}

var errUnfinished = errors.New("the Vulkan back end is not finished")

// GPUs lists the devices in the driver's order. If there are none, the error says why.
func GPUs() ([]GPU, error) { return nil, errUnfinished }

// Device is a device.Device. The ram that its Load takes holds experts alone.
type Device struct{ device.Device }

// Open starts a device.
func Open(GPU, Config) (*Device, error) { return nil, errUnfinished }

// Counters may be called from any goroutine.
func (d *Device) Counters() Counters { return Counters{} }

// Profile runs passes, with the GPU's clock read around every dispatch, and returns the times, the longest first.
func (d *Device) Profile(passes func() error) ([]OperationTime, error) { return nil, passes() }

// SelfTest checks the GPU's kernels against the CPU's reference: all of them, or if short those of each kind. The
// error names the first that is wrong. It calls passed, if not nil, after each check.
func SelfTest(_ context.Context, _ GPU, short bool, passed func(name string)) error { return errUnfinished }

// Measure takes a GPU's speeds, in about a second.
func Measure(GPU) (Speeds, error) { return Speeds{}, errUnfinished }
