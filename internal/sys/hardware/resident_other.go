//go:build !linux

package hardware

// Resident is the RAM that this process holds, or 0 if that is not known.
func Resident() int64 { return 0 }
