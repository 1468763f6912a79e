package hardware

import "golang.org/x/sys/unix"

func memory() (total, available int64) {
	size, _ := unix.SysctlUint64("hw.memsize")
	percentFree, _ := unix.SysctlUint32("kern.memorystatus_level")
	return int64(size), int64(size) / 100 * int64(percentFree)
}
