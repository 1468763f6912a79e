package cli

import (
	"cmp"
	"context"
	"log"
	"math"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"strata/internal/front/api"
	"strata/internal/front/supervisor"
)

const logFlushLimit = time.Second

type serveCommand struct {
	Model string `placeholder:"MODEL" help:"${model} By default the last one used or, the first time, a small starter."`
	httpFlags
	Parallel  *int    `placeholder:"N" help:"Sequences computed at once; further requests wait their turn."`
	MaxQueue  *int    `placeholder:"N" help:"Requests that may wait; further ones are told to try again. By default, 64."`
	WatchdogS float64 `name:"watchdog-s" env:"STRATA_WATCHDOG_S" default:"60" placeholder:"N" help:"Restart an engine that has computed nothing of its work for this many seconds; 0 never does."`
	DrainS    float64 `name:"drain-s" default:"30" placeholder:"N" help:"Seconds that requests in flight get to finish after SIGTERM. By default, 30."`
	options
}

// Validate is called by the parser.
func (c *serveCommand) Validate() error {
	_, err := c.engine()
	if c.Parallel != nil {
		err = cmp.Or(err, checkRange("--parallel", *c.Parallel, 1, maxParallel))
	}
	if c.MaxQueue != nil {
		err = cmp.Or(err, checkRange("--max-queue", *c.MaxQueue, 1, math.MaxInt32))
	}
	return cmp.Or(err, checkSeconds("--watchdog-s (STRATA_WATCHDOG_S)", c.WatchdogS), checkSeconds("--drain-s", c.DrainS), c.check())
}

func (c *serveCommand) Run() error {
	// Neither a console that blocks nor a pipe that has closed may stop the server.
	signal.Ignore(syscall.SIGPIPE)
	logs := supervisor.NewLogQueue(os.Stderr)
	log.SetOutput(logs)
	defer logs.Flush(logFlushLimit)

	signalled, interrupts := watchInterrupts()
	defer interrupts.close()
	// The port comes first, so that nobody waits for a download only to learn that it is taken.
	listener, err := c.listen(signalled)
	if err != nil {
		return err
	}
	server := c.newServer()

	s := session{name: c.Model, order: engineOrder{Flags: &c.options}, opened: server.SetModel}
	s.supervised = &supervisor.Options{Watchdog: seconds(c.WatchdogS), StateDir: c.stateDir()}
	if c.Parallel != nil {
		s.order.Parallel = *c.Parallel
	}
	if c.MaxQueue != nil {
		s.order.Queue = *c.MaxQueue
	}
	s.use = func(ctx context.Context, m *api.Model) error {
		interrupts.beforeTerminating(func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, seconds(c.DrainS))
			defer cancel()
			server.Drain(ctx)
		})
		go func() {
			logs.Flush(logFlushLimit)
			c.announce(listener.Addr().(*net.TCPAddr), m)
		}()
		<-ctx.Done()
		return nil
	}
	group, ctx := errgroup.WithContext(signalled)
	group.Go(func() error { return server.Serve(ctx, listener) })
	group.Go(func() error { return s.run(ctx) })
	if err := group.Wait(); signalled.Err() == nil {
		return err
	}
	return nil
}
