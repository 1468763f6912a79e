// Package editor reads messages of one or more lines from a terminal. Bubbles' text area does the editing. It is drawn
// here and not by a Bubble Tea program, which would drop the keys that it had read ahead each time it gave way to an
// answer.
package editor

import (
	"context"
	"fmt"
	"io"
	"strings"

	"charm.land/bubbles/v2/textarea"
	tea "charm.land/bubbletea/v2"
	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"

	"strata/internal/text/shell"
)

const (
	prompt, nextPrompt = "> ", "  "
	// fence opens and closes a message in which Enter begins a new line.
	fence = `"""`
	// maxLines is the text area's limit, past which it would drop lines.
	maxLines = 10000
	// tab stands for a tab in the text area, which would turn one into spaces. Unicode keeps it for such inner use.
	tab = "\uFDD0"
)

// toArea prepares text for the text area.
var toArea = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\t", tab)

// Editor remembers the messages that it has read.
type Editor struct {
	keys   keys
	screen io.Writer
	size   func() (columns, rows int)
	area   textarea.Model

	// history ends with the message that is being written. recalled is the index of the one in the area.
	history  []string
	recalled int
	// cursorRow is how far the cursor is below the first row that was drawn.
	cursorRow int
}

// New returns an editor for a terminal, which must be in raw mode during each Read.
func New(in io.Reader, screen io.Writer, size func() (columns, rows int)) *Editor {
	area := textarea.New()
	area.SetStyles(textarea.Styles{Focused: textarea.StyleState{Selection: lipgloss.NewStyle().Reverse(true)}})
	area.SetVirtualCursor(false)
	area.ShowLineNumbers = false
	area.DynamicHeight = true
	area.MaxHeight = 0
	area.MaxWidth = 0
	area.SetPromptFunc(len(prompt), func(info textarea.PromptInfo) string {
		if info.LineNumber == 0 {
			return prompt
		}
		return nextPrompt
	})
	area.Focus()
	return &Editor{keys: keys{in: in}, screen: screen, size: size, area: area, history: []string{""}}
}

// Read returns the next message, or io.EOF for Ctrl-D.
func (e *Editor) Read(ctx context.Context) (string, error) {
	fmt.Fprint(e.screen, ansi.SetModeBracketedPaste)
	defer fmt.Fprint(e.screen, ansi.ResetModeBracketedPaste)
	e.area.Reset()
	e.recalled = len(e.history) - 1
	for {
		if len(e.keys.pending) == 0 {
			e.draw()
		}
		event, err := e.keys.next(ctx)
		done := false
		if err == nil {
			done, err = e.handle(event)
		}
		if done || err != nil {
			return e.finish(), err
		}
	}
}

func (e *Editor) handle(event tea.Msg) (done bool, err error) {
	if paste, ok := event.(tea.PasteMsg); ok {
		e.insert(paste.Content)
	}
	key, ok := event.(tea.KeyPressMsg)
	if !ok {
		return false, nil
	}
	switch name := key.String(); {
	case name == "enter" || name == "ctrl+j": // an Enter that was typed during an answer arrives as Ctrl-J
		return e.enter(), nil
	case name == "alt+enter" || name == "shift+enter" || name == "ctrl+alt+j":
		e.insert("\n")
	case name == "tab":
		e.insert("\t")
	case name == "ctrl+c" && e.area.Value() == "":
		e.note("(/exit or Ctrl-D leaves)")
	case name == "ctrl+c":
		e.area.Reset()
	case name == "ctrl+d" && e.area.Value() == "":
		return false, io.EOF
	case name == "ctrl+l":
		fmt.Fprint(e.screen, ansi.CursorHomePosition+ansi.EraseEntireScreen)
		e.cursorRow = 0
	case (name == "up" || name == "ctrl+p") && e.onFirstRow():
		e.recall(e.recalled - 1)
	case (name == "down" || name == "ctrl+n") && e.onLastRow():
		e.recall(e.recalled + 1)
	default:
		e.area, _ = e.area.Update(key)
	}
	return false, nil
}

// enter reports whether the message is finished, and otherwise begins a new line.
func (e *Editor) enter() (done bool) {
	text := e.area.Value()
	inner, fenced := strings.CutPrefix(text, fence)
	switch {
	case fenced && !strings.Contains(inner, fence):
		e.insert("\n")
	case strings.HasSuffix(text, `\`):
		e.area.SetValue(strings.TrimSuffix(text, `\`))
		e.insert("\n")
	default:
		return true
	}
	return false
}

func (e *Editor) insert(text string) {
	text = toArea.Replace(text)
	if lines := e.area.LineCount() + strings.Count(text, "\n"); lines > maxLines {
		e.note(fmt.Sprintf("(not added: that would make %d lines, and a message takes %d; pipe it in instead)",
			lines, maxLines))
		return
	}
	e.area, _ = e.area.Update(tea.PasteMsg{Content: text})
}

func (e *Editor) onFirstRow() bool { return e.area.Line() == 0 && e.area.LineInfo().RowOffset == 0 }

func (e *Editor) onLastRow() bool {
	line := e.area.LineInfo()
	return e.area.Line() == e.area.LineCount()-1 && line.RowOffset >= line.Height-1
}

func (e *Editor) recall(i int) {
	newest := len(e.history) - 1
	if i < 0 || i > newest {
		return
	}
	if e.recalled == newest {
		e.history[newest] = e.area.Value()
	}
	e.recalled = i
	e.area.SetValue(e.history[i])
}

// finish leaves the whole message on the screen, and returns it without its fences.
func (e *Editor) finish() string {
	typed := e.area.Value()
	newest := len(e.history) - 1
	if strings.TrimSpace(typed) != "" && (newest == 0 || e.history[newest-1] != typed) {
		e.history = append(e.history[:newest], typed, "")
	}
	text := strings.ReplaceAll(typed, tab, "\t")
	e.note(prompt + strings.ReplaceAll(shell.Printable(text), "\n", "\r\n"+nextPrompt))

	inner, opened := strings.CutPrefix(text, fence)
	inner, closed := strings.CutSuffix(strings.TrimRight(inner, " "), fence)
	if opened && closed {
		return strings.Trim(inner, "\n")
	}
	return text
}

// note puts a line in the place of what was drawn. The next drawing comes below it.
func (e *Editor) note(line string) {
	fmt.Fprint(e.screen, e.erase()+line+"\r\n")
	e.cursorRow = 0
}

func (e *Editor) erase() string { return up(e.cursorRow) + "\r" + ansi.EraseScreenBelow }

func (e *Editor) draw() {
	columns, height := e.size()
	e.area.MaxHeight = max(height-1, 1)
	e.area.SetWidth(columns - 1) // terminals differ in what a character in the last column does
	e.area, _ = e.area.Update(nil)

	rows := strings.Split(strings.ReplaceAll(e.area.View(), tab, " "), "\n")
	for i, row := range rows {
		rows[i] = strings.TrimRight(row, " ")
	}
	if len(rows) == 1 && len(rows[0]) < len(prompt) {
		rows[0] = prompt
	}
	cursor := e.area.Cursor()
	back := up(len(rows)-1-cursor.Y) + ansi.CursorHorizontalAbsolute(cursor.X+1)
	fmt.Fprint(e.screen, e.erase()+strings.Join(rows, "\r\n")+back)
	e.cursorRow = cursor.Y
}

func up(rows int) string {
	if rows <= 0 {
		return ""
	}
	return ansi.CursorUp(rows)
}
