package api

import (
	"bytes"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"strata/internal/front/models"
)

// proxyHeaders are those with which reverse proxies mark a request that they pass on.
var proxyHeaders = []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-Ip", "Via"}

// handleControl adds the routes that change what the server does.
func (s *Server) handleControl() {
	p := s.options.Protocol
	s.Handle(http.MethodPost, "/unload", p, s.unload)
	s.Handle(http.MethodPost, "/load", p, s.load)
	s.Handle(http.MethodGet, "/models/local", p, s.localModels)
	s.Handle(http.MethodPost, "/stop", p, s.stop)
}

// decodeCommand is Decode for a body that may be empty. The command that follows may take minutes, so the request keeps
// none of the budget.
func (x *Exchange) decodeCommand(v any) error {
	const maxBytes = 64 << 10
	defer x.claim.shrink(0)
	pieces, err := x.receive(MaxBodyBytes)
	if err != nil {
		return err
	}
	if x.claim.bytes > maxBytes {
		return Invalid("", "is larger than the %d KiB that this route takes", maxBytes>>10)
	}
	body := bytes.TrimSpace(bytes.Join(pieces, nil))
	if len(body) == 0 {
		return nil
	}
	return Unmarshal("", body, v)
}

func (s *Server) unload(x *Exchange) error {
	if err := x.decodeCommand(new(struct{})); err != nil {
		return err
	}
	name, err := s.options.Service.Unload(x.Request.Context())
	if err != nil {
		return err
	}
	return x.Reply(Object{"status": stageUnloaded, "model": name})
}

func (s *Server) load(x *Exchange) error {
	var request struct {
		Model string `json:"model"`
	}
	if err := x.decodeCommand(&request); err != nil {
		return err
	}
	name, err := s.loadNamed(x.Request, request.Model)
	if err != nil {
		return err
	}
	return x.Reply(Object{"status": stageReady, "model": name})
}

func (s *Server) loadNamed(r *http.Request, name string) (string, error) {
	service := s.options.Service
	if name == "" {
		return service.Load(r.Context())
	}
	choose := service.Choose
	if filepath.IsAbs(name) {
		// Two separators begin the name of another machine's share, and Windows would log in there to open it.
		if !isFromThisPC(r) || len(name)-len(strings.TrimLeft(name, `/\`)) > 1 || strings.HasPrefix(name, `\??\`) {
			return "", &Error{Status: http.StatusForbidden, Field: "model", Message: "a path is taken only from a " +
				"program on the server's own PC, and only to a file there; GET /models/local lists the names to use"}
		}
		choose = service.ChooseFile
	}
	source, err := choose(r.Context(), name)
	if err != nil {
		return "", err
	}
	return service.Switch(r.Context(), source)
}

func (s *Server) localModels(x *Exchange) error {
	return x.Reply(Object{"models": each(s.options.Service.Choices(x.Request.Context()), func(c models.Choice) any {
		return Object{"name": c.Name, "bytes": c.Bytes, "current": c.Current}
	})})
}

func (s *Server) stop(x *Exchange) error {
	if !isFromThisPC(x.Request) {
		return &Error{Status: http.StatusForbidden, Message: "only a program on the server's own PC may stop it"}
	}
	if err := x.decodeCommand(new(struct{})); err != nil {
		return err
	}
	defer s.options.Stop()
	return x.Reply(Object{"status": "stopping", "pid": os.Getpid()})
}

// isFromThisPC reports whether a request comes straight from a program on this machine. A reverse proxy here is such a
// program too, so its marks count against a request, as does being sent by another site's page.
func isFromThisPC(r *http.Request) bool {
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	if err != nil || !ok {
		return false
	}
	// A server that listens on one address of the network sees its own machine's clients come from that.
	own := local.AddrPort().Addr().Unmap()
	onThisPC := peer.Addr().IsLoopback() || peer.Addr().Unmap() == own

	host := &url.URL{Host: r.Host}
	named, err := netip.ParseAddr(host.Hostname())
	isOwnName := !own.IsLoopback() || strings.EqualFold(host.Hostname(), "localhost") ||
		err == nil && (named.IsLoopback() || named.IsUnspecified())
	proxied := slices.ContainsFunc(proxyHeaders, func(name string) bool { return r.Header.Get(name) != "" })
	origin := r.Header.Get("Origin")
	return onThisPC && isOwnName && !proxied && (origin == "" || strings.EqualFold(origin, "http://"+r.Host))
}
