package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"strata/internal/front/chat"
	"strata/internal/front/generate"
	"strata/internal/text/shell"
	"strata/internal/tools/client"
)

// dialogue is a conversation whose answers are printed as they come.
type dialogue struct {
	model    *answerer
	settings generate.Options
	options  chat.Options
	system   string
	history  []chat.Message
	pictures []chat.Part // for the next message

	out       io.Writer // the answers, and nothing else
	reasoning io.Writer // nil hides it
	notes     io.Writer
	progress  *progressLine
}

const noPictures = "it has no vision tower, which `strata pull` or --mmproj provides"

// attach adds picture files to the next message: all of them, or none.
func (d *dialogue) attach(ctx context.Context, paths ...string) error {
	pictures, err := readPictures(ctx, paths)
	d.add(pictures)
	return err
}

func (d *dialogue) add(pictures []pictureFile) {
	for _, p := range pictures {
		d.pictures = append(d.pictures, chat.Part{Picture: p.picture})
		if d.model.pictures {
			fmt.Fprintf(d.notes, "(attached %s)\n", shell.Name(p.name))
		} else {
			fmt.Fprintf(d.notes, "(the model cannot see %s: %s)\n", shell.Name(p.name), noPictures)
		}
	}
}

// ask prints the answer to a message. Both join the history if there is an answer, even a cut-off one.
func (d *dialogue) ask(ctx context.Context, text string) error {
	message := chat.Message{Role: chat.RoleUser, Content: text}
	if len(d.pictures) > 0 {
		message = chat.Message{Role: chat.RoleUser, Parts: append(slices.Clip(d.pictures), chat.Part{Text: text})}
	}
	turns := append(slices.Clip(d.history), message)
	conversation := chat.Conversation{Messages: turns, Options: d.options}
	if d.system != "" {
		conversation.Messages = append([]chat.Message{{Role: chat.RoleSystem, Content: d.system}}, turns...)
	}

	var events []chat.Event
	outcome, err := d.model.chat(ctx, conversation, d.settings, client.Listener{
		Event: func(e chat.Event) error {
			d.progress.clear()
			if len(events) > 0 && events[len(events)-1].Kind != e.Kind {
				_ = d.print(chat.Event{Kind: events[len(events)-1].Kind, Text: "\n\n"})
			}
			events = append(events, e)
			return d.print(e)
		},
		Waiting: func(p client.Progress) {
			if len(events) == 0 {
				d.progress.show(describeProgress(p))
			}
		},
	})
	d.progress.clear()
	if n := len(events); n > 0 && !strings.HasSuffix(events[n-1].Text, "\n") {
		_ = d.print(chat.Event{Kind: events[n-1].Kind, Text: "\n"})
	}
	if answer := chat.Collect(events); answer.Content != "" {
		d.history = slices.Concat(turns, []chat.Message{answer})
		d.pictures = nil
	}
	if err == nil && outcome.Ending == generate.EndLength {
		limit := "--max-context"
		if d.settings.MaxTokens != nil && outcome.GeneratedTokens == *d.settings.MaxTokens {
			limit = "--max-tokens"
		}
		fmt.Fprintf(d.notes, "(cut off after %d tokens, %d of them reasoning; %s sets the limit)\n",
			outcome.GeneratedTokens, outcome.ReasoningTokens, limit)
	}
	return err
}

func (d *dialogue) print(e chat.Event) (err error) {
	switch {
	case e.Kind == chat.EventText:
		_, err = io.WriteString(d.out, e.Text)
	case e.Kind == chat.EventReasoning && d.reasoning != nil:
		_, err = io.WriteString(d.reasoning, e.Text)
	}
	return err
}

// printable keeps a model's text from driving the terminal.
type printable struct{ terminal io.Writer }

func (p printable) Write(text []byte) (int, error) {
	if _, err := io.WriteString(p.terminal, shell.Printable(strings.ReplaceAll(string(text), "\r", ""))); err != nil {
		return 0, err
	}
	return len(text), nil
}

// dimmed leaves the terminal in its normal state after each write, whatever ends the program.
type dimmed struct{ terminal io.Writer }

func (d dimmed) Write(p []byte) (int, error) {
	if _, err := fmt.Fprintf(d.terminal, "\x1b[2m%s\x1b[0m", p); err != nil {
		return 0, err
	}
	return len(p), nil
}
