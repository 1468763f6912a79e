//go:build !linux && !windows

package vk

import "errors"

func openLoader() (uintptr, error) {
	return 0, errors.New("strata uses Vulkan only on Linux and Windows")
}

func invoke(uintptr, ...uintptr) uintptr { panic("vk: a call without a loader") }
