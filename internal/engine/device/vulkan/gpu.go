package vulkan

import (
	"errors"
	"fmt"

	"strata/internal/contract"
	"strata/internal/engine/device/vulkan/vk"
	"strata/internal/text/units"
)

// Kind is what sort of device a GPU is.
type Kind string

// The kinds of GPUs.
const (
	Discrete   Kind = "discrete"
	Integrated Kind = "integrated"
	Software   Kind = "software"
)

// leastSharedBytes is what the largest shader needs, rounded up to what all desktop GPUs have.
const leastSharedBytes = 32 << 10

// GPU is a Vulkan device.
type GPU struct {
	Index int
	Name  string
	Kind  Kind
	// Driver is for people, and Identity changes with the card, the driver and this package's shaders.
	Driver, Identity string
	// Heap is the size of its VRAM, and Budget how much of that is free now. That is Heap if the driver won't say.
	Heap, Budget int64
	// Unusable says why it can't be used, or is empty.
	Unusable string
	// Tuning is what Open uses.
	Tuning Tuning

	physical *vk.Physical
}

// GPUs lists the devices in the driver's order. If there are none, the error says why.
func GPUs() ([]GPU, error) {
	devices, err := vk.Devices()
	var all []GPU
	for i, p := range devices {
		g := GPU{Index: i, Name: p.Name, Kind: Integrated, Driver: p.Driver, physical: p}
		g.Identity = fmt.Sprintf("%s %x:%x %x %s %x", p.Name, p.Vendor, p.Model, p.Revision, p.Driver, shaderDigest())
		switch p.Type {
		case vk.DiscreteGPU:
			g.Kind = Discrete
		case vk.CPU:
			g.Kind = Software
		}
		switch {
		case p.Lacks != "":
			g.Unusable = "it lacks " + p.Lacks
		case p.SharedBytes < leastSharedBytes:
			g.Unusable = fmt.Sprintf("it has %s of shared memory, and %s are needed",
				units.Memory(int64(p.SharedBytes)), units.Memory(leastSharedBytes))
		default:
			g.Heap, g.Budget = p.Heap()
			g.Tuning = defaultTuning(p, contract.GPUAll)
		}
		all = append(all, g)
	}
	return all, err
}

// Headroom is how much more VRAM the system would grant this process now. It is negative if the process holds more
// than it is granted. Known is false if the driver won't say.
func (g GPU) Headroom() (bytes int64, known bool) { return g.physical.Headroom() }

// explain wraps the driver's errors in those that callers act on.
func explain(err error) error {
	if errors.Is(err, ErrLost) || errors.Is(err, ErrOutOfMemory) {
		return err
	}
	switch result, _ := errors.AsType[vk.Result](err); result {
	case vk.ErrDeviceLost, vk.ErrHung:
		return fmt.Errorf("%w (%w)", ErrLost, err)
	case vk.ErrOutOfDeviceMemory, vk.ErrOutOfHostMemory, vk.ErrTooManyObjects:
		return fmt.Errorf("%w (%w)", ErrOutOfMemory, err)
	}
	return err
}
