package vk

import "unsafe"

// Layers let checks pretend to have cards that the machine lacks. The program itself never sets one.

// layer, if set, gets each call in place of the driver.
var layer func(f function, args []uintptr) uintptr

// pointer recovers an argument that the caller has converted, and keeps alive.
func pointer[T any](args []uintptr, i int) *T { return *(**T)(unsafe.Pointer(&args[i])) }

// The beginnings of the structs that layers change.
type (
	deviceInfo struct {
		header
		_              [4]uintptr
		extensionCount uint32
		extensions     **byte
	}
	pipelineInfo struct {
		_     header
		flags uint32
		stage struct {
			header
			_         [2]uint32
			module    uintptr
			_         *byte
			constants *struct {
				_    [2]uintptr
				size int
				data *byte
			}
		}
	}
)

// ForceSubgroupSize compiles all later pipelines for subgroups of a size, whatever they ask for. It is for shaders that
// build wider subgroups out of those.
func ForceSubgroupSize(size int) {
	layer = func(f function, args []uintptr) uintptr {
		if f.name == "vkCreateComputePipelines" {
			required := (*struct {
				header
				size uint32
			})(pointer[pipelineInfo](args, 3).stage.next)
			required.size = uint32(size)
		}
		return invoke(f.address, args...)
	}
}
