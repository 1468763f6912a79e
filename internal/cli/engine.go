package cli

import (
	"encoding/json"
	"fmt"

	"strata/internal/engine"
	"strata/internal/files/gguf"
	"strata/internal/files/statedir"
	"strata/internal/files/storage"
	"strata/internal/front/supervisor"
)

type engineCommands struct {
	Engine engineCommand `cmd:"" hidden:"" help:"Be the engine's process of a server."`
}

type engineCommand struct{}

func (engineCommand) Run() error {
	return supervisor.Host(func(setup supervisor.Setup) (supervisor.Engine, error) {
		var order engineOrder
		if err := json.Unmarshal(setup.Config, &order); err != nil {
			return nil, fmt.Errorf("the engine can't read its settings: %w", err)
		}
		storage.SetLimit(seconds(order.Flags.WatchdogIOS))
		return order.open(setup)
	})
}

// engineOrder is all that it takes to make an engine, in this process or another.
type engineOrder struct {
	Model, Draft    string // GGUF files
	Flags           *options
	Parallel, Queue int
}

// openFiles leaves the files open, since an engine is the last thing that its process uses.
func (o *engineOrder) openFiles() (*gguf.Model, engine.Options, error) {
	settings, err := o.Flags.engine()
	if err != nil {
		return nil, settings, err
	}
	settings.Parallel, settings.Queue = o.Parallel, o.Queue
	files, err := gguf.Open(o.Model)
	if err == nil && o.Flags.PLEGGUF != "" {
		settings.Table, err = gguf.OpenFile(o.Flags.PLEGGUF)
	}
	if err == nil && o.Draft != "" {
		settings.Draft, err = gguf.Open(o.Draft)
	}
	return files, settings, err
}

func (o *engineOrder) open(setup supervisor.Setup) (*engine.Engine, error) {
	files, settings, err := o.openFiles()
	if err != nil {
		return nil, err
	}
	settings.Device.ForceCPU = setup.ForceCPU
	settings.Shared, settings.Log, settings.State = setup.Shared, setup.Log, statedir.Open(o.Flags.stateDir(), setup.Log)
	e, err := engine.New(files, settings)
	return e, inFile(files.Path, err)
}
