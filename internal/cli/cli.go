// Package cli is the command line. Results go to standard output; progress, the log and errors go to
// standard error.
package cli

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/alecthomas/kong"
)

// Exit statuses, as shells know them.
const (
	exitFailure     = 1
	exitUsage       = 2
	exitInterrupted = 130
)

type commands struct {
	Serve   serveCommand   `cmd:"" help:"Serve a model over HTTP, with OpenAI's API."`
	Run     runCommand     `cmd:"" help:"Chat with a model in the terminal, or get one answer."`
	Version versionCommand `cmd:"" help:"Print the version."`
	clientCommands
	engineCommands
	benchCommands
}

func newParser(c *commands) *kong.Kong {
	return kong.Must(c,
		kong.Name("strata"),
		kong.Description("Run language models on your own machine."),
		kong.Vars{"model": "A GGUF file (any shard), a folder, or a Hugging Face org/repo[:quant]."},
	)
}

// Main runs the command that args name, and returns the exit status.
func Main(args []string) int {
	log.SetFlags(log.Ltime)
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := newParser(new(commands)).Parse(args)
	if err != nil {
		report(fmt.Errorf("%w (see --help)", err))
		return exitUsage
	}
	switch err := command.Run(); {
	case err == nil:
		return 0
	case errors.Is(err, context.Canceled):
		return exitInterrupted
	default:
		report(err)
		return exitFailure
	}
}

func report(err error) {
	fmt.Fprintln(os.Stderr, "strata:", strings.ReplaceAll(strings.TrimSpace(err.Error()), "\n", "; "))
}
