// Package models owns a loaded model: it finds the files, starts an engine on them, hands the model out and stops it.
// A Manager does that once. A Service does it for a server, which unloads its model and switches to others.
package models

import (
	"context"
	"log/slog"
	"os"

	"strata/internal/contract"
	"strata/internal/files/gguf"
	"strata/internal/files/statedir"
	"strata/internal/front/generate"
	"strata/internal/hub"
)

// Manager loads a model for as long as one task takes.
type Manager struct {
	settings contract.Settings
	start    Starter
}

// NewManager returns a manager with no model.
func NewManager(s contract.Settings, start Starter) *Manager {
	return &Manager{settings: s, start: start}
}

func hubOptions(s contract.Settings) hub.Options {
	return hub.Options{StateDir: s.StateDir, FS: s.FS(), Progress: os.Stderr}
}

// Find fetches a model if it is not on this machine, and returns the settings with its files filled in.
func Find(
	ctx context.Context, name string, s contract.Settings,
) (hub.Resolved, contract.Settings, gguf.Metadata, error) {
	source, err := hub.Resolve(ctx, name, hubOptions(s))
	if err != nil {
		return source, s, nil, err
	}
	s, meta, err := source.Apply(ctx, s, hubOptions(s))
	return source, s, meta, err
}

// Run fetches and loads a model, and then calls use. The engine stops when use returns, or when ctx ends.
func (m *Manager) Run(ctx context.Context, name string, use func(context.Context, *generate.Model) error) error {
	source, err := hub.Resolve(ctx, name, hubOptions(m.settings))
	if err != nil {
		return err
	}
	h, err := readHeader(ctx, source, m.settings, nil)
	if err != nil {
		return err
	}
	e, err := startEngine(ctx, m.start, h, statedir.WarnOnce(slog.Default()))
	if err != nil {
		return err
	}
	h.model.Engine = e.Engine
	err = awaitWeights(e.ctx, h.model.Name, e)
	if err == nil {
		err = use(e.ctx, h.model)
	}
	return e.stopAfter(err)
}
