// Package mailbox passes values and wake-ups to one goroutine, without ever blocking the sender.
package mailbox

import (
	"context"
	"sync"
)

// Signal wakes the goroutine that receives from it. Notifications that it has not yet received merge into one.
type Signal chan struct{}

// NewSignal returns a signal that has not been notified.
func NewSignal() Signal { return make(Signal, 1) }

// Notify never blocks. On a nil Signal it does nothing.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Box is a queue with one receiver. It has no bound, so that a receiver that stops reading delays no sender.
type Box[T any] struct {
	changed Signal
	done    chan struct{}

	mutex  sync.Mutex
	items  []T
	closed bool
	err    error
}

// New returns an empty box.
func New[T any]() *Box[T] { return &Box[T]{changed: NewSignal(), done: make(chan struct{})} }

// Put queues an item. A closed box drops it.
func (b *Box[T]) Put(item T) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if !b.closed {
		b.items = append(b.items, item)
		b.changed.Notify()
	}
}

// Close makes Receive return err, which may be nil, after the items that are queued. Only the first call counts.
func (b *Box[T]) Close(err error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if b.closed {
		return
	}
	b.closed = true
	b.err = err
	close(b.done)
	b.changed.Notify()
}

// Closed returns a channel that Close closes.
func (b *Box[T]) Closed() <-chan struct{} { return b.done }

// Receive calls handle with each item in order, and returns the error that the box was closed with. If ctx ends or
// handle fails, it returns that error sooner. It may be called once.
func (b *Box[T]) Receive(ctx context.Context, handle func(T) error) error {
	var batch []T
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-b.changed:
		}
		b.mutex.Lock()
		batch, b.items = b.items, batch[:0] // the two slices take turns, so that a steady flow allocates nothing
		closed := b.closed
		b.mutex.Unlock()

		for _, item := range batch {
			if err := handle(item); err != nil {
				return err
			}
		}
		if closed {
			return b.err
		}
		clear(batch)
	}
}
