package cli

import (
	"context"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
)

// interrupts cancels a command's context on Ctrl-C or SIGTERM. A second signal ends the process at once,
// in case winding down waits on a hung drive.
type interrupts struct {
	cancel context.CancelFunc
	task   atomic.Pointer[context.CancelFunc]    // if set, takes Ctrl-C in the command's place
	drain  atomic.Pointer[func(context.Context)] // if set, runs between the first SIGTERM and the cancelling
}

func watchInterrupts() (context.Context, *interrupts) {
	ctx, cancel := context.WithCancel(context.Background())
	w := &interrupts{cancel: cancel}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		defer signal.Stop(signals)
		for {
			select {
			case <-ctx.Done():
				return
			case s := <-signals:
				w.handle(ctx, s)
			}
		}
	}()
	return ctx, w
}

func (w *interrupts) handle(ctx context.Context, s os.Signal) {
	if stopTask := w.task.Load(); s == os.Interrupt && stopTask != nil {
		(*stopTask)()
		return
	}
	drain := w.drain.Swap(nil)
	if s != syscall.SIGTERM || drain == nil {
		w.cancel()
		return
	}
	go func() {
		(*drain)(ctx)
		w.cancel()
	}()
}

// during runs a task that Ctrl-C stops without ending the command.
func (w *interrupts) during(ctx context.Context, task func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w.task.Store(&cancel)
	defer w.task.Store(nil)
	return task(ctx)
}

// beforeTerminating lets drain finish the work in hand on SIGTERM. Another signal cuts it short.
func (w *interrupts) beforeTerminating(drain func(context.Context)) { w.drain.Store(&drain) }

func (w *interrupts) close() { w.cancel() }
