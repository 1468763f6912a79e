package hub

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
	"unicode"

	"strata/internal/text/units"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

const (
	// noticeableBytes is the smallest download that the user is told about.
	noticeableBytes = 1 << 20
	// lineInterval spaces the lines that stand in for a bar in a log.
	lineInterval = 10 * time.Second
	// rateWindow is how far back the speed looks.
	rateWindow = 20 * time.Second
)

// reporter tells the user what is going on.
type reporter struct {
	out      io.Writer
	terminal bool
	// bars is set while a bar is on the screen.
	bars *mpb.Progress
	mu   sync.Mutex // several connections may print at once

	lastShared   string
	lastSharedAt time.Time
}

func newReporter(out io.Writer) *reporter {
	if out == nil {
		out = io.Discard
	}
	file, ok := out.(*os.File)
	return &reporter{out: out, terminal: ok && term.IsTerminal(int(file.Fd()))}
}

// note prints a line, above the bar if there is one.
func (r *reporter) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	out := r.out
	if r.bars != nil {
		out = r.bars
	}
	fmt.Fprintf(out, format+"\n", args...)
}

// shared is note for what several connections may have to say at the same moment. It is printed once.
func (r *reporter) shared(text string) {
	r.mu.Lock()
	said := text == r.lastShared && time.Since(r.lastSharedAt) < firstPause
	r.lastShared = text
	r.lastSharedAt = time.Now()
	r.mu.Unlock()
	if !said {
		r.note("%s", text)
	}
}

// task is work that is counted in bytes.
type task struct {
	report   *reporter
	label    string
	bar      *mpb.Bar
	lastLine time.Time

	mu    sync.Mutex // the bar is drawn by another goroutine
	meter meter
}

// start announces a task, of which some may be done already.
func (r *reporter) start(label string, done, total int64) *task {
	now := time.Now()
	t := &task{report: r, label: label, lastLine: now, meter: meter{done: done, total: total}}
	r.note("%s (%s)", label, units.File(total))
	if r.terminal {
		r.bars = mpb.New(mpb.WithOutput(r.out), mpb.WithAutoRefresh(), mpb.WithWidth(32))
		// With a total of its own the bar would end at the last byte, before the checks.
		t.bar = r.bars.AddBar(0, mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return t.status() })))
		t.bar.SetTotal(total, false)
		t.bar.SetCurrent(done)
	}
	return t
}

func (t *task) status() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.meter.status(time.Now())
}

func (t *task) set(done int64) {
	now := time.Now()
	t.mu.Lock()
	t.meter.set(done, now)
	t.mu.Unlock()
	if t.bar != nil {
		t.bar.SetCurrent(done)
	} else if now.Sub(t.lastLine) >= lineInterval {
		t.lastLine = now
		t.report.note("%s: %s", t.label, t.status())
	}
}

// end closes the task, which failed if err is not nil.
func (t *task) end(err error) {
	if t.bar == nil {
		return
	}
	if err == nil {
		t.bar.SetTotal(-1, true)
	} else {
		t.bar.Abort(false)
	}
	t.report.bars.Wait()
	t.report.bars = nil
}

// meter turns a growing count into a speed and a time left.
type meter struct {
	done, total int64
	// The speed counts from older, which is between half a window and a whole one behind.
	older, newer sample
}

type sample struct {
	at   time.Time
	done int64
}

func (m *meter) set(done int64, now time.Time) {
	here := sample{now, done}
	switch {
	case m.older.at.IsZero() || done < m.done:
		m.older, m.newer = here, here
	case now.Sub(m.newer.at) >= rateWindow/2:
		m.older, m.newer = m.newer, here
	}
	m.done = done
}

func (m *meter) status(now time.Time) string {
	text := units.File(m.done) + " of " + units.File(m.total)
	seconds := now.Sub(m.older.at).Seconds()
	if m.older.at.IsZero() || seconds < 1 || m.done == m.older.done || m.done >= m.total {
		return text
	}
	rate := float64(m.done-m.older.done) / seconds
	left := time.Duration(min(float64(m.total-m.done)/rate, 1e9)) * time.Second
	return fmt.Sprintf("%s, %s/s, %v left", text, units.File(int64(rate)), left)
}

// printable keeps text from a server from breaking a line or driving the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
