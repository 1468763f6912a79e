// Package contract is all that the front and the engine know of each other. Everything in it but the Engine interface
// and Environment is plain data, which can cross the pipe between their processes.
package contract

import (
	"context"
	"errors"
	"log/slog"

	"strata/internal/sys/arena"
)

// Engine computes tokens, in this process or another.
type Engine interface {
	// Run loads the weights and then serves requests. It returns nil once ctx ends, or else why it could not go on.
	Run(ctx context.Context) error
	// Generate blocks until the answer ends, and calls emit with each token. A cancelled ctx or an error from emit
	// stops the work.
	Generate(ctx context.Context, r Request, emit func(Token) error) (Result, error)
	Status() Status
	// Context is the most tokens that a prompt and its answer may have together.
	Context() int
	// Vocab is the number of token ids.
	Vocab() int
}

// Environment is what an engine gets from whoever starts it.
type Environment struct {
	// Shared gives the memory that should outlive the engine. With nil, none does.
	Shared arena.Source
	// Log must not block. With nil, nothing is logged.
	Log *slog.Logger
}

// Opener makes an engine that has read its model's header, and none of its weights.
type Opener func(Settings, Environment) (Engine, error)

// The errors after which a client should try again.
var (
	// ErrStopped ends the requests that are in flight when the engine shuts down.
	ErrStopped = errors.New("the engine is shutting down")
	// ErrBusy refuses a request when the queue is full.
	ErrBusy = errors.New("too many requests are waiting")
	// ErrUnavailable is wrapped by the error of a request that needed a read which failed.
	ErrUnavailable = errors.New("the model's drive is not answering")
)

// ErrContextFull is wrapped by the error of a request whose sequence is longer than memory has room for. Trying again
// does not help; a shorter prompt does.
var ErrContextFull = errors.New("the context is full")

// ErrFatalRequest ends a request that engine after engine has died on. Trying again would only take down more of them.
var ErrFatalRequest = errors.New("the engine crashed or stalled three times on this request, which got no further; " +
	"the server's log has the cause")

// ErrDeviceLost is wrapped by Run's error if the driver has reset or removed the GPU. A new engine may well succeed.
var ErrDeviceLost = errors.New("the GPU was lost")
