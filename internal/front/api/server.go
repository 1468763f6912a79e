// Package api is what every wire protocol shares: routing, access, limits and event streams.
// Each protocol is a folder below it that translates to and from these types.
package api

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"strata/internal/contract"
	"strata/internal/front/generate"
	"strata/internal/front/models"
)

// Name is in the Server header of every response, by which a client can tell that it has found strata.
const Name = "strata"

const (
	// headerTimeout and idleTimeout keep forgotten connections from piling up.
	headerTimeout = 30 * time.Second
	idleTimeout   = 5 * time.Minute
	// shutdownGrace is for sending the last error events, which a client that has stopped reading would hold up.
	shutdownGrace = 3 * time.Second
)

// Options configure a Server.
type Options struct {
	Models Models
	// Service, if set, is Models too, and lets the model be unloaded and switched. Stop then begins a shutdown.
	Service *models.Service
	Stop    func()

	APIKey string // if set, every route but /health and the page's files needs it
	Host   string // the name that the server listens on
	// Origins are those of other sites whose pages may use the server. "*" stands for all.
	Origins  []string
	Version  string       // for /status
	Protocol Protocol     // shapes the errors of routes that belong to no protocol
	Page     http.Handler // the web page and its files; may be nil
	Log      *slog.Logger
}

// Models hands out the model that is being served. Its weights may still be loading.
type Models interface {
	// Current is nil if there is none.
	Current() *generate.Model
	// Await waits until there is one, or ctx ends.
	Await(ctx context.Context) (*generate.Model, error)
}

// Protocol is a wire format's way of reporting errors.
type Protocol interface {
	// ErrorBody is the JSON value of a failed response.
	ErrorBody(*Error) any
}

// Handler answers a request. An error that it returns goes to the client, whether or not a stream has begun.
type Handler func(*Exchange) error

// Server routes requests to handlers. It answers from the start, so that the port can be bound before
// there is a model.
type Server struct {
	options  Options
	mux      http.ServeMux
	routes   []string
	origins  http.CrossOriginProtection
	started  time.Time
	inFlight inFlight
	budget   *budget
	history  history[requestRecord]
	refusals history[refusalRecord]
	metrics  *metrics
}

// NewServer returns a server with /health, /status and /metrics. Protocols add their routes with Handle.
func NewServer(o Options) *Server {
	s := &Server{options: o, started: time.Now(), budget: newBudget()}
	s.mux.Handle("/", s.route(o.Protocol, s.fallback))
	s.mux.Handle("/health", s.route(o.Protocol, only(http.MethodGet, s.health)))
	s.routes = append(s.routes, "/health")
	s.Handle(http.MethodGet, "/status", o.Protocol, s.status)
	s.metrics = newMetrics(func() contract.Status {
		_, status := s.snapshot()
		return status
	})
	s.Handle(http.MethodGet, "/metrics", o.Protocol, func(x *Exchange) error {
		s.metrics.handler.ServeHTTP(x.w, x.Request)
		return nil
	})
	if o.Service != nil {
		s.handleControl()
	}
	return s
}

// Handle adds a route. The path is a pattern of http.ServeMux, and takes one method.
func (s *Server) Handle(method, path string, p Protocol, h Handler) {
	s.mux.Handle(path, s.route(p, s.guarded(only(method, h))))
	if !strings.Contains(path, "{") {
		s.routes = append(s.routes, path)
	}
}

// Serve answers requests until ctx ends. Those still in flight then fail with contract.ErrStopped.
func (s *Server) Serve(ctx context.Context, l net.Listener) error {
	requests, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stop(nil)
	server := &http.Server{
		Handler:           &s.mux,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(s.options.Log.Handler(), slog.LevelError),
	}
	defer server.Close()

	failed := make(chan error, 1)
	go func() { failed <- server.Serve(l) }()
	select {
	case err := <-failed:
		return fmt.Errorf("accepting connections: %w", err)
	case <-ctx.Done():
	}
	stop(contract.ErrStopped)
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	_ = server.Shutdown(grace) // Close cuts off whoever is left
	return nil
}

func (s *Server) route(p Protocol, h Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		x := &Exchange{Request: r, server: s, protocol: p, w: w, started: time.Now(), claim: claim{budget: s.budget}}
		w.Header().Set("Server", Name)
		if s.shareAcrossOrigins(w, r) {
			return
		}
		if r.Method == http.MethodPost {
			if !s.inFlight.enter() {
				w.Header().Set("Connection", "close")
				x.finish(unavailable("the server is shutting down"))
				return
			}
			defer s.inFlight.leave()
		}
		x.finish(x.recovering(func() error { return h(x) }))
	}
}

func (s *Server) guarded(h Handler) Handler {
	return func(x *Exchange) error {
		if err := s.admit(x.Request); err != nil {
			return err
		}
		return h(x)
	}
}

func only(method string, h Handler) Handler {
	return func(x *Exchange) error {
		r := x.Request
		if r.Method == method || r.Method == http.MethodHead && method == http.MethodGet {
			return h(x)
		}
		x.w.Header().Set("Allow", method)
		return &Error{
			Status:  http.StatusMethodNotAllowed,
			Message: fmt.Sprintf("%.200s takes %s, not %.20s", r.URL.Path, method, r.Method),
		}
	}
}
