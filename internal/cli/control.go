package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"strata/internal/text/shell"
	"strata/internal/tools/client"
)

// progressPeriod is the time between two looks at a server that is loading.
const progressPeriod = 500 * time.Millisecond

type controlCommands struct {
	Status statusCommand `cmd:"" aliases:"ps" help:"Show what the running server is doing."`
	Load   loadCommand   `cmd:"" help:"Have the running server load its model again, or switch to another."`
	Unload unloadCommand `cmd:"" help:"Have the running server free its RAM and VRAM until the next request."`
	Stop   stopCommand   `cmd:"" help:"Stop the running server, once its answers are finished."`
}

type loadCommand struct {
	Model string `arg:"" optional:"" help:"A model on this PC: a name from 'strata models', a GGUF file or a folder."`
	serverFlags
}

func (c *loadCommand) Run() error {
	return c.withServer(func(ctx context.Context, server client.Client, _ client.Status) error {
		name, err := load(ctx, server, c.Model)
		if err == nil {
			fmt.Println("loaded", shell.Name(name))
		}
		return err
	})
}

// load shows the progress until the model is ready, and returns its name.
func load(ctx context.Context, server client.Client, model string) (name string, err error) {
	if _, missing := os.Stat(model); missing == nil { // the server has another working folder
		model, err = filepath.Abs(model)
		if err != nil {
			return "", err
		}
	}
	defer showLoading(ctx, server)()
	return server.Load(ctx, model)
}

// showLoading keeps a line about the server up to date, until stop is called.
func showLoading(ctx context.Context, server client.Client) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	line := newProgressLine(os.Stderr)
	var polling sync.WaitGroup
	polling.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(progressPeriod):
			}
			status, err := server.Status(ctx)
			if err == nil && status.State == client.Loading {
				line.show(describeState(status))
			} else if text := describeInFlight(status); text != "" {
				line.show(text)
			}
		}
	})
	return func() {
		cancel()
		polling.Wait()
		line.clear()
	}
}

// describeInFlight is empty for an idle server.
func describeInFlight(s client.Status) string {
	switch n := s.Requests.Running + s.Requests.Queued; n {
	case 0:
		return ""
	case 1:
		return "waiting for 1 answer to finish"
	default:
		return fmt.Sprintf("waiting for %d answers to finish", n)
	}
}

func noteInFlight(s client.Status) {
	if text := describeInFlight(s); text != "" {
		fmt.Fprintln(os.Stderr, text)
	}
}

type unloadCommand struct{ serverFlags }

func (c *unloadCommand) Run() error {
	return c.withServer(func(ctx context.Context, server client.Client, status client.Status) error {
		noteInFlight(status)
		name, err := server.Unload(ctx)
		if err == nil {
			fmt.Printf("unloaded %s; the next request, or `strata load`, loads it again\n", shell.Name(name))
		}
		return err
	})
}

type stopCommand struct{ serverFlags }

func (c *stopCommand) Run() error {
	return c.withServer(func(ctx context.Context, server client.Client, status client.Status) error {
		noteInFlight(status)
		err := server.Stop(ctx, status)
		if err == nil {
			fmt.Println("stopped the server at", server.URL)
		}
		return err
	})
}
