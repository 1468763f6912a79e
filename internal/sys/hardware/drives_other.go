//go:build !linux && !windows

package hardware

// Drives are not listed on other systems, so none is suggested there.
func mounted() Drives { return nil }

func canHoldLargeFiles(string) bool { return false }
