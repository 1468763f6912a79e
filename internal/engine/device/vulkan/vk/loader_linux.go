package vk

import (
	"errors"

	"github.com/ebitengine/purego"
)

// openLoader returns the address of vkGetInstanceProcAddr.
func openLoader() (uintptr, error) {
	library, err := purego.Dlopen("libvulkan.so.1", purego.RTLD_NOW)
	if err != nil {
		return 0, errors.New("there is no Vulkan loader (libvulkan.so.1): " +
			"install the GPU's driver and the libvulkan1 or vulkan-loader package")
	}
	return purego.Dlsym(library, "vkGetInstanceProcAddr")
}

//go:uintptrescapes
func invoke(address uintptr, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(address, args...)
	return result
}
