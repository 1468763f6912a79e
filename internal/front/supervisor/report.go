package supervisor

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"strata/internal/contract"
	"strata/internal/sys/hardware"
	"strata/internal/text/units"
)

const (
	// progressPeriod is the time between progress lines. A prompt that takes less gets none.
	progressPeriod = 4 * time.Second

	reportFolder = "reports"
	maxReports   = 20
	// reportLimit is how long storing a report may take. The state folder may be on the drive that hangs.
	reportLimit = time.Second
)

// logProgress logs the progress of prompts, and of a restarted engine's load, when they take long.
func (s *Supervisor) logProgress(inst *instance) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	status := &s.totals.last
	now := inst.watchdog.now
	if inst.number > 0 && !inst.ready && now-inst.loadLoggedAt >= progressPeriod {
		inst.loadLoggedAt = now
		for _, wait := range status.Waits {
			s.options.Log.Info(describe(wait))
		}
	}
	for _, c := range s.calls {
		if p := s.progress(c); p.Stage != contract.Prefill && p.Stage != contract.Encode || c.loggedAt == 0 {
			c.loggedAt = now
		} else if now-c.loggedAt >= progressPeriod {
			c.loggedAt = now
			s.options.Log.Info(promptProgress(p, status.Table))
		}
	}
}

func promptProgress(p contract.Progress, table contract.TableStats) string {
	if p.Stage == contract.Encode {
		return fmt.Sprintf("%s: %.0f%% of picture %d of %d", p.Stage, 100*p.PictureDone, p.Picture, p.Pictures)
	}
	line := fmt.Sprintf("%s: %s of %s tokens", p.Stage, units.Count(p.Done), units.Count(p.Tokens))
	if p.Left >= time.Second {
		line += fmt.Sprintf(", about %v left", p.Left.Round(time.Second))
	}
	if p.RowsDone < p.Rows {
		line += fmt.Sprintf("\n  waiting on the drive: %s of %s rows, %s reads/s from %s; "+
			"`strata doctor` shows faster options",
			units.Count(p.RowsDone), units.Count(p.Rows), units.Count(int64(table.ReadsPerSecond+0.5)),
			filepath.Base(table.File))
	}
	return line
}

var (
	crashCause = regexp.MustCompile(`(?m)^(panic: |fatal error: |SIG[A-Z]+: |Exception 0x|strata: ).{0,200}`)
	// rawValues are a traceback's arguments and registers, any of which may be a token of a prompt.
	rawValues = regexp.MustCompile(`(?m)\([{0_.][^()]*\)$|^\w{1,6} +0x[0-9a-f]+\n`)
)

func crashLine(output string) string {
	if line := crashCause.FindString(output); line != "" {
		return ", " + line
	}
	return ""
}

// summary is the engine's last known state. A status has no text and no token.
func summary(status contract.Status) string {
	lines := []string{
		fmt.Sprintf("engine: process %d on %s, after %d restarts", status.PID, status.Device, status.Restarts),
	}
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	if len(status.Waits) == 0 {
		add("waiting for: nothing, when it last answered")
	}
	for _, wait := range status.Waits {
		add("waiting for %s: %s", wait.Kind, describe(wait))
	}
	for _, p := range status.Requests {
		add("request %d: %s, %d of %d tokens read, %d of %d rows, %d generated",
			p.ID, p.Stage, p.Done, p.Tokens, p.RowsDone, p.Rows, p.Generated)
	}
	if t := status.Table; t.File != "" {
		add("drive: %.0f reads/s from %s (%s), %d in flight, %d reads and %d MiB so far",
			t.ReadsPerSecond, t.File, t.Mode, t.InFlight, t.Reads, t.BytesRead>>20)
	}
	total, available := hardware.Memory()
	add("memory: %d of %d MiB available; weights %d MiB, table %d MiB",
		available>>20, total>>20, status.LoadedBytes>>20, status.Table.BytesInRAM>>20)
	return strings.Join(lines, "\n  ")
}

// report logs what is known of a stall or a crash, and stores that with the stacks.
// It adds the file's name to the cause.
func (s *Supervisor) report(kind string, cause error, status contract.Status, stacks string) error {
	text := fmt.Sprintf("%s report: %v\n  %s", kind, cause, summary(status))
	stacks = rawValues.ReplaceAllString(stacks, "")
	if stacks == "" {
		stacks = "the engine could not give its goroutines' stacks\n"
	}
	stamp := time.Now().UTC().Format("20060102-150405.000")
	name := fmt.Sprintf("%s/%s-%d-%s.txt", reportFolder, stamp, os.Getpid(), kind)
	if !s.store(name, text+"\n\n"+stacks) {
		s.options.Log.Error(text + "\n" + strings.TrimSpace(stacks))
		return cause
	}
	s.options.Log.Error(text)
	return fmt.Errorf("%w; the report is in %s", cause, s.reports.Path(name))
}

// store writes a report and removes the oldest. It gives up if an earlier write still hangs, or if this one does.
func (s *Supervisor) store(name, text string) bool {
	select {
	case s.reporting <- struct{}{}:
	default:
		return false
	}
	stored := make(chan bool, 1)
	go func() {
		err := s.reports.Replace(name, func(w io.Writer) error {
			_, err := io.WriteString(w, text)
			return err
		})
		all := s.reports.List(reportFolder)
		for _, old := range all[:max(len(all)-maxReports, 0)] {
			s.reports.Remove(old.Name)
		}
		<-s.reporting
		stored <- err == nil
	}()
	select {
	case ok := <-stored:
		return ok
	case <-time.After(reportLimit):
		return false
	}
}
