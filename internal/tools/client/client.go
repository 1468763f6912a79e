// Package client talks to a running server, for the commands that do. Whatever text it returns, in errors too, may have
// come from the server, and must be made printable before it reaches a terminal.
package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"
)

const (
	// askTimeout is for questions that a server answers at once. It covers one that is still opening its model.
	askTimeout = 15 * time.Second
	// maxReplyBytes is many times the largest status, or event of a stream.
	maxReplyBytes = 4 << 20
)

// What errors.Is finds in the errors of this package.
var (
	ErrNoServer  = errors.New("no server answers")
	ErrNotStrata = errors.New("is it strata?")
	ErrKey       = errors.New("wants its key; give it with --api-key")
)

var errBroken = errors.New("broke")

// Client is a server's address and key.
type Client struct {
	URL string // without /v1
	Key string // may be empty
}

// send returns the body of a successful response.
func (c Client) send(ctx context.Context, method, route string, body any) (io.ReadCloser, error) {
	var payload bytes.Buffer
	if body != nil {
		encoder := json.NewEncoder(&payload)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.URL+route, &payload)
	if err != nil {
		return nil, err
	}
	request.Close = true // so that a server that has gone shows as a refused connection, not as a broken one
	request.Header.Set("Content-Type", "application/json")
	if c.Key != "" {
		request.Header.Set("Authorization", "Bearer "+c.Key)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, c.explain(err)
	}
	if response.StatusCode/100 == 2 {
		return response.Body, nil
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusUnauthorized {
		return nil, fmt.Errorf("the server at %s %w", c.URL, ErrKey)
	}
	var reply struct{ Error failure }
	_ = json.NewDecoder(io.LimitReader(response.Body, maxReplyBytes)).Decode(&reply) // any other body has no message
	if reply.Error.Message == "" {
		return nil, c.foreign("answers %s with status %d", route, response.StatusCode)
	}
	return nil, c.refusal(reply.Error)
}

// call decodes the reply, and returns its text.
func (c Client) call(ctx context.Context, method, route string, request, reply any) ([]byte, error) {
	body, err := c.send(ctx, method, route, request)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	text, err := io.ReadAll(io.LimitReader(body, maxReplyBytes))
	if err != nil {
		return nil, c.explain(err)
	}
	var failed struct{ Error failure }
	if json.Unmarshal(text, &failed) == nil && failed.Error.Message != "" {
		return nil, c.refusal(failed.Error)
	}
	if json.Unmarshal(text, reply) != nil {
		return nil, c.foreign("does not answer %s with the JSON expected", route)
	}
	return text, nil
}

func (c Client) get(ctx context.Context, route string, reply any) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	text, err := c.call(ctx, http.MethodGet, route, nil, reply)
	if errors.Is(err, errBroken) { // as when the program does not speak HTTP
		err = fmt.Errorf("%w; %w", err, ErrNotStrata)
	}
	return text, err
}

// failure is an error in OpenAI's form.
type failure struct{ Message string }

func (c Client) refusal(f failure) error {
	return fmt.Errorf("the server at %s says: %.1000s", c.URL, f.Message)
}

func (c Client) foreign(format string, args ...any) error {
	return fmt.Errorf("the program at %s %s; %w", c.URL, fmt.Sprintf(format, args...), ErrNotStrata)
}

// explain words an error of the connection.
func (c Client) explain(err error) error {
	if outer, ok := errors.AsType[*url.Error](err); ok {
		err = outer.Err
	}
	cause, ok := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, context.Canceled):
		return context.Canceled
	case ok && cause.Op == "dial":
		return fmt.Errorf("%w at %s (%w); start 'strata serve' first, or give --port or --url",
			ErrNoServer, c.URL, cause.Err)
	case errors.Is(err, context.DeadlineExceeded):
		return c.foreign("does not answer")
	}
	return fmt.Errorf("the connection to %s %w: %.200s", c.URL, errBroken, err.Error())
}
