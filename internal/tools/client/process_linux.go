package client

import "golang.org/x/sys/unix"

// isRunning is false for a process that has exited, even before its parent has collected it.
func isRunning(pid int) bool {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return false
	}
	defer unix.Close(process)
	exited, _ := unix.Poll([]unix.PollFd{{Fd: int32(process), Events: unix.POLLIN}}, 0)
	return exited <= 0
}
