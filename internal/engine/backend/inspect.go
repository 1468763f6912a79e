package backend

import (
	"strata/internal/engine/device"
	"strata/internal/engine/device/vulkan"
)

// GPUOf returns the Vulkan device beneath one that a Backend holds, or nil.
func GPUOf(d device.Device) *vulkan.Device {
	switch d := d.(type) {
	case *vulkan.Device:
		return d
	case *gpuDevice:
		return GPUOf(d.Device)
	case *crampedDevice:
		return GPUOf(d.Device)
	}
	return nil
}
