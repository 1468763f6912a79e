//go:build !linux && !windows

package cpu

func physicalCores() int { return 0 }
