package cli

import (
	"context"
	"fmt"
	"os"

	"strata/internal/text/shell"
	"strata/internal/tools/connect"
)

type clientCommands struct {
	Connect connectCommand `cmd:"" help:"Set up OpenCode, Claude Code or Codex to use the running server."`
}

type connectCommand struct {
	Client string `arg:"" enum:"opencode,claude,codex" help:"One of opencode, claude and codex."`
	Write  bool   `help:"${write}"`
	File   string `placeholder:"FILE" help:"The client's file, if it is not the usual one."`
	serverFlags
}

func (c *connectCommand) Run() (err error) {
	client := connect.Clients[c.Client]
	running, err := c.client()
	if err != nil {
		return err
	}
	model, err := running.Model(context.Background())
	if err != nil {
		return err
	}
	server := connect.Server{
		URL: running.URL, Key: running.Key, Model: model.Name, Context: model.Context, Pictures: model.Pictures,
	}
	path := c.File
	if path == "" {
		path, err = client.Path()
		if err != nil {
			return fmt.Errorf("cannot tell where %s keeps its settings (%w); give --file", client.Name, err)
		}
	}
	if !c.Write {
		text, err := client.Merge(nil, server)
		fmt.Fprintf(os.Stderr, "These settings belong in %s; --write puts them there.\n", path)
		fmt.Print(shell.Printable(string(text)))
		return err
	}

	changed, backup, err := client.Write(path, server)
	if err != nil {
		return err
	}
	verb := "already uses"
	if changed {
		verb = "now uses"
	}
	fmt.Printf("%s %s %s at %s, with a context of %d tokens: %s\n",
		client.Name, verb, shell.Name(server.Model), server.URL, server.Context, path)
	if backup != "" {
		fmt.Println("The old settings are in", backup)
	}
	return nil
}
