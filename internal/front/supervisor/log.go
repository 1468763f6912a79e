package supervisor

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"strata/internal/sys/mailbox"
	"strata/internal/text/shell"
)

// Logging never blocks work: a console stops taking text while some of it is selected, and a pipe when nobody reads it.
// So both processes keep a backlog, and drop what does not fit.
const logBacklog = 1024

// LogQueue is a writer that never waits for the one behind it.
type LogQueue struct {
	entries chan logEntry
	dropped atomic.Int64
}

type logEntry struct {
	text    []byte
	written mailbox.Signal // nil but for a flush
}

// NewLogQueue starts writing to out, for the rest of the process's life.
func NewLogQueue(out io.Writer) *LogQueue {
	q := &LogQueue{entries: make(chan logEntry, logBacklog)}
	go func() {
		for entry := range q.entries {
			_, _ = out.Write(entry.text) // there is nowhere to report a broken log
			if len(q.entries) == 0 && q.dropped.Load() > 0 {
				fmt.Fprintln(out, droppedLines(q.dropped.Swap(0)))
			}
			entry.written.Notify()
		}
	}()
	return q
}

func droppedLines(n int64) string {
	return fmt.Sprintf("%d lines of the log were dropped, because nothing was reading it", n)
}

// Write queues a line, which may quote a client or a file.
func (q *LogQueue) Write(p []byte) (int, error) {
	select {
	case q.entries <- logEntry{text: []byte(shell.Printable(string(p)))}:
	default:
		q.dropped.Add(1)
	}
	return len(p), nil
}

// Flush waits for the lines so far to be written, but for no longer than limit.
func (q *LogQueue) Flush(limit time.Duration) {
	written := mailbox.NewSignal()
	select {
	case q.entries <- logEntry{written: written}:
		await(written, limit)
	case <-time.After(limit):
	}
}

// logBuffer holds the engine's lines until the next event takes them along.
type logBuffer struct {
	mutex   sync.Mutex
	lines   []logLine
	dropped int64
}

func (b *logBuffer) add(line logLine) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if len(b.lines) < logBacklog {
		b.lines = append(b.lines, line)
	} else {
		b.dropped++
	}
}

func (b *logBuffer) take() []logLine {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	lines := b.lines
	if b.dropped > 0 {
		lines = append(lines, logLine{Level: slog.LevelWarn, Message: droppedLines(b.dropped)})
	}
	b.lines = nil
	b.dropped = 0
	return lines
}

// logHandler buffers the engine's lines of every level. The front filters and formats them.
type logHandler struct {
	buffer     *logBuffer
	added      mailbox.Signal
	group      string
	attributes []string
}

func (h logHandler) Enabled(context.Context, slog.Level) bool { return true }

func (h logHandler) Handle(_ context.Context, r slog.Record) error {
	for a := range r.Attrs {
		h = h.with(a)
	}
	h.buffer.add(logLine{r.Level, r.Message, h.attributes})
	h.added.Notify()
	return nil
}

func (h logHandler) with(a slog.Attr) logHandler {
	h.attributes = append(slices.Clip(h.attributes), h.group+a.Key, a.Value.Resolve().String())
	return h
}

func (h logHandler) WithAttrs(attributes []slog.Attr) slog.Handler {
	for _, a := range attributes {
		h = h.with(a)
	}
	return h
}

func (h logHandler) WithGroup(name string) slog.Handler {
	h.group += name + "."
	return h
}

// relay logs an engine's line, unless it is something that the first engine already said as it started.
func (s *Supervisor) relay(inst *instance, line logLine) {
	key := fmt.Sprint(line)
	if inst.number > 0 && s.startupLines[key] && (!inst.ready || line.Level >= slog.LevelWarn) {
		return
	}
	if inst.number == 0 && !inst.ready && len(s.startupLines) < logBacklog {
		s.startupLines[key] = true
	}
	attributes := make([]any, len(line.Attributes))
	for i, a := range line.Attributes {
		attributes[i] = a
	}
	s.options.Log.Log(context.Background(), line.Level, line.Message, attributes...)
}
