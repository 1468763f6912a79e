package cpu

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// physicalCores counts the cores that this process may run on, or returns 0.
func physicalCores() int {
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil {
		return 0
	}
	cores := map[string]bool{}
	for cpu, left := 0, allowed.Count(); left > 0; cpu++ {
		if allowed.IsSet(cpu) {
			path := fmt.Sprintf("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu)
			siblings, err := os.ReadFile(path)
			if err != nil {
				return 0
			}
			cores[string(siblings)] = true
			left--
		}
	}
	return len(cores)
}
