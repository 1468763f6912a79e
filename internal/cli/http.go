package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"syscall"

	"strata/internal/front/api"
	"strata/internal/front/api/anthropic"
	"strata/internal/front/api/infill"
	"strata/internal/front/api/openai"
	"strata/internal/front/api/responses"
	"strata/internal/front/generate"
	"strata/internal/front/models"
	"strata/internal/front/web"
	"strata/internal/text/shell"
)

// httpFlags say where to listen, and whom to serve.
type httpFlags struct {
	Host   string `default:"127.0.0.1" help:"Address to listen on."`
	Port   int    `default:"8080" help:"Port to listen on; 0 takes a free one."`
	APIKey string `placeholder:"KEY" help:"Refuse requests without this key."`

	AllowNoKey bool     `help:"${allow_no_key}"`
	CORSOrigin []string `name:"cors-origin" placeholder:"ORIGIN" help:"${cors_origin}"`
}

func (c *httpFlags) check() error {
	for _, origin := range c.CORSOrigin {
		u, err := url.Parse(origin)
		switch {
		case origin == "*" && c.APIKey == "":
			return errors.New("--cors-origin '*' would let every web page use the server; " +
				"add --api-key, or name the site")
		case origin != "*" && (err != nil || u.Host == "" || !strings.EqualFold(origin, u.Scheme+"://"+u.Host)):
			return fmt.Errorf("--cors-origin must be a scheme and a host with no path, "+
				"such as https://app.example, not %q", origin)
		}
	}
	return checkRange("--port", c.Port, 0, math.MaxUint16)
}

func (c *httpFlags) newServer(service *models.Service, stop func()) *api.Server {
	server := api.NewServer(api.Options{
		Models: service, Service: service, Stop: stop,
		APIKey: c.APIKey, Host: c.Host, Origins: c.CORSOrigin, Version: version(),
		Protocol: openai.Protocol{}, Page: web.Handler(), Log: slog.Default(),
	})
	openai.Register(server)
	responses.Register(server)
	anthropic.Register(server)
	infill.Register(server)
	return server
}

func (c *httpFlags) listen(ctx context.Context) (net.Listener, error) {
	address := net.JoinHostPort(strings.Trim(c.Host, "[]"), strconv.Itoa(c.Port))
	control := func(_, resolved string, _ syscall.RawConn) error { return c.checkReach(resolved) }
	config := net.ListenConfig{Control: control}
	listener, err := config.Listen(ctx, "tcp", address)
	if errors.Is(err, errAddressInUse) {
		return nil, c.explainTakenPort(ctx)
	}
	if cause, ok := errors.AsType[*net.OpError](err); ok {
		return nil, fmt.Errorf("cannot listen on %s: %w", address, cause.Err)
	}
	return listener, err
}

// localAddress is where a client on this machine finds a server that listens on a host and port.
func localAddress(host string, port int) string {
	host = strings.Trim(host, "[]")
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, strconv.Itoa(port))
}

// checkReach refuses to bind an address that other machines can reach, unless there is a key or the user allows it.
func (c *httpFlags) checkReach(resolved string) error {
	address, err := netip.ParseAddrPort(resolved)
	if c.APIKey != "" || c.AllowNoKey || err == nil && address.Addr().IsLoopback() {
		return nil
	}
	return errors.New("anyone on the network could use the server; " +
		"add --api-key KEY, or --allow-no-key if that is what you want")
}

// readyLines say that the server is ready, and what to do next.
func (c *httpFlags) readyLines(address *net.TCPAddr, m *generate.Model) string {
	if c.APIKey == "" && !address.IP.IsLoopback() {
		slog.Warn("anyone who can reach this machine can use the server; --api-key keeps them out")
	}
	reachable := *address
	if address.IP.IsUnspecified() {
		reachable.IP = net.IPv4(127, 0, 0, 1)
	}
	next := "in a terminal with `strata run%s`"
	if m.Text.TakesTools() {
		next = "start a coding agent with `strata launch opencode%s`"
	}
	return fmt.Sprintf("serving %s on %s, with a context of %d tokens, at http://%s/v1\n"+
		"chat on the page at http://%[4]s/ or "+next+"\n",
		shell.Name(m.Name), m.Engine.Status().Device, m.Engine.Context(), &reachable, portFlag(address.Port))
}

// portFlag is what another command needs to find the server on a port.
func portFlag(port int) string {
	const usualPort = 8080
	if port == usualPort {
		return ""
	}
	return fmt.Sprintf(" --port %d", port)
}
