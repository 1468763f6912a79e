package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"strata/internal/front/chat"
	"strata/internal/front/generate"
)

// dialogue is a conversation whose answers are printed as they come.
type dialogue struct {
	model    *generate.Model
	settings generate.Options
	options  chat.Options
	system   string
	history  []chat.Message

	out       io.Writer // the answers, and nothing else
	reasoning io.Writer // nil hides it
	notes     io.Writer
}

// ask prints the answer to a message. Both join the history if there is an answer, even a cut-off one.
func (d *dialogue) ask(ctx context.Context, text string) error {
	turns := append(slices.Clip(d.history), chat.Message{Role: chat.RoleUser, Content: text})
	conversation := chat.Conversation{Messages: turns, Options: d.options}
	if d.system != "" {
		conversation.Messages = append([]chat.Message{{Role: chat.RoleSystem, Content: d.system}}, turns...)
	}
	job, err := d.model.Chat(conversation, generate.ToolUse{}, d.settings)
	if err != nil {
		return err
	}

	var events []chat.Event
	outcome, err := job.Run(ctx, func(s generate.Step) error {
		for _, e := range s.Events {
			if len(events) > 0 && events[len(events)-1].Kind != e.Kind {
				_ = d.print(chat.Event{Kind: events[len(events)-1].Kind, Text: "\n\n"})
			}
			events = append(events, e)
			if err := d.print(e); err != nil {
				return err
			}
		}
		return nil
	})
	if n := len(events); n > 0 && !strings.HasSuffix(events[n-1].Text, "\n") {
		_ = d.print(chat.Event{Kind: events[n-1].Kind, Text: "\n"})
	}
	if answer := chat.Collect(events); answer.Content != "" {
		d.history = slices.Concat(turns, []chat.Message{answer})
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

// dimmed leaves the terminal in its normal state after each write, whatever ends the program.
type dimmed struct{ terminal io.Writer }

func (d dimmed) Write(p []byte) (int, error) {
	if _, err := fmt.Fprintf(d.terminal, "\x1b[2m%s\x1b[0m", p); err != nil {
		return 0, err
	}
	return len(p), nil
}
