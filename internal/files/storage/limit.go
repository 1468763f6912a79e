package storage

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

// DefaultLimit is the default limit on one read. A sleeping disk takes up to half of it to spin up.
const DefaultLimit = 60 * time.Second

// ticksInLimit is the number of steps in which the limit is counted. A sleep of the system or a stop of the process,
// however long, then counts as one step, and does not make a healthy drive seem hung.
const ticksInLimit = 4

// ErrHung marks a read that the drive did not answer within the limit.
var ErrHung = errors.New("the drive is not answering")

func (fsys FS) limit() time.Duration { return cmp.Or(fsys.Limit, DefaultLimit) }
func (fsys FS) tick() time.Duration  { return fsys.limit() / ticksInLimit }

func (fsys FS) overdue() error {
	return fmt.Errorf("%w: nothing came in %v (STRATA_WATCHDOG_IO_S)", ErrHung, fsys.limit())
}

// withinLimit waits for call for no longer than the limit. If call succeeds after that, undo follows it.
func (fsys FS) withinLimit(call func() error, undo func()) error {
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
		case <-time.After(fsys.tick()):
		}
	}
	return fsys.overdue()
}
