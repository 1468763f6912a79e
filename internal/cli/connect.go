package cli

import (
	"context"
	"fmt"
	"os"
	"strings"

	"strata/internal/text/shell"
	"strata/internal/tools/client"
	"strata/internal/tools/connect"
)

type clientCommands struct {
	Launch  launchCommand  `cmd:"" help:"Run OpenCode, Claude Code or Codex on the server, starting that if need be."`
	Connect connectCommand `cmd:"" help:"Set up OpenCode, Claude Code or Codex to use the running server."`
	controlCommands
}

type connectCommand struct {
	Client   string `arg:"" enum:"opencode,claude,codex" help:"One of opencode, claude and codex."`
	Write    bool   `help:"${write}"`
	Undo     bool   `help:"Take those settings out again, and restore what they replaced. It needs no server."`
	File     string `placeholder:"FILE" help:"The client's file, if it is not the usual one."`
	StateDir string `placeholder:"DIR" help:"The state folder, which keeps what --undo restores."`
	serverFlags
}

func (c *connectCommand) Run() (err error) {
	agent := connect.Clients[c.Client]
	path := c.File
	if path == "" {
		path, err = agent.Path()
		if err != nil {
			return fmt.Errorf("cannot tell where %s keeps its settings (%w); give --file", agent.Name, err)
		}
	}
	if c.Undo {
		return c.undo(agent, path)
	}
	running, err := c.client()
	if err != nil {
		return err
	}
	model, err := running.Model(context.Background())
	if err != nil {
		return err
	}
	server := agentServer(running, model)
	defer warn(agent.Warnings(server, model.Tools))
	if !c.Write {
		text, err := agent.Merge(nil, server)
		fmt.Fprintf(os.Stderr, "These settings belong in %s; --write puts them there.\n", path)
		fmt.Print(shell.Printable(string(text)))
		return err
	}

	changed, backup, err := agent.Write(path, server, stateDirOrUsual(c.StateDir))
	if err != nil {
		return err
	}
	verb := "already uses"
	if changed {
		verb = "now uses"
	}
	fmt.Printf("%s %s %s at %s, with a context of %d tokens: %s\n",
		agent.Name, verb, shell.Name(server.Model), server.URL, server.Context, path)
	if backup != "" {
		fmt.Println("The old settings are in", backup)
	}
	return nil
}

func (c *connectCommand) undo(agent connect.Client, path string) error {
	undone, err := agent.Undo(path, stateDirOrUsual(c.StateDir))
	if err != nil {
		return err
	}
	if !undone.Changed {
		fmt.Println("Nothing to undo: none of strata's settings are in", path)
		return nil
	}
	fmt.Printf("Took strata's settings out of %s's file, and restored what they replaced: %s\n", agent.Name, path)
	if len(undone.Kept) > 0 {
		fmt.Println("These stay, since you have changed them:", shell.Printable(strings.Join(undone.Kept, ", ")))
	}
	if undone.Backup != "" {
		fmt.Println("The file as it was is in", undone.Backup)
	}
	return nil
}

func agentServer(c client.Client, m client.Model) connect.Server {
	return connect.Server{URL: c.URL, Key: c.Key, Model: m.Name, Context: m.Context, Pictures: m.Pictures}
}

func warn(warnings []string) {
	for _, warning := range warnings {
		notef("warning: %s", warning)
	}
}
