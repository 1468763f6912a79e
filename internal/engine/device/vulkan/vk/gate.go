package vk

import "unsafe"

// Gate is a timeline that the host advances, so that work can be submitted before its input is ready.
type Gate struct {
	// Opened is the number of times that it has been opened.
	Opened uint64

	queue  *Queue // nothing is submitted to it
	signal function
	// info is kept here so that a step doesn't allocate it.
	info struct {
		header
		semaphore uintptr
		value     uint64
	}
}

// NewGate borrows the timeline of a queue that is used for nothing else.
func NewGate(q *Queue) *Gate {
	g := &Gate{queue: q, signal: *q.device.function("vkSignalSemaphore")}
	g.info.kind = semaphoreSignalInfo
	g.info.semaphore = q.timeline
	return g
}

// Next is the point that the next Open reaches.
func (g *Gate) Next() Point { return Point{g.queue, g.Opened + 1} }

// Open lets the work that waits for Next begin.
func (g *Gate) Open() error {
	g.Opened++
	g.info.value = g.Opened
	return g.signal.try(g.queue.device.device, uintptr(unsafe.Pointer(&g.info)))
}
