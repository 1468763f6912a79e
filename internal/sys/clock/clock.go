// Package clock times short intervals. Go's own clock does for that except on Windows, where it moves in ticks of 0.5
// to 15.6 ms, so that a step of 10 ms can seem to take no time at all.
package clock

import "time"

// Time is a reading of a monotonic clock, in nanoseconds from an arbitrary origin.
type Time int64

// Now reads the clock. It does not allocate, and inside a testing/synctest bubble it follows the bubble's time.
func Now() Time { return now() }

// Since is the time that has passed since t.
func Since(t Time) time.Duration { return Now().Sub(t) }

// Sub is the time from earlier to t.
func (t Time) Sub(earlier Time) time.Duration { return time.Duration(t - earlier) }

var origin = time.Now()

func runtimeNow() Time { return Time(time.Since(origin)) }
