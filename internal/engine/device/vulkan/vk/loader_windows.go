package vk

import (
	"errors"
	"syscall"

	"golang.org/x/sys/windows"
)

// openLoader returns the address of vkGetInstanceProcAddr.
func openLoader() (uintptr, error) {
	library, err := windows.LoadLibraryEx("vulkan-1.dll", 0, windows.LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
	if err != nil {
		return 0, errors.New("there is no Vulkan loader (vulkan-1.dll): install the GPU's driver")
	}
	return windows.GetProcAddress(library, "vkGetInstanceProcAddr")
}

//go:uintptrescapes
func invoke(address uintptr, args ...uintptr) uintptr {
	result, _, _ := syscall.SyscallN(address, args...)
	return result
}
