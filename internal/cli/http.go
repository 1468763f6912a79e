package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"strconv"
	"strings"

	"strata/internal/api"
	"strata/internal/api/openai"
)

// httpFlags say where to listen, and whom to serve.
type httpFlags struct {
	Host   string `default:"127.0.0.1" help:"Address to listen on."`
	Port   int    `default:"8080" help:"Port to listen on; 0 takes a free one."`
	APIKey string `env:"STRATA_API_KEY" placeholder:"KEY" help:"Refuse requests without this key."`
}

func (c *httpFlags) check() error { return checkRange("--port", c.Port, 0, math.MaxUint16) }

func (c *httpFlags) newServer() *api.Server {
	server := api.NewServer(api.Options{APIKey: c.APIKey, Host: c.Host, Version: version(), Protocol: openai.Protocol{}, Log: slog.Default()})
	openai.Register(server)
	return server
}

func (c *httpFlags) listen(ctx context.Context) (net.Listener, error) {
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

func (c *httpFlags) announce(address *net.TCPAddr, m *api.Model) {
	if c.APIKey == "" && !address.IP.IsLoopback() {
		slog.Warn("anyone who can reach this machine can use the server; --api-key keeps them out")
	}
	reachable := *address
	if address.IP.IsUnspecified() {
		reachable.IP = net.IPv4(127, 0, 0, 1)
	}
	fmt.Printf("serving %s on %s, with a context of %d tokens, at http://%s/v1\n", m.Name, m.Engine.Status().Device, m.Engine.Context(), &reachable)
}
