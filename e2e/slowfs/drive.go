//go:build linux

package main

import (
	"fmt"
	"sync"
	"syscall"
	"time"
)

// drive is the timing model. It books each read on a timetable, so a late
// wake-up delays that one reader and does not lower the drive's rate.
type drive struct {
	latency     time.Duration
	bytesPerSec float64

	mu       sync.Mutex
	resumed  *sync.Cond
	hung     bool
	slotFree []time.Time // when each queue slot is next free
	linkFree time.Time   // when the shared link is next free

	reads, bytes, inFlight, peak int
}

func newDrive(iops float64, depth int, mbps float64) *drive {
	d := &drive{
		latency:     seconds(float64(depth) / iops),
		bytesPerSec: mbps * 1e6,
		slotFree:    make([]time.Time, depth),
	}
	d.resumed = sync.NewCond(&d.mu)
	return d
}

// read blocks for as long as the drive takes to deliver n bytes.
func (d *drive) read(n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.inFlight++
	d.peak = max(d.peak, d.inFlight)
	d.waitWhileHung()
	done := d.book(time.Now(), n)

	d.mu.Unlock()
	sleepUntil(done)
	d.mu.Lock()

	d.waitWhileHung()
	d.inFlight--
	d.reads++
	d.bytes += n
}

// book takes the slot that is free first and returns when the read ends.
func (d *drive) book(now time.Time, n int) time.Time {
	slot := 0
	for i, t := range d.slotFree {
		if t.Before(d.slotFree[slot]) {
			slot = i
		}
	}
	begins := later(now, d.slotFree[slot])
	d.linkFree = later(begins, d.linkFree).Add(seconds(float64(n) / d.bytesPerSec))
	done := later(begins.Add(d.latency), d.linkFree)
	d.slotFree[slot] = done
	return done
}

func (d *drive) waitWhileHung() {
	for d.hung {
		d.resumed.Wait()
	}
}

// obey carries out a command, and returns the counts so far.
func (d *drive) obey(command string) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if command == "hang" || command == "resume" {
		d.hung = command == "hang"
		d.resumed.Broadcast()
	}
	return fmt.Sprintf("reads=%d bytes=%d in_flight=%d peak_in_flight=%d", d.reads, d.bytes, d.inFlight, d.peak)
}

// sleepUntil avoids time.Sleep, which can be a millisecond late.
func sleepUntil(t time.Time) {
	for left := time.Until(t); left > 0; left = time.Until(t) {
		ts := syscall.NsecToTimespec(int64(left))
		_ = syscall.Nanosleep(&ts, nil) // interrupted: go round again
	}
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
