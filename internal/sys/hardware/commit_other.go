//go:build !windows

package hardware

func commit() (available int64, limited bool) { return 0, false }
