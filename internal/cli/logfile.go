package cli

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"strata/internal/files/storage"
	"strata/internal/front/supervisor"
	"strata/internal/sys/logfile"
)

const (
	logFileFlag = "log-file"
	// logFileBytes is the limit of the file, and of FILE.1.
	logFileBytes = 4 << 20
)

func openLog(path string) (*logfile.File, error) {
	file, err := logfile.Open(path, logFileBytes)
	if err != nil {
		return nil, fmt.Errorf("cannot keep the log in %s: %w", path, storage.Cause(err))
	}
	return file, nil
}

// logTo copies all that the process prints to a log file, until stop is called. An empty path asks for none.
func logTo(path string) (stop func(), err error) {
	if path == "" {
		return func() {}, nil
	}
	file, err := openLog(path)
	if err != nil {
		return func() {}, err
	}
	lines := supervisor.NewLogQueue(&datedLines{out: file, path: path, console: os.Stderr})
	stopOut, err := tap(&os.Stdout, lines)
	if err != nil {
		return func() {}, err
	}
	stopErr, err := tap(&os.Stderr, lines)
	if err != nil {
		return stopOut, err
	}
	log.SetOutput(os.Stderr)
	return func() {
		stopOut()
		stopErr()
		lines.Flush(logFlushLimit)
	}, nil
}

// tap puts a pipe in a standard stream's place, and passes each line on to both the stream and also. The stream has a
// queue of its own, so a console that blocks costs the file nothing.
func tap(stream **os.File, also io.Writer) (stop func(), err error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	original := *stream
	console := supervisor.NewLogQueue(original)
	*stream = w
	var reading sync.WaitGroup
	reading.Go(func() {
		defer r.Close()
		lines := bufio.NewReader(r)
		for {
			line, err := lines.ReadBytes('\n')
			if err != nil {
				return
			}
			_, _ = io.MultiWriter(also, console).Write(line) // queues never fail
		}
	})
	return func() {
		*stream = original
		w.Close()
		reading.Wait()
		console.Flush(logFlushLimit)
	}, nil
}

// datedLines begins each line with the date and time, since a file is read days later. It says once on the console if
// lines are being lost.
type datedLines struct {
	out     io.Writer
	path    string
	console io.Writer
	warned  bool
}

var timeOfDay = regexp.MustCompile(`^\d\d:\d\d:\d\d `)

func (d *datedLines) Write(line []byte) (int, error) {
	if len(line) == 0 {
		return 0, nil
	}
	_, err := fmt.Fprintf(d.out, "%s %s", time.Now().Format(time.DateTime), timeOfDay.ReplaceAll(line, nil))
	if err != nil && !d.warned {
		d.warned = true
		fmt.Fprintf(d.console, "lines are missing from the log in %s: %v\n", d.path, storage.Cause(err))
	}
	return len(line), nil
}

// reportAndLog is for an error that comes before the log is open.
func reportAndLog(err error, path string) {
	stop, _ := logTo(path) // err is the one that matters
	defer stop()
	report(err)
}

// logFileIn finds the log file of a serve command that the parser has refused, so that the reason can go there.
func logFileIn(args []string) (path string) {
	if len(args) == 0 || args[0] != "serve" {
		return ""
	}
	for i, arg := range args {
		if value, ok := strings.CutPrefix(arg, "--"+logFileFlag+"="); ok {
			path = value
		} else if arg == "--"+logFileFlag && i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
			path = args[i+1]
		}
	}
	return path
}
