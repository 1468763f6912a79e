package cpu

import "runtime"

// allowedThreads follows the affinity mask and a cgroup's limit. It is read before a pool can raise it.
var allowedThreads = runtime.GOMAXPROCS(0)

// DefaultThreads is one for each physical core: a core's second hardware thread adds no arithmetic or bandwidth.
func DefaultThreads() int {
	if cores := physicalCores(); cores > 0 {
		return min(cores, allowedThreads)
	}
	return allowedThreads
}
