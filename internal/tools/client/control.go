package client

import (
	"context"
	"errors"
	"net/http"
	"time"
)

// pollPeriod is how soon a server that has gone is noticed.
const pollPeriod = 50 * time.Millisecond

// Load waits until a model is ready, and returns its name. The empty name stands for the server's own.
func (c Client) Load(ctx context.Context, model string) (string, error) {
	request := struct {
		Model string `json:"model,omitempty"`
	}{model}
	var reply struct{ Model string }
	_, err := c.call(ctx, http.MethodPost, "/load", request, &reply)
	return reply.Model, err
}

// Unload waits until the answers in flight have ended and the model's memory is free, and returns the model's name.
func (c Client) Unload(ctx context.Context) (string, error) {
	var reply struct{ Model string }
	_, err := c.call(ctx, http.MethodPost, "/unload", struct{}{}, &reply)
	return reply.Model, err
}

// Stop waits until the server has finished its answers and gone. A server that is stopping already is only waited for.
func (c Client) Stop(ctx context.Context, s Status) error {
	var reply struct{ PID int }
	if s.State != Draining {
		if _, err := c.call(ctx, http.MethodPost, "/stop", struct{}{}, &reply); err != nil {
			return err
		}
	}
	for {
		// A server that has not been up as long is another one, which a service manager has started since.
		now, err := c.Status(ctx)
		if errors.Is(err, ErrNoServer) || err == nil && now.UptimeS < s.UptimeS {
			break
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
	return awaitExit(ctx, reply.PID)
}

// exitLimit bounds the wait for a process that has closed its port. Its number may be that of another process, if the
// server runs in a container.
const exitLimit = 15 * time.Second

// awaitExit waits for the memory to be free too.
func awaitExit(ctx context.Context, pid int) error {
	for began := time.Now(); pid > 1 && isRunning(pid) && time.Since(began) < exitLimit; {
		if err := pause(ctx); err != nil {
			return err
		}
	}
	return nil
}

func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pollPeriod):
		return nil
	}
}
