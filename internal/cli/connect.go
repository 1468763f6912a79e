package cli

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"strings"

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
	URL    string `placeholder:"URL" help:"The server's address, in place of --host and --port."`
	Host   string `default:"127.0.0.1" help:"The server's host."`
	Port   int    `default:"8080" help:"The server's port."`
	APIKey string `placeholder:"KEY" help:"The server's key."`
}

// address is where a client on this machine finds the server.
func (c *connectCommand) address() (string, error) {
	address := strings.TrimSuffix(strings.TrimRight(c.URL, "/"), "/v1")
	if address == "" {
		address = localAddress(c.Host, c.Port)
	}
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	if u, err := url.Parse(address); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return "", fmt.Errorf("%q is not a server's address, such as http://127.0.0.1:8080", address)
	}
	return address, nil
}

func (c *connectCommand) Run() (err error) {
	client := connect.Clients[c.Client]
	server := connect.Server{Key: c.APIKey}
	server.URL, err = c.address()
	if err != nil {
		return err
	}
	if err := server.Ask(context.Background()); err != nil {
		return err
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
