package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"strata/internal/cli/config"
	"strata/internal/sys/autostart"
	"strata/internal/tools/client"
)

// startPoll is how soon a new server's log lines are shown, and its being ready is noticed.
const startPoll = 100 * time.Millisecond

// startServer runs `strata serve` apart from this terminal, and shows its log until it is ready.
func (c *launchCommand) startServer(
	ctx context.Context, server client.Client, line *kong.Context,
) (status client.Status, err error) {
	log, err := followLog(cmp.Or(c.LogFile, usualLogFile(c.stateDir())))
	if err != nil {
		return status, err
	}
	cmd, err := c.serveProcess(line, log.path)
	if err != nil {
		return status, err
	}
	notef("Starting a server, with its log in %s.", log.path)
	if err := cmd.Start(); err != nil {
		return status, err
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	defer log.show()
	for status.State != client.Ready && status.State != client.Unloaded {
		select {
		case <-ctx.Done():
			_ = cmd.Process.Kill() // it may just have ended
			<-exited
			return status, ctx.Err()
		case <-exited:
			return status, fmt.Errorf("the server ended before it was ready (%v); its log is %s",
				cmd.ProcessState, log.path)
		case <-time.After(startPoll):
		}
		log.show()
		status, _ = server.Status(ctx) // it may not be listening yet
	}
	return status, nil
}

// serveProcess passes on the flags that were given. The server finds the variables and the config file by itself.
func (c *launchCommand) serveProcess(line *kong.Context, logPath string) (*exec.Cmd, error) {
	if err := c.chooseFirstModel(); err != nil {
		return nil, err
	}
	args := []string{"serve", "--" + logFileFlag + "=" + logPath}
	if c.Model != "" {
		args = append(args, "--model="+c.Model)
	}
	ours := *line
	ours.Args = line.Args[:len(line.Args)-len(c.Args)]
	for _, given := range givenFlags(&ours) {
		switch name, _, _ := strings.Cut(given, "="); name {
		case "model", "url", "api-key", logFileFlag:
		default:
			args = append(args, "--"+given)
		}
	}
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(context.Background(), program, args...)
	cmd.Env = append(os.Environ(), config.Variable("api-key")+"="+c.APIKey) // others can see arguments
	cmd.SysProcAttr = autostart.Detached()
	return cmd, nil
}

// followedLog shows the lines that are added to a log file.
type followedLog struct {
	path  string
	shown int64 // bytes
}

func followLog(path string) (*followedLog, error) {
	file, err := openLog(path) // a server that cannot write its log has nowhere to say so
	if err != nil {
		return nil, err
	}
	file.Close()
	log := &followedLog{path: path}
	if info, err := os.Stat(path); err == nil {
		log.shown = info.Size()
	}
	return log, nil
}

var logDate = regexp.MustCompile(`^[\d-]+ [\d:]+ `)

func (l *followedLog) show() {
	file, err := os.Open(l.path)
	if err != nil {
		return
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Size() < l.shown { // it was full, and has begun again
		l.shown = 0
	}
	added, _ := io.ReadAll(io.NewSectionReader(file, l.shown, logFileBytes)) // the rest comes next time
	added = added[:bytes.LastIndexByte(added, '\n')+1]
	l.shown += int64(len(added))
	for line := range strings.Lines(string(added)) {
		notef("  %s", logDate.ReplaceAllString(strings.TrimSpace(line), ""))
	}
}
