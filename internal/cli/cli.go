// Package cli is the command line. Results go to standard output; progress, the log and errors go to
// standard error.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"strata/internal/cli/config"
	"strata/internal/text/shell"
)

// Exit statuses, as shells know them.
const (
	exitFailure     = 1
	exitUsage       = 2
	exitInterrupted = 130
)

// exitError ends the program with a status, when there is nothing more to say.
type exitError int

func (e exitError) Error() string { return fmt.Sprint("exit status ", int(e)) }

type commands struct {
	Serve serveCommand `cmd:"" help:"Serve a model over HTTP, to coding agents and other clients."`
	Run   runCommand   `cmd:"" help:"Chat with a model in the terminal, or get one answer."`
	clientCommands
	Autostart autostartCommand `cmd:"" help:"Start the server when you log in."`
	catalogueCommands
	Doctor doctorCommand `cmd:"" help:"Examine this PC and a model, and say what will be slow."`
	engineCommands
	benchCommands
	completionCommands
	Version versionCommand `cmd:"" help:"Print the version."`

	Configuration configuration    `embed:""`
	PrintVersion  kong.VersionFlag `name:"version" help:"Print the version."`
}

// BeforeResolve is called by the parser.
func (c *commands) BeforeResolve(ctx *kong.Context) error { return c.Configuration.load(ctx) }

func newParser(c *commands) *kong.Kong {
	return kong.Must(c,
		kong.Name("strata"),
		kong.Description("Run language models on your own machine.\n\n"+
			"Each flag of serve can also be set by a variable, as in STRATA_MAX_CONTEXT, or in the config file."),
		helpTexts,
		kong.Vars{"version": versionLine()},
		kong.PostBuild(showChoices),
	)
}

// Main runs the command that args name, and returns the exit status.
func Main(args []string) int {
	log.SetFlags(log.Ltime)
	defer useUTF8()()
	if line, ok := desktopLine(args); ok {
		return fromDesktop(line)
	}
	return execute(args, func(*commands) {})
}

// execute calls starting once the command line has been understood.
func execute(args []string, starting func(*commands)) int {
	c := &commands{Configuration: configuration{usualFile: usualConfigFile()}}
	command, err := c.parse(args)
	if err != nil {
		reportAndLog(err, logFileIn(args))
		return exitUsage
	}
	if command.Selected().Path() == "autostart run" {
		return c.Autostart.Run.serve()
	}
	if command.Selected().Name == "serve" {
		err = c.Serve.chooseFirstModel() // while standard error is still the terminal
		stopLog, logErr := logTo(c.Serve.LogFile)
		defer stopLog()
		err = cmp.Or(err, logErr)
		c.Configuration.logNotes()
	}
	if err == nil {
		starting(c)
		err = command.Run(&c.Configuration)
	}
	if status, ok := errors.AsType[exitError](err); ok {
		return int(status)
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, context.Canceled):
		return exitInterrupted
	default:
		report(err)
		return exitFailure
	}
}

func (c *commands) parse(args []string) (command *kong.Context, err error) {
	parser := newParser(c)
	switch {
	case len(args) == 0:
		args = []string{"--help"}
	case args[0] == "help":
		args = append(slices.Clone(args[1:]), "--help")
	case config.IsUpstreamLine(args):
		schema := schemaOf(parser.Model)
		schema[configFlag] = config.Path
		args, c.Configuration.notes, err = schema.Translate(args)
		if err != nil {
			return nil, err
		}
	}
	command, err = parser.Parse(args)
	if err != nil {
		return nil, c.Configuration.explain(err)
	}
	return command, nil
}

func report(err error) {
	line := strings.ReplaceAll(strings.TrimSpace(err.Error()), "\n", "; ")
	fmt.Fprintln(os.Stderr, "strata:", shell.Printable(line))
}
