package models

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"strata/internal/contract"
	"strata/internal/front/supervisor"
)

// Starter makes an engine that has yet to run. The channel is closed once the engine has read the model's header.
type Starter func(contract.Settings, *slog.Logger) (e contract.Engine, opened <-chan struct{}, err error)

// InProcess starts engines in this process.
func InProcess(open contract.Opener) Starter {
	return func(s contract.Settings, log *slog.Logger) (contract.Engine, <-chan struct{}, error) {
		opened := make(chan struct{})
		close(opened)
		e, err := open(s, contract.Environment{Log: log})
		return e, opened, inFile(s.Model, err)
	}
}

// Supervised starts each engine in a process of its own, by running this program with args.
func Supervised(args []string, watchdog time.Duration) Starter {
	return func(s contract.Settings, log *slog.Logger) (contract.Engine, <-chan struct{}, error) {
		e := supervisor.New(supervisor.Options{Args: args, Settings: s, Watchdog: watchdog, Log: log})
		return e, e.Opened(), nil
	}
}

// runningEngine is an engine whose Run has been called.
type runningEngine struct {
	contract.Engine
	// ctx ends when the engine has failed, or has been told to stop.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// ended is closed when Run has returned the failure.
	ended   chan struct{}
	failure error
}

// startEngine returns an engine that has opened the model, and is loading its weights.
func startEngine(ctx context.Context, start Starter, h *header, log *slog.Logger) (*runningEngine, error) {
	engine, opened, err := start(h.settings, log)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	e := &runningEngine{Engine: engine, ctx: ctx, cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(e.ended)
		defer cancel(nil)
		e.failure = inFile(h.source.Path, engine.Run(ctx))
	}()
	select {
	case <-ctx.Done():
		err = ctx.Err()
	case <-opened:
		// This fault has waited for the engine. If that refuses the model too, its reason says more.
		err = h.textFault
		h.model.TowerUnusable.Store(engine.Status().Tower.Unusable)
	}
	if err != nil {
		return nil, e.stopAfter(err)
	}
	return e, nil
}

// stopAfter stops the engine and waits until it has given back its memory. It returns the engine's own failure if there
// is one, since err then only follows from that.
func (e *runningEngine) stopAfter(err error) error {
	e.cancel(supervisor.ErrUnloading)
	<-e.ended
	return cmp.Or(e.failure, err)
}

// inFile makes sure that an error names a model file, whichever shard that is.
func inFile(path string, err error) error {
	if err == nil || strings.Contains(err.Error(), path) || strings.Contains(err.Error(), ".gguf") {
		return err
	}
	return fmt.Errorf("%s: %w", path, err)
}
