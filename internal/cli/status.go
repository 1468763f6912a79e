package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"

	"strata/internal/text/shell"
	"strata/internal/text/units"
	"strata/internal/tools/client"
)

const (
	watchPeriod = time.Second
	// shownRequests keeps a long queue from filling the screen.
	shownRequests = 8
)

type statusCommand struct {
	Watch bool `short:"w" help:"Keep it up to date, until Ctrl-C."`
	JSON  bool `name:"json" help:"Print all of the server's /status, on one line."`
	serverFlags
}

func (c *statusCommand) Run() error {
	return c.withServer(func(ctx context.Context, server client.Client, status client.Status) error {
		if c.Watch {
			return c.watch(ctx, server, status)
		}
		_, err := fmt.Print(c.describe(server, status))
		return err
	})
}

// watch outlasts the server, so that it can show a restart.
func (c *statusCommand) watch(ctx context.Context, server client.Client, status client.Status) error {
	inPlace := enableEscapes(os.Stdout) && !c.JSON
	var failure error
	for drawn := 0; ctx.Err() == nil; {
		text := c.describe(server, status)
		if failure != nil {
			text = shell.Name(failure.Error()) + "\n"
		}
		out := os.Stdout
		switch {
		case inPlace:
			text, drawn = redraw(text, drawn)
		case failure != nil:
			out = os.Stderr
		case !c.JSON:
			text += "\n"
		}
		if _, err := out.WriteString(text); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(watchPeriod):
			status, failure = server.Status(ctx)
		}
		if errors.Is(failure, client.ErrKey) {
			return failure
		}
	}
	return nil
}

// redraw returns what replaces some rows above the cursor with a text, and how many rows that takes.
func redraw(text string, drawn int) (frame string, rows int) {
	if columns, _, err := term.GetSize(int(os.Stdout.Fd())); err == nil && columns > 1 {
		text = ansi.Hardwrap(text, columns-1, true)
	}
	if drawn > 0 {
		frame = ansi.CursorUp(drawn) + "\r" + ansi.EraseScreenBelow
	}
	return frame + text, strings.Count(text, "\n")
}

func (c *statusCommand) describe(server client.Client, s client.Status) string {
	if c.JSON { // JSON has line breaks and tabs only between its values
		return shell.Printable(string(bytes.Join(bytes.FieldsFunc(s.JSON, isBreak), nil))) + "\n"
	}
	var text strings.Builder
	row := func(label, format string, args ...any) {
		fmt.Fprintf(&text, "%-9s %s\n", label, fmt.Sprintf(format, args...))
	}
	row("server", "%s, version %s, up %v", server.URL, shell.Name(s.Version), time.Duration(s.UptimeS)*time.Second)
	row("state", "%s", describeState(s))
	if s.Model.Name == "" {
		return text.String()
	}
	row("model", "%s, with a context of %d tokens%s", shell.Name(s.Model.Name), s.Model.Context, abilities(s.Model))
	if s.State == client.Unloaded {
		return text.String()
	}
	row("device", "%s", shell.Name(s.Device))
	var ram, vram int64
	for _, item := range s.Plan {
		ram += item.RAM
		vram += item.VRAM
	}
	if vram > 0 {
		row("memory", "up to %s of RAM and %s of VRAM", units.Memory(ram), units.Memory(vram))
	} else if ram > 0 {
		row("memory", "up to %s of RAM", units.Memory(ram))
	}
	row("requests", "%d running, %d queued", s.Requests.Running, s.Requests.Queued)
	for _, p := range s.Requests.Active[:min(len(s.Requests.Active), shownRequests)] {
		row("", "%s", describeProgress(p))
	}
	if len(s.Requests.Recent) > 0 {
		row("last", "%s", describeFinished(s.Requests.Recent[0]))
	}
	return text.String()
}

func isBreak(r rune) bool { return r == '\n' || r == '\r' || r == '\t' }

func describeState(s client.Status) string {
	switch {
	case s.State == client.Ready && s.IdleUnloadS > 0:
		return fmt.Sprintf("ready; it unloads when it has been idle for %v", seconds(s.IdleUnloadS))
	case s.State == client.Ready:
		return "ready"
	case s.State == client.Loading:
		return describeLoading(s.Model.LoadedBytes, s.Model.WeightBytes)
	case s.State == client.Unloaded:
		return "unloaded; the next request, or `strata load`, loads the model"
	case s.State == client.Draining:
		return "stopping, once its answers are finished"
	}
	return shell.Name(s.State)
}

func abilities(m client.Model) (text string) {
	if m.Tools != nil && *m.Tools {
		text += "; calls tools"
	}
	if m.Pictures {
		text += "; reads pictures"
	}
	return text
}

func describeLoading(loaded, all int64) string {
	if all <= 0 {
		return "loading"
	}
	return fmt.Sprintf("loading: %s of %s", units.File(loaded), units.File(all))
}

func describeProgress(p client.Progress) string {
	stage := shell.Name(p.Stage)
	switch {
	case p.Stage == client.Loading:
		return describeLoading(p.LoadedBytes, p.WeightBytes)
	case p.Picture > 0:
		return fmt.Sprintf("%s, %d of %d: %.0f%%", stage, p.Picture, p.Pictures, 100*p.PictureDone)
	case p.Generated > 0:
		return fmt.Sprintf("%s: %s tokens so far", stage, units.Count(p.Generated))
	case p.LeftS > 0:
		return fmt.Sprintf("%s: %s of %s tokens, about %v left",
			stage, units.Count(p.Done), units.Count(p.Tokens), seconds(p.LeftS).Round(time.Second))
	}
	return fmt.Sprintf("%s: %s of %s tokens", stage, units.Count(p.Done), units.Count(p.Tokens))
}

func describeFinished(r client.Finished) string {
	if r.Error != "" {
		return "failed: " + shell.Name(r.Error)
	}
	return fmt.Sprintf("read %s tokens (%s cached) at %.0f a second, wrote %s at %.1f a second",
		units.Count(r.Prompt), units.Count(r.Cached), r.PromptTPS, units.Count(r.Generated), r.DecodeTPS)
}
