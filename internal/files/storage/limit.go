package storage

import (
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"
)

// DefaultLimit is the limit on one read until SetLimit is called. A sleeping disk takes up to half of it to spin up.
const DefaultLimit = 60 * time.Second

// ticksInLimit is the number of steps in which the limit is counted. However long the system sleeps, or the process is
// stopped, that passes for one step.
const ticksInLimit = 4

// ErrHung marks a read that the drive did not answer within the limit.
var ErrHung = errors.New("the drive is not answering")

var limit atomic.Int64

func init() { SetLimit(DefaultLimit) }

// SetLimit sets how long one read may take, for the whole process. Zero means for ever.
func SetLimit(d time.Duration) {
	if d <= 0 {
		d = math.MaxInt64
	}
	limit.Store(int64(d))
}

func tick() time.Duration { return time.Duration(limit.Load()) / ticksInLimit }

func overdue() error {
	return fmt.Errorf("%w: nothing came in %v (STRATA_WATCHDOG_IO_S)", ErrHung, time.Duration(limit.Load()))
}

// withinLimit waits for call for no longer than the limit. If call succeeds after that, undo follows it.
func withinLimit(call func() error, undo func()) error {
	result, gone := make(chan error), make(chan struct{})
	defer close(gone)
	go func() {
		err := call()
		select {
		case result <- err:
		case <-gone:
			if err == nil {
				undo()
			}
		}
	}()
	for range ticksInLimit {
		select {
		case err := <-result:
			return err
		case <-time.After(tick()):
		}
	}
	return overdue()
}
