package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"strata/internal/api"
	"strata/internal/api/openai"
)

type serveCommand struct {
	Model    string `placeholder:"MODEL" help:"${model} By default the last one used or, the first time, a small starter."`
	Host     string `default:"127.0.0.1" help:"Address to listen on."`
	Port     int    `default:"8080" help:"Port to listen on; 0 takes a free one."`
	APIKey   string `env:"STRATA_API_KEY" placeholder:"KEY" help:"Refuse requests without this key."`
	Parallel *int   `placeholder:"N" help:"Sequences computed at once; further requests wait their turn."`
	options
}

// Validate is called by the parser.
func (c *serveCommand) Validate() error {
	_, err := c.engine()
	if c.Parallel != nil {
		err = cmp.Or(err, checkRange("--parallel", *c.Parallel, 1, maxParallel))
	}
	return cmp.Or(err, checkRange("--port", c.Port, 0, math.MaxUint16))
}

func (c *serveCommand) Run() error {
	signalled, interrupts := watchInterrupts()
	defer interrupts.close()
	// The port comes first, so that nobody waits for a download only to learn that it is taken.
	listener, err := c.listen(signalled)
	if err != nil {
		return err
	}
	server := api.NewServer(api.Options{APIKey: c.APIKey, Host: c.Host, Version: version(), Protocol: openai.Protocol{}, Log: slog.Default()})
	openai.Register(server)

	s := session{name: c.Model, flags: &c.options, opened: server.SetModel}
	if c.Parallel != nil {
		s.parallel = *c.Parallel
	}
	s.use = func(ctx context.Context, m *api.Model) error {
		c.announce(listener.Addr().(*net.TCPAddr), m)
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

func (c *serveCommand) listen(ctx context.Context) (net.Listener, error) {
	address := net.JoinHostPort(strings.Trim(c.Host, "[]"), strconv.Itoa(c.Port))
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if errors.Is(err, errAddressInUse) {
		return nil, fmt.Errorf("port %d is already in use on %s; stop the program that has it, or choose another with --port", c.Port, c.Host)
	}
	if cause, ok := errors.AsType[*net.OpError](err); ok {
		return nil, fmt.Errorf("cannot listen on %s: %w", address, cause.Err)
	}
	return listener, err
}

func (c *serveCommand) announce(address *net.TCPAddr, m *api.Model) {
	if c.APIKey == "" && !address.IP.IsLoopback() {
		slog.Warn("anyone who can reach this machine can use the server; --api-key keeps them out")
	}
	reachable := *address
	if address.IP.IsUnspecified() {
		reachable.IP = net.IPv4(127, 0, 0, 1)
	}
	fmt.Printf("serving %s on %s, with a context of %d tokens, at http://%s/v1\n", m.Name, m.Engine.Status().Device, m.Engine.Context(), &reachable)
}
