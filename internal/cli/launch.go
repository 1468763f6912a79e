package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"strata/internal/text/shell"
	"strata/internal/tools/client"
	"strata/internal/tools/connect"
)

// exitNotFound is a shell's status for a command that is not installed.
const exitNotFound = 127

type launchCommand struct {
	Agent string   `arg:"" enum:"opencode,claude,codex" help:"One of opencode, claude and codex."`
	Args  []string `arg:"" optional:"" passthrough:"partial" help:"The agent's own arguments, after --."`

	URL string `placeholder:"URL" help:"The address of a running server, in place of --host and --port."`
	serveFlags
}

// Validate is called by the parser.
func (c *launchCommand) Validate() error {
	if c.Port == 0 && c.URL == "" {
		return errors.New("--port 0 would leave no way to find the server again; name a port")
	}
	return c.serveFlags.Validate()
}

// meantForAgent reports whether the parser has refused a flag of launch that is probably the agent's. All three agents
// have a -c of their own.
func meantForAgent(err error) bool {
	fault, ok := errors.AsType[*kong.ParseError](err)
	if !ok || fault.Context == nil || fault.Context.Selected() == nil || fault.Context.Selected().Name != "launch" {
		return false
	}
	return strings.HasPrefix(err.Error(), "unknown flag") || strings.HasPrefix(err.Error(), "--ctx-size: expected")
}

func (c *launchCommand) Run(line *kong.Context, from *configuration) error {
	agent := connect.Clients[c.Agent]
	program, err := exec.LookPath(c.Agent)
	if err != nil {
		notef("strata: there is no %s on the PATH; install %s first, as with: npm install -g %s",
			c.Agent, agent.Name, agent.Package)
		return exitError(exitNotFound)
	}
	server, err := (&serverFlags{URL: c.URL, Host: c.Host, Port: c.Port, APIKey: c.APIKey}).client()
	if err != nil {
		return err
	}
	model, started, err := c.prepare(server, line, from)
	if err != nil {
		return err
	}
	if started {
		defer notef("The server goes on running, at %s. "+
			"`strata unload%s` frees its memory, and `strata stop%[2]s` ends it.", server.URL, c.portHint(from))
	}
	target := agentServer(server, model)
	warnings := agent.Warnings(target, model.Tools)
	warn(warnings)
	defer func() {
		if enableEscapes(os.Stdout) { // the agent has probably covered them
			warn(warnings)
		}
	}()

	scratch, err := os.MkdirTemp("", "strata-launch-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	launch, err := agent.Launch(target, scratch)
	if err != nil {
		return err
	}
	args := c.Args
	if len(args) > 0 && args[0] == "--" {
		args = args[1:]
	}
	cmd, err := agentCommand(program, slices.Concat(launch.Args, args))
	if err != nil {
		return err
	}
	cmd.Env = slices.Concat(cmd.Environ(), launch.Env, bypassProxy(server.URL))
	notef("Starting %s with %s.", agent.Name, shell.Name(model.Name))
	return runInForeground(cmd)
}

func (c *launchCommand) portHint(from *configuration) string {
	if from.isGiven("port") {
		return fmt.Sprint(" --port ", c.Port)
	}
	return ""
}

// prepare returns when a server is ready with the model.
func (c *launchCommand) prepare(
	server client.Client, line *kong.Context, from *configuration,
) (m client.Model, started bool, err error) {
	ctx, interrupts := watchInterrupts()
	defer interrupts.close()
	status, err := server.Status(ctx)
	if errors.Is(err, client.ErrNoServer) && c.URL == "" {
		status, err = c.startServer(ctx, server, line)
		return status.Model, true, err
	}
	if err == nil {
		status, err = c.useServer(ctx, server, status, from)
	}
	return status.Model, false, err
}

func (c *launchCommand) useServer(
	ctx context.Context, server client.Client, status client.Status, from *configuration,
) (client.Status, error) {
	if flags := from.givenOf(new(serveFlags), "model", "host", "port", "api-key", "state-dir"); len(flags) > 0 {
		notef("ignoring %s: the server at %s is running already, with its own settings",
			strings.Join(flags, ", "), server.URL)
	}
	status, err := awaitStatus(ctx, server, status, func(s client.Status) bool { return s.State != client.Loading })
	switch {
	case err != nil:
	case status.State == client.Draining:
		err = fmt.Errorf("the server at %s is stopping; try again when it has gone", server.URL)
	case from.isGiven("model") && c.Model != "" && !isServed(ctx, c.Model, status.Model, c.stateDir()):
		notef("Switching the server from %s to %s.", shell.Name(status.Model.Name), c.Model)
		_, err = load(ctx, server, c.Model)
	case status.State == client.Unloaded:
		_, err = load(ctx, server, "")
	}
	if err != nil {
		return status, err
	}
	return server.Status(ctx)
}

// bypassProxy keeps an agent from asking the user's proxy for a server on this machine, which the proxy cannot reach.
func bypassProxy(address string) (variables []string) {
	u, err := url.Parse(address)
	if err != nil || u.Hostname() != "localhost" && !net.ParseIP(u.Hostname()).IsLoopback() {
		return nil
	}
	hosts := cmp.Or(os.Getenv("NO_PROXY"), os.Getenv("no_proxy"))
	if hosts == "*" {
		return nil
	}
	hosts = strings.TrimPrefix(hosts+","+u.Hostname(), ",")
	return []string{"NO_PROXY=" + hosts, "no_proxy=" + hosts}
}

// runInForeground gives a program the terminal, and returns its exit status as an error.
func runInForeground(cmd *exec.Cmd) error {
	cmd.Stdin = os.Stdin
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	// The terminal sends Ctrl-C and Ctrl-\ to the program too, and it is for the program to say what they mean.
	fromTerminal := make(chan os.Signal, 1)
	signal.Notify(fromTerminal, os.Interrupt, syscall.SIGQUIT)
	defer signal.Stop(fromTerminal)
	toPassOn := make(chan os.Signal, 1)
	signal.Notify(toPassOn, syscall.SIGTERM, syscall.SIGHUP)
	defer signal.Stop(toPassOn)
	if err := cmd.Start(); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case s := <-toPassOn:
			_ = cmd.Process.Signal(s) // Windows can't, and has told the program itself
		case err := <-ended:
			failure, ok := errors.AsType[*exec.ExitError](err)
			if !ok {
				return err
			}
			if status, ok := failure.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return exitError(128 + int(status.Signal()))
			}
			return exitError(failure.ExitCode())
		}
	}
}
