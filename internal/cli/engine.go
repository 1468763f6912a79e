package cli

import (
	"strata/internal/contract"
	"strata/internal/engine"
	"strata/internal/front/supervisor"
)

type engineCommands struct {
	Engine engineCommand `cmd:"" hidden:"" help:"Be the engine's process of a server."`
}

type engineCommand struct{}

func (engineCommand) Run() error { return supervisor.Host(openEngine) }

// openEngine leaves the model's files open, since an engine is the last thing that its process uses.
func openEngine(s contract.Settings, environment contract.Environment) (contract.Engine, error) {
	e, err := engine.Open(s, engine.Options{Environment: environment})
	if err != nil {
		return nil, err
	}
	return e, nil
}
