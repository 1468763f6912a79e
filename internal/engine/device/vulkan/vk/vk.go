// Package vk binds the little of Vulkan 1.3 that compute shaders need, without cgo.
//
// Its structs mirror the C ones on 64-bit systems, with blanks for the fields that are left zero.
package vk

import (
	"fmt"
	"slices"
	"unsafe"
)

// Result is a Vulkan error code.
type Result int32 //nolint:errname // Vulkan's name

// The results that callers tell apart.
const (
	ErrOutOfHostMemory    Result = -1
	ErrOutOfDeviceMemory  Result = -2
	ErrDeviceLost         Result = -4
	ErrTooManyObjects     Result = -10
	errIncompatibleDriver Result = -9
	// ErrHung is VK_TIMEOUT. It ends a wait that was abandoned, and every later one on that device.
	ErrHung Result = 2
)

func (r Result) Error() string {
	switch r {
	case ErrHung:
		return "it did not finish its work"
	case ErrOutOfHostMemory:
		return "VK_ERROR_OUT_OF_HOST_MEMORY"
	case ErrOutOfDeviceMemory:
		return "VK_ERROR_OUT_OF_DEVICE_MEMORY"
	case ErrDeviceLost:
		return "VK_ERROR_DEVICE_LOST"
	case ErrTooManyObjects:
		return "VK_ERROR_TOO_MANY_OBJECTS"
	}
	return fmt.Sprintf("Vulkan error %d", int32(r))
}

// function is an entry point.
type function struct {
	name    string
	address uintptr
}

// call returns the function's raw result. Pointers must be converted in the call itself, which keeps them alive.
//
//go:uintptrescapes
func (f *function) call(args ...uintptr) uintptr {
	if layer != nil {
		return layer(*f, slices.Clone(args))
	}
	return invoke(f.address, args...)
}

// try calls a function that returns a VkResult.
//
//go:uintptrescapes
func (f *function) try(args ...uintptr) error {
	if r := Result(f.call(args...)); r < 0 {
		return fmt.Errorf("%s: %w", f.name, r)
	}
	return nil
}

// lookUp asks one of the Get…ProcAddr functions for an entry point.
func (f *function) lookUp(handle uintptr, name string) function {
	return function{name, f.call(handle, uintptr(unsafe.Pointer(cString(name))))}
}

// header begins every extensible struct.
type header struct {
	kind uint32
	next unsafe.Pointer
}

// The values of header.kind.
const (
	applicationInfo             = 0
	instanceCreateInfo          = 1
	deviceQueueCreateInfo       = 2
	deviceCreateInfo            = 3
	submitInfo                  = 4
	memoryAllocateInfo          = 5
	semaphoreCreateInfo         = 9
	queryPoolCreateInfo         = 11
	bufferCreateInfo            = 12
	shaderModuleCreateInfo      = 16
	shaderStageCreateInfo       = 18
	computePipelineCreateInfo   = 29
	pipelineLayoutCreateInfo    = 30
	commandPoolCreateInfo       = 39
	commandBufferAllocateInfo   = 40
	commandBufferBeginInfo      = 42
	memoryBarrier               = 46
	vulkan11Features            = 49
	vulkan12Features            = 51
	vulkan13Features            = 53
	features2                   = 1000059000
	properties2                 = 1000059001
	memoryProperties2           = 1000059006
	memoryAllocateFlagsInfo     = 1000060000
	subgroupProperties          = 1000094000
	maintenance3Properties      = 1000168000
	driverProperties            = 1000196000
	floatControlsProperties     = 1000197000
	semaphoreTypeCreateInfo     = 1000207002
	timelineSemaphoreSubmitInfo = 1000207003
	semaphoreWaitInfo           = 1000207004
	semaphoreSignalInfo         = 1000207005
	subgroupSizeProperties      = 1000225000
	requiredSubgroupSizeInfo    = 1000225001
	memoryBudgetProperties      = 1000237000
	memoryPriorityFeatures      = 1000238000
	memoryPriorityInfo          = 1000238001
	bufferDeviceAddressInfo     = 1000244001
	dotProductProperties        = 1000280001
	uniformControlFlowFeatures  = 1000323000
	maintenance4Properties      = 1000413001
	cooperativeMatrixFeatures   = 1000506000
	cooperativeMatrixProperties = 1000506001
)

const (
	version13    = 1<<22 | 3<<12
	computeStage = 0x20
)

func cString(s string) *byte { return unsafe.SliceData(append([]byte(s), 0)) }

func goString(bytes []byte) string {
	for i, b := range bytes {
		if b == 0 {
			return string(bytes[:i])
		}
	}
	return string(bytes)
}
