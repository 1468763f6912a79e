package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/term"

	"strata/internal/front/chat"
	"strata/internal/front/generate"
	"strata/internal/front/models"
	"strata/internal/hub"
)

// maxInputBytes is many times what a full context of text takes.
const maxInputBytes = 32 << 20

type runCommand struct {
	First  string   `arg:"" optional:"" name:"model" help:"${model} By default the server's, or the last served."`
	Prompt []string `arg:"" optional:"" help:"Answer this and leave. Piped input is added after it."`

	Model string   `short:"m" placeholder:"MODEL" help:"Name the model, so that the arguments are all prompt."`
	Image []string `aliases:"picture" sep:"none" placeholder:"FILE" help:"A picture for the model. May be repeated."`
	Local bool     `help:"Load the model in this process, even if a server has it."`
	serverFlags

	System    string        `placeholder:"TEXT" help:"The system message."`
	Think     *bool         `negatable:"" help:"Reason before answering. By default, as the model prefers."`
	MaxTokens *int          `placeholder:"N" help:"Most tokens in an answer, reasoning included."`
	Sampling  samplingFlags `embed:"" group:"Sampling (by default, as the model recommends)"`
	options
}

// samplingFlags has the fields of generate.Sampling, so that it converts to one.
type samplingFlags struct {
	Temperature       *float32 `placeholder:"T" help:"0 always takes the likeliest token."`
	TopK              *int     `placeholder:"N" help:"Keep the N likeliest tokens; 0 keeps all."`
	TopP              *float32 `placeholder:"P" help:"Keep the likeliest tokens that add up to this probability."`
	MinP              *float32 `placeholder:"P" help:"Keep tokens that are at least P times as likely as the best."`
	PresencePenalty   *float32 `placeholder:"X" help:"Lower every token that is already in the answer."`
	FrequencyPenalty  *float32 `placeholder:"X" help:"Lower a token for each time that it is in the answer."`
	RepetitionPenalty *float32 `placeholder:"X" help:"Scale down tokens of the prompt and the answer; 1 is off."`
	Seed              *int64   `placeholder:"N" help:"Make the answer repeatable."`
}

func (f samplingFlags) check() error {
	if fault, ok := errors.AsType[*generate.RequestError](generate.Sampling(f).Check()); ok {
		return fmt.Errorf("--%s %s", strings.ReplaceAll(fault.Field, "_", "-"), fault.Problem)
	}
	return nil
}

// Validate is called by the parser.
func (c *runCommand) Validate() error {
	_, err := c.settings()
	return cmp.Or(c.Sampling.check(), err, checkGiven("--max-tokens", c.MaxTokens, 1, math.MaxInt))
}

// plainWord is a prompt that may have been meant as a model's name.
var plainWord = regexp.MustCompile(`^[a-z.-]+$`)

// arguments tells the model, if one is named, from the prompt.
func (c *runCommand) arguments(modelFlag bool) (named, prompt string) {
	words := c.Prompt
	switch {
	case modelFlag && c.First == "":
		named = c.Model
	case modelFlag:
		named = c.Model
		words = slices.Concat([]string{c.First}, words)
	case c.First == "" || hub.MayBeModel(c.First) || len(words) > 0 && !strings.ContainsFunc(c.First, unicode.IsSpace):
		named = c.First
	default:
		words = slices.Concat([]string{c.First}, words)
	}
	return named, strings.Join(words, " ")
}

func (c *runCommand) Run(from *configuration) error {
	named, prompt := c.arguments(from.isGiven("model"))
	if named == "" && !from.isGiven("model") && plainWord.MatchString(prompt) {
		notef("(no model is called %q, so that is the prompt)", prompt)
	}
	piped := !term.IsTerminal(int(os.Stdin.Fd()))
	if piped {
		var err error
		prompt, err = withInput(prompt, os.Stdin)
		if err != nil {
			return err
		}
	}

	ctx, interrupts := watchInterrupts()
	defer interrupts.close()
	pictures, err := readPictures(ctx, c.Image) // before a model is loaded in vain
	if err != nil {
		return err
	}
	err = c.withModel(ctx, named, from, func(ctx context.Context, m *answerer) error {
		d := c.newDialogue(m)
		d.add(pictures)
		if prompt == "" {
			return chatInTerminal(ctx, d, interrupts)
		}
		return d.ask(ctx, prompt)
	})
	if err != nil && ctx.Err() != nil {
		return context.Canceled
	}
	return err
}

// withModel calls use with the running server's model if that will do, and otherwise loads one.
func (c *runCommand) withModel(
	ctx context.Context, named string, from *configuration, use func(context.Context, *answerer) error,
) error {
	served, err := c.findServer(ctx, named, from)
	if err != nil {
		return err
	}
	if served != nil {
		return use(ctx, served)
	}
	settings, err := c.settings()
	if err != nil {
		return err
	}
	settings.Parallel = 1
	c.warnOfLowered()
	manager := models.NewManager(settings, models.InProcess(openEngine))
	return manager.Run(ctx, cmp.Or(named, c.Model), func(ctx context.Context, m *generate.Model) error {
		return use(ctx, loadedModel(m))
	})
}

// withInput appends piped input to the prompt.
func withInput(prompt string, in io.Reader) (string, error) {
	input, err := io.ReadAll(io.LimitReader(in, maxInputBytes+1))
	switch {
	case err != nil:
		return "", fmt.Errorf("reading standard input: %w", err)
	case len(input) > maxInputBytes:
		return "", fmt.Errorf("standard input is larger than %d MiB", maxInputBytes>>20)
	}
	text := strings.TrimRight(strings.ToValidUTF8(string(input), "\uFFFD"), "\r\n")
	switch {
	case prompt == "" && text == "":
		return "", errors.New("there is nothing to answer: give a prompt as an argument, or on standard input")
	case prompt == "" || text == "":
		return prompt + text, nil
	}
	return prompt + "\n\n" + text, nil
}

func (c *runCommand) newDialogue(m *answerer) *dialogue {
	d := &dialogue{
		model:    m,
		settings: generate.Options{Sampling: generate.Sampling(c.Sampling), MaxTokens: c.MaxTokens},
		options:  chat.Options{Thinking: c.Think},
		system:   c.System,
		out:      os.Stdout,
		notes:    os.Stderr,
		progress: newProgressLine(os.Stderr),
	}
	if term.IsTerminal(int(os.Stdout.Fd())) {
		d.out = printable{os.Stdout}
	}
	if enableEscapes(os.Stderr) {
		d.reasoning = printable{os.Stderr}
		if os.Getenv("NO_COLOR") == "" {
			d.reasoning = printable{dimmed{os.Stderr}}
		}
	}
	return d
}
