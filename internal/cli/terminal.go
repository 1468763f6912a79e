package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"golang.org/x/term"

	"strata/internal/cli/editor"
	"strata/internal/text/shell"
)

const chatHelp = `/help        Show this
/image FILE  Add a picture to the next message. Dragging its file in does so too
/clear       Forget the conversation
/exit        Leave, as Ctrl-D does

Enter sends a message. For several lines, use Alt-Enter, or end a line with \, or put """ before and after them.
The arrow keys, Home and End move about, and Up recalls earlier messages.
Ctrl-C stops an answer, or clears the message.
`

// chatCommand does not match a message that begins with a path.
var chatCommand = regexp.MustCompile(`^(/[a-z?]+)(?:[ \t]+(.*))?$`)

func chatInTerminal(ctx context.Context, d *dialogue, interrupts *interrupts) error {
	fmt.Fprintf(os.Stderr, "Chatting with %s.\n/help lists the commands, Ctrl-C stops an answer, /exit leaves.\n",
		shell.Name(d.model.name))
	messages := editor.New(os.Stdin, os.Stderr, terminalSize)
	for {
		fmt.Fprintln(os.Stderr)
		message, err := readMessage(ctx, messages)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		err = interrupts.during(ctx, func(ctx context.Context) error { return d.take(ctx, message) })
		if errors.Is(err, errLeave) {
			return nil
		}
		if err != nil && !errors.Is(err, context.Canceled) {
			report(err)
		}
	}
}

var errLeave = errors.New("the user leaves")

// take carries out a command, or has a message answered.
func (d *dialogue) take(ctx context.Context, message string) error {
	var command, argument string
	if match := chatCommand.FindStringSubmatch(strings.TrimSpace(message)); match != nil {
		command = match[1]
		argument = match[2]
	}
	switch {
	case command == "/image" && argument == "":
		return errors.New("/image needs a picture's file, as in /image screenshot.png")
	case command == "/image":
		return d.attach(ctx, unquotePath(argument))
	case command == "" || argument != "":
		return d.send(ctx, message)
	case command == "/help" || command == "/?":
		fmt.Fprint(d.notes, chatHelp)
	case command == "/clear":
		d.history = nil
		d.pictures = nil
	case command == "/exit" || command == "/quit" || command == "/bye":
		return errLeave
	default:
		return fmt.Errorf("%s is not a command; /help lists them", command)
	}
	return nil
}

// send attaches the pictures that a message names. If nothing else is in it, they wait for the next message.
func (d *dialogue) send(ctx context.Context, message string) error {
	text, paths := cutPictures(message)
	if len(paths) > 0 && !d.model.pictures {
		fmt.Fprintln(d.notes, "(the model gets only the file's name: "+noPictures+")")
		return d.ask(ctx, message)
	}
	waiting := d.pictures
	if err := d.attach(ctx, paths...); err != nil {
		return err
	}
	if strings.TrimSpace(text) == "" && (len(paths) > 0 || len(d.pictures) == 0) {
		return nil
	}
	err := d.ask(ctx, text)
	if d.pictures != nil { // it was not answered, and would name its own pictures again if it were recalled
		d.pictures = waiting
	}
	return err
}

// readMessage puts the terminal in raw mode only meanwhile, so that during an answer Ctrl-C is a signal.
func readMessage(ctx context.Context, messages *editor.Editor) (string, error) {
	before, err := term.MakeRaw(int(os.Stdin.Fd()))
	if err != nil {
		return "", fmt.Errorf("reading from the terminal: %w", err)
	}
	defer term.Restore(int(os.Stdin.Fd()), before) //nolint:errcheck // nothing more could be done
	return messages.Read(ctx)
}

func terminalSize() (columns, rows int) {
	columns, rows, err := term.GetSize(int(os.Stderr.Fd()))
	if err != nil || columns == 0 || rows == 0 {
		return 80, 24
	}
	return columns, rows
}
