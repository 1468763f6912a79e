// Package models owns a loaded model: it finds the files, starts an engine on them, hands the model out and stops it.
package models

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"strata/internal/contract"
	"strata/internal/files/gguf"
	"strata/internal/files/statedir"
	"strata/internal/front/chat"
	"strata/internal/front/generate"
	"strata/internal/front/supervisor"
	"strata/internal/hub"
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

// Manager runs one model at a time.
// Its Slot has the model from before the weights are read until the engine has stopped.
type Manager struct {
	Slot
	settings contract.Settings
	start    Starter
	// log is shared by all who write to the state folder, so that they warn of it once.
	log *slog.Logger
}

// NewManager returns a manager with no model.
func NewManager(s contract.Settings, start Starter) *Manager {
	return &Manager{settings: s, start: start, log: statedir.WarnOnce(slog.Default())}
}

// Find fetches a model if it is not on this machine, and returns the settings with its files filled in.
func Find(
	ctx context.Context, name string, s contract.Settings,
) (hub.Resolved, contract.Settings, gguf.Metadata, error) {
	o := hub.Options{StateDir: s.StateDir, FS: s.FS(), Progress: os.Stderr}
	source, err := hub.Resolve(ctx, name, o)
	if err != nil {
		return source, s, nil, err
	}
	s, meta, err := source.Apply(ctx, s, o)
	return source, s, meta, err
}

// Run fetches and loads a model, and then calls use. The engine stops when use returns, or when ctx ends.
func (m *Manager) Run(ctx context.Context, name string, use func(context.Context, *generate.Model) error) error {
	source, settings, meta, err := Find(ctx, name, m.settings)
	if err != nil {
		return err
	}
	e, opened, err := m.start(settings, m.log)
	if err != nil {
		return err
	}
	defer m.Set(nil)

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return inFile(source.Path, e.Run(ctx)) })
	group.Go(func() error {
		text, err := chat.New(meta, slog.Default())
		// That error waits for the engine to open the model. If the engine refuses it too, its reason says more.
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-opened:
		}
		if err != nil {
			return inFile(source.Path, err)
		}
		model := &generate.Model{Name: source.Name, Engine: e, Text: text}
		m.Set(model)
		defer stop()
		if err := awaitWeights(ctx, model); err != nil {
			return err
		}
		m.remember(source)
		return use(ctx, model)
	})
	return group.Wait()
}

// remember makes a model the default for the next start.
func (m *Manager) remember(source hub.Resolved) {
	folder := m.settings.StateDir
	if folder == "" {
		m.log.Warn("there is no state folder, so this model will not be the default next time; --state-dir names one")
	} else if err := hub.Remember(folder, source); err != nil {
		statedir.Open(m.settings.FS(), folder, m.log).ReportUnwritable(err)
	}
}

// inFile makes sure that an error names a model file, whichever shard that is.
func inFile(path string, err error) error {
	if err == nil || strings.Contains(err.Error(), path) || strings.Contains(err.Error(), ".gguf") {
		return err
	}
	return fmt.Errorf("%s: %w", path, err)
}
