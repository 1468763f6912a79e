package cli

import (
	"cmp"
	"context"
	"log"
	"math"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"strata/internal/contract"
	"strata/internal/front/generate"
	"strata/internal/front/models"
	"strata/internal/front/supervisor"
)

const (
	logFlushLimit = time.Second
	// frontMemory is where the front begins to collect its garbage more often, so that large requests do not take twice
	// the memory that they need. GOMEMLIMIT overrides it.
	frontMemory = 400 << 20
)

type serveCommand struct {
	Model string `placeholder:"MODEL" help:"${model} ${default_model}"`
	httpFlags
	Parallel  *int    `placeholder:"N" help:"Sequences computed at once; further requests wait their turn."`
	MaxQueue  *int    `placeholder:"N" help:"${max_queue}"`
	WatchdogS float64 `name:"watchdog-s" default:"60" placeholder:"N" help:"${watchdog_s}"`
	DrainS    float64 `name:"drain-s" default:"30" placeholder:"N" help:"${drain_s}"`
	options
}

// Validate is called by the parser.
func (c *serveCommand) Validate() error {
	_, err := c.settings()
	return cmp.Or(
		err,
		checkSeconds("--watchdog-s (STRATA_WATCHDOG_S)", c.WatchdogS),
		checkSeconds("--drain-s", c.DrainS),
		c.check(),
	)
}

func (c *serveCommand) settings() (contract.Settings, error) {
	s, err := c.options.settings()
	s.Parallel = orZero(c.Parallel)
	s.Queue = orZero(c.MaxQueue)
	return s, cmp.Or(
		err,
		checkGiven("--parallel", c.Parallel, 1, maxParallel),
		checkGiven("--max-queue", c.MaxQueue, 1, math.MaxInt32),
	)
}

func (c *serveCommand) Run() error {
	// Neither a console that blocks nor a pipe that has closed may stop the server.
	signal.Ignore(syscall.SIGPIPE)
	logs := supervisor.NewLogQueue(os.Stderr)
	log.SetOutput(logs)
	defer logs.Flush(logFlushLimit)
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(frontMemory)
	}

	signalled, interrupts := watchInterrupts()
	defer interrupts.close()
	// The port comes first, so that nobody waits for a download only to learn that it is taken.
	listener, err := c.listen(signalled)
	if err != nil {
		return err
	}
	settings, err := c.settings()
	if err != nil {
		return err
	}
	c.warnOfLowered()
	manager := models.NewManager(settings, models.Supervised([]string{"engine"}, seconds(c.WatchdogS)))
	server := c.newServer(manager)
	beginServing := func(m *generate.Model) {
		interrupts.beforeTerminating(func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, seconds(c.DrainS))
			defer cancel()
			server.Drain(ctx)
		})
		go func() {
			logs.Flush(logFlushLimit)
			c.announce(listener.Addr().(*net.TCPAddr), m)
		}()
	}
	group, ctx := errgroup.WithContext(signalled)
	group.Go(func() error { return server.Serve(ctx, listener) })
	group.Go(func() error {
		return manager.Run(ctx, c.Model, func(ctx context.Context, m *generate.Model) error {
			beginServing(m)
			<-ctx.Done()
			return nil
		})
	})
	if err := group.Wait(); signalled.Err() == nil {
		return err
	}
	return nil
}
