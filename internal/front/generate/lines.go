package generate

import (
	"time"

	"strata/internal/front/chat"
)

// LineLimits end an answer's text once it is past its first line, so that an editor's suggestion stays short.
// A limit of 0 is none.
type LineLimits struct {
	Indent int           // a line with fewer spaces and tabs at its start ends the text there
	Time   time.Duration // since the first token
}

// lineWatch holds an answer to its LineLimits.
type lineWatch struct {
	LineLimits
	pastFirst bool
	indenting bool // the line has had only spaces and tabs
	indent    int
	reached   bool
}

// pass returns the events that are within the limits.
func (w *lineWatch) pass(events []chat.Event, elapsed time.Duration) []chat.Event {
	if w.LineLimits == (LineLimits{}) {
		return events
	}
	if w.reached {
		return nil
	}
	for i, e := range events {
		if e.Kind != chat.EventText {
			continue
		}
		if kept := w.read(e.Text); kept < len(e.Text) {
			w.reached = true
			if kept == 0 {
				return events[:i]
			}
			events[i].Text = e.Text[:kept]
			return events[:i+1]
		}
	}
	w.reached = w.pastFirst && w.Time > 0 && elapsed > w.Time
	return events
}

// read returns how much of a text comes before the first line that is indented too little.
func (w *lineWatch) read(text string) int {
	for i, c := range []byte(text) {
		switch {
		case w.indenting && (c == ' ' || c == '\t'):
			w.indent++
		case w.indenting && w.indent < w.Indent:
			return i
		default:
			w.indenting = c == '\n'
			w.pastFirst = w.pastFirst || w.indenting
			w.indent = 0
		}
	}
	return len(text)
}
