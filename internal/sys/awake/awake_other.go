//go:build !windows

package awake

func forbidSleep() (allow func()) { return func() {} }
