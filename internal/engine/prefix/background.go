package prefix

import (
	"errors"
	"sync/atomic"
	"time"
)

// stallLimit is how long the cache waits for the state folder to finish a file, before it does without.
const stallLimit = 10 * time.Second

var errClosed = errors.New("the cache is closed")

// taskQueue lets the goroutines that do file I/O run tasks on the step loop's, which alone may touch the tree and the
// device.
type taskQueue struct {
	tasks  chan func()
	closed chan struct{}
	wake   func()
}

func newTaskQueue(wake func()) taskQueue {
	// At most three goroutines have two tasks queued each, so none ever blocks on sending, even after Close.
	return taskQueue{tasks: make(chan func(), 8), closed: make(chan struct{}), wake: wake}
}

// post queues a task.
func (q *taskQueue) post(task func()) {
	q.tasks <- task
	q.wake()
}

// call queues a task and waits for its result.
func (q *taskQueue) call(task func() error) error {
	result := make(chan error, 1)
	q.post(func() { result <- task() })
	select {
	case err := <-result:
		return err
	case <-q.closed:
		return errClosed
	}
}

func (q *taskQueue) runTasks() {
	for len(q.tasks) > 0 {
		task := <-q.tasks
		task()
	}
}

// stallTimer tells slow I/O from hung I/O. It wakes the step loop when progress has stopped for stallLimit.
type stallTimer struct {
	lastProgress atomic.Pointer[time.Time]
	timer        *time.Timer
}

func newStallTimer(wake func()) *stallTimer {
	t := &stallTimer{timer: time.AfterFunc(stallLimit, wake)}
	t.timer.Stop()
	return t
}

// reset notes that I/O has begun or made progress. Any goroutine may call it.
func (t *stallTimer) reset() {
	t.lastProgress.Store(new(time.Now()))
	t.timer.Reset(stallLimit + time.Millisecond)
}

func (t *stallTimer) silence() time.Duration { return time.Since(*t.lastProgress.Load()) }

func (t *stallTimer) expired() bool { return t.silence() > stallLimit }
