package hardware

import (
	"fmt"
	"os"
)

// Resident is the RAM that this process holds, or 0 if that is not known.
func Resident() int64 {
	text, _ := os.ReadFile("/proc/self/statm")
	var mapped, resident int64
	if _, err := fmt.Sscan(string(text), &mapped, &resident); err != nil {
		return 0
	}
	return resident * int64(os.Getpagesize())
}
