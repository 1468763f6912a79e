//go:build !windows

package clock

func now() Time { return runtimeNow() }
