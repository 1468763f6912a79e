package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"strata/internal/files/storage"
	"strata/internal/hub"
	"strata/internal/sys/autostart"
	"strata/internal/text/shell"
)

type autostartCommand struct {
	On     autostartOn     `cmd:"" help:"Serve from the next login on, with these flags of serve."`
	Off    autostartOff    `cmd:"" help:"Stop starting at login. A server that is running goes on."`
	Status autostartStatus `cmd:"" default:"1" help:"Say whether the server starts at login, and how."`
	Start  autostartStart  `cmd:"" help:"Start that server now, in the background."`
	Run    autostartRun    `cmd:"" hidden:"" help:"Be that server."`
}

// autostartOn has serve's flags, so that they are checked now and not at the next login.
type autostartOn struct{ serveCommand }

func (c *autostartOn) Run(line *kong.Context, from *configuration) error {
	ctx, interrupts := watchInterrupts()
	defer interrupts.close()
	from.logNotes()
	if err := c.checkStart(ctx); err != nil {
		return err
	}
	record, err := newLoginRecord(line, c.LogFile, c.stateDir())
	if err != nil {
		return err
	}
	path, err := loginRecordPath()
	if err != nil {
		return err
	}
	file, err := openLog(record.Log)
	if err != nil {
		return err
	}
	file.Close()
	_, absent := os.Stat(path)
	if err := record.write(path); err != nil {
		return err
	}
	if err := autostart.Register(ctx, record.entry(path)); err != nil {
		if absent != nil {
			_ = os.Remove(path)
		}
		return err
	}
	fmt.Println("strata starts at your next login; `strata autostart start` starts it now")
	record.print(autostart.Registered(ctx).Where)
	return nil
}

// checkStart finds what would otherwise fail unseen at login, or begin a download there.
func (c *autostartOn) checkStart(ctx context.Context) error {
	// A name might resolve otherwise at login, and is left to the server.
	if host := strings.Trim(c.Host, "[]"); host == "" || net.ParseIP(host) != nil {
		if err := c.checkReach(net.JoinHostPort(host, "0")); err != nil {
			return err
		}
	}
	if c.Model == "" {
		if hub.Last(c.stateDir()) == "" {
			fmt.Fprintln(os.Stderr, "no model is named and none has been served, so a small one will be downloaded; "+
				"name another with --model")
		}
		return nil
	}
	_, err := hub.Local(ctx, c.Model, hub.Options{StateDir: c.stateDir(), Progress: os.Stderr})
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("the model must be on this PC, where `strata pull` puts it: %w", err)
	}
	return err
}

// thisProgram prefers the name that it was called by, which may be a link that an update moves.
func thisProgram() (string, error) {
	program, err := os.Executable()
	if err != nil {
		return "", err
	}
	called, _ := exec.LookPath(os.Args[0])
	a, _ := os.Stat(program)
	if b, _ := os.Stat(called); os.SameFile(a, b) {
		return filepath.Abs(called)
	}
	return program, nil
}

type autostartOff struct{}

func (autostartOff) Run() error {
	ctx := context.Background()
	path, err := loginRecordPath()
	if err != nil {
		return err
	}
	wasOn := autostart.Registered(ctx).Where != ""
	if err := autostart.Unregister(ctx); err != nil {
		return err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if wasOn {
		fmt.Println("strata no longer starts at login; if it is running, `strata stop` stops it")
	} else {
		fmt.Println("strata was not set to start at login")
	}
	return nil
}

type autostartStatus struct{}

func (autostartStatus) Run() error {
	registration := autostart.Registered(context.Background())
	if registration.Where == "" {
		fmt.Println("strata does not start at login; `strata autostart on` makes it")
		return nil
	}
	record, _, err := usualLoginRecord()
	if err != nil {
		return err
	}
	if registration.Disabled {
		fmt.Println("strata does not start at login: it was switched off in the system's settings; " +
			"`strata autostart on`, with the flags below, switches it on")
	} else {
		fmt.Println("strata starts at login")
	}
	record.print(registration.Where)
	return nil
}

type autostartStart struct{}

func (autostartStart) Run() error {
	record, path, err := usualLoginRecord()
	if err != nil {
		return err
	}
	if err := autostart.Start(context.Background(), record.entry(path)); err != nil {
		return err
	}
	fmt.Println("strata is starting in the background; its log is", shell.Printable(record.Log))
	return nil
}

// usualLoginRecord reads what `autostart on` wrote, and checks that its program is still there.
func usualLoginRecord() (record loginRecord, path string, err error) {
	path, err = loginRecordPath()
	if err == nil {
		record, err = readLoginRecord(path)
	}
	if err != nil {
		return record, path, err
	}
	if _, err := os.Stat(record.Program); err != nil {
		return record, path, fmt.Errorf("%s, which is to start at login, can't: %w; set it up again with: %s",
			record.Program, storage.Cause(err), withFlags("strata autostart on", record.Flags))
	}
	return record, path, nil
}

type autostartRun struct {
	Record string `arg:"" help:"The file that 'autostart on' wrote."`
}

// serveLine sets the recorded variables, and returns the recorded command line.
func (c *autostartRun) serveLine() ([]string, error) {
	record, err := readLoginRecord(c.Record)
	if err != nil {
		return nil, err
	}
	for name, value := range record.Variables {
		if err := os.Setenv(name, value); err != nil {
			return nil, fmt.Errorf("%s: %.60q: %w", c.Record, name, err)
		}
	}
	return slices.Concat([]string{"serve", "--" + logFileFlag + "=" + record.Log}, record.Flags), nil
}

// serve does so in this process, so that no list of processes shows the API key. It returns the exit status.
func (c *autostartRun) serve() int {
	line, err := c.serveLine()
	if err != nil {
		reportAndLog(err, usualLogFile(stateDirOrUsual("")))
		return exitUsage
	}
	return execute(line, func(*commands) {})
}

func (r loginRecord) entry(path string) autostart.Entry {
	return autostart.Entry{
		Program: r.Program, Run: []string{"autostart", "run", path}, Launch: []string{"autostart", "start"},
	}
}

// withFlags writes out a command with recorded flags, but not the API key.
func withFlags(command string, flags []string) string {
	words := []string{command}
	for _, flag := range flags {
		name, value, hasValue := strings.Cut(flag, "=")
		switch {
		case name == "--api-key":
			words = append(words, name, "(hidden)")
		case !hasValue:
			words = append(words, name)
		case value == "true" || value == "false" || strings.HasPrefix(value, "-"):
			words = append(words, name+"="+shell.Quote(value))
		default:
			words = append(words, name, shell.Quote(value))
		}
	}
	return strings.Join(words, " ")
}

func (r loginRecord) print(where string) {
	row := func(label, text string) { fmt.Printf("  %-10s %s\n", label, shell.Printable(text)) }
	row("command", withFlags(shell.Quote(r.Program)+" serve", r.Flags))
	if len(r.Variables) > 0 {
		row("variables", strings.Join(slices.Sorted(maps.Keys(r.Variables)), ", "))
	}
	row("log", r.Log)
	row("entry", where)
	row("to stop", withFlags("strata stop", slices.DeleteFunc(slices.Clone(r.Flags), func(flag string) bool {
		name, _, _ := strings.Cut(flag, "=")
		return !slices.Contains([]string{"--host", "--port", "--api-key", "--config"}, name)
	})))
}
