package cli

import (
	"cmp"
	"context"
	"net"

	"golang.org/x/sync/errgroup"

	"strata/internal/api"
)

type serveCommand struct {
	Model string `placeholder:"MODEL" help:"${model} By default the last one used or, the first time, a small starter."`
	httpFlags
	Parallel *int `placeholder:"N" help:"Sequences computed at once; further requests wait their turn."`
	options
}

// Validate is called by the parser.
func (c *serveCommand) Validate() error {
	_, err := c.engine()
	if c.Parallel != nil {
		err = cmp.Or(err, checkRange("--parallel", *c.Parallel, 1, maxParallel))
	}
	return cmp.Or(err, c.check())
}

func (c *serveCommand) Run() error {
	signalled, interrupts := watchInterrupts()
	defer interrupts.close()
	// The port comes first, so that nobody waits for a download only to learn that it is taken.
	listener, err := c.listen(signalled)
	if err != nil {
		return err
	}
	server := c.newServer()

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
