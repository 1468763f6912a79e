package apitest

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"strata/internal/front/api"
)

const address = "http://127.0.0.1:8080"

// Client talks to one server.
type Client struct {
	// Shutdown stops the server, and returns when it has stopped.
	Shutdown func()

	tb   testing.TB
	http *http.Client
}

// Serve runs a server until the test ends. To the server, its clients come from loopback.
func Serve(tb testing.TB, s *api.Server) *Client {
	tb.Helper()
	l := &listener{conns: make(chan net.Conn), closed: make(chan struct{})}
	ctx, cancel := context.WithCancel(tb.Context())
	done := make(chan error)
	go func() { done <- s.Serve(ctx, l) }()
	shutdown := sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			tb.Error(err)
		}
	})
	tb.Cleanup(shutdown)
	return &Client{Shutdown: shutdown, tb: tb, http: &http.Client{Transport: &http.Transport{DialContext: l.dial}}}
}

// Response is a response whose body has not been read yet.
type Response struct {
	Status int
	Header http.Header

	tb   testing.TB
	body io.ReadCloser
	text *bufio.Reader
}

// Do sends a request such as "POST /v1/completions", with headers such as "Host: localhost".
func (c *Client) Do(route, body string, headers ...string) *Response {
	c.tb.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(c.tb.Context(), method, address+path, strings.NewReader(body))
	if err != nil {
		c.tb.Fatal(err)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		switch name {
		case "Host":
			request.Host = value
		case "Transfer-Encoding":
			request.ContentLength = -1
		default:
			request.Header.Set(name, value)
		}
	}
	r, err := c.http.Do(request) //nolint:bodyclose // HangUp does
	if err != nil {
		c.tb.Fatal(err)
	}
	response := &Response{Status: r.StatusCode, Header: r.Header, tb: c.tb, body: r.Body, text: bufio.NewReader(r.Body)}
	c.tb.Cleanup(response.HangUp)
	return response
}

// Upload posts a body of a given size as it comes, and returns the status, or 0 if there is no response.
func (c *Client) Upload(path string, body io.Reader, size int) int {
	return c.post(c.tb.Context(), path, body, size)
}

// SendAndHangUp posts a body, and waits a second for the response at most.
func (c *Client) SendAndHangUp(path, body string) {
	ctx, cancel := context.WithTimeout(c.tb.Context(), time.Second)
	defer cancel()
	c.post(ctx, path, strings.NewReader(body), len(body))
}

func (c *Client) post(ctx context.Context, path string, body io.Reader, size int) int {
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, address+path, body)
	request.ContentLength = int64(size)
	response, err := c.http.Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

// HangUp closes the connection, unless the whole body has been read.
func (r *Response) HangUp() { r.body.Close() }

// Body returns the rest of the body.
func (r *Response) Body() string {
	r.tb.Helper()
	body, err := io.ReadAll(r.text)
	if err != nil {
		r.tb.Fatal(err)
	}
	return string(body)
}

// SlowBody returns as much of the body as comes, if it is read at a steady rate.
func (r *Response) SlowBody(bytesPerSecond int64) string {
	var body strings.Builder
	for {
		if _, err := io.CopyN(&body, r.text, bytesPerSecond); err != nil {
			return body.String()
		}
		time.Sleep(time.Second)
	}
}

// Event is a server-sent event.
type Event struct {
	Name, Data string
	Waited     time.Duration
}

// Next returns the next event of a stream, or false at its end.
func (r *Response) Next() (Event, bool) {
	r.tb.Helper()
	var e Event
	start := time.Now()
	for {
		line, err := r.text.ReadString('\n')
		field, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": ")
		switch {
		case err == io.EOF && line == "" && e == Event{}:
			return e, false
		case err != nil:
			r.tb.Fatalf("the stream broke off at %q: %v", line, err)
		case field == "event":
			e.Name = value
		case field == "data":
			e.Data = value
		case line == "\n":
			e.Waited = time.Since(start)
			return e, true
		default:
			r.tb.Fatalf("the stream has the line %q", line)
		}
	}
}

// SkipComments returns when a stream's first event comes.
func (r *Response) SkipComments() {
	for {
		next, err := r.text.Peek(1)
		if err != nil || next[0] != ':' && next[0] != '\n' {
			return
		}
		_, _ = r.text.ReadString('\n') // Peek meets the error again
	}
}

// Events returns the rest of a stream.
func (r *Response) Events() (events []Event) {
	r.tb.Helper()
	if kind := r.Header.Get("Content-Type"); r.Status != http.StatusOK || kind != "text/event-stream" {
		r.tb.Fatalf("got %d %s, want a stream: %s", r.Status, kind, r.Body())
	}
	for e, ok := r.Next(); ok; e, ok = r.Next() {
		events = append(events, e)
	}
	return events
}

type listener struct {
	conns  chan net.Conn
	closed chan struct{}
}

var loopback = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 8080}

type loopbackConn struct{ net.Conn }

func (loopbackConn) LocalAddr() net.Addr { return loopback }

func (l *listener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case l.conns <- loopbackConn{server}:
		return client, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	close(l.closed)
	return nil
}

func (l *listener) Addr() net.Addr { return loopback }
