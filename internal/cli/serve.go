package cli

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"math"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
	"golang.org/x/sync/errgroup"

	"strata/internal/contract"
	"strata/internal/front/api"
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
	Named string `arg:"" optional:"" name:"model" help:"The same as --model."`
	serveFlags
}

type serveFlags struct {
	Model string `short:"m" placeholder:"MODEL" help:"${model} ${default_model}"`
	httpFlags
	Parallel  *int    `placeholder:"N" help:"Sequences computed at once; further requests wait their turn."`
	MaxQueue  *int    `placeholder:"N" help:"${max_queue}"`
	WatchdogS float64 `name:"watchdog-s" default:"60" placeholder:"N" help:"${watchdog_s}"`
	DrainS    float64 `name:"drain-s" default:"30" placeholder:"N" help:"${drain_s}"`
	LogFile   string  `placeholder:"FILE" help:"${log_file}"`

	IdleUnloadS float64 `name:"idle-unload-s" placeholder:"N" help:"${idle_unload_s}"`
	options
	Defaults defaultFlags `embed:"" group:"For requests that give none (by default, as the model recommends)"`
}

// defaultFlags are a server's choices for whatever a request leaves open.
type defaultFlags struct {
	ReasoningEffort effortLevel   `placeholder:"LEVEL" help:"${reasoning_effort}"`
	Sampling        samplingFlags `embed:""`
}

// Validate is called by the parser.
func (c *serveFlags) Validate() error {
	_, err := c.settings()
	return cmp.Or(
		err,
		checkSeconds("--watchdog-s (STRATA_WATCHDOG_S)", c.WatchdogS),
		checkSeconds("--drain-s", c.DrainS),
		checkSeconds("--idle-unload-s", c.IdleUnloadS),
		c.Defaults.Sampling.check(),
		c.check(),
	)
}

// AfterApply is called by the parser. A model that is named without a flag outranks a variable and the config file.
func (c *serveCommand) AfterApply(ctx *kong.Context) error {
	isModelFlag := func(p *kong.Path) bool { return p.Flag != nil && p.Flag.Name == "model" && !p.Resolved }
	if c.Named != "" && slices.ContainsFunc(ctx.Path, isModelFlag) {
		return fmt.Errorf("two models are named, %q and %q; put quotes around a path with spaces", c.Model, c.Named)
	}
	c.Model = cmp.Or(c.Named, c.Model)
	return nil
}

func (c *serveFlags) settings() (contract.Settings, error) {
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
	var server *api.Server
	drain := func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, seconds(c.DrainS))
		defer cancel()
		server.Drain(ctx)
	}
	service := models.NewService(models.Options{
		Settings: settings,
		Start:    models.Supervised([]string{"engine"}, seconds(c.WatchdogS)),
		Defaults: generate.Defaults{
			Sampling: generate.Sampling(c.Defaults.Sampling), Effort: string(c.Defaults.ReasoningEffort),
		},
		IdleUnload: seconds(c.IdleUnloadS),
		Ready: func(m *generate.Model) {
			interrupts.beforeTerminating(drain)
			ready := c.readyLines(listener.Addr().(*net.TCPAddr), m)
			go func() {
				logs.Flush(logFlushLimit)
				fmt.Print(ready)
			}()
		},
	})
	server = c.newServer(service, func() {
		go func() {
			drain(signalled)
			interrupts.close()
		}()
	})
	group, ctx := errgroup.WithContext(signalled)
	group.Go(func() error { return server.Serve(ctx, listener) })
	group.Go(func() error { return service.Run(ctx, c.Model) })
	if err := group.Wait(); signalled.Err() == nil {
		return err
	}
	return nil
}
