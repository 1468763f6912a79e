package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"math"
	"os"
	"runtime/pprof"

	"strata/internal/contract"
	"strata/internal/files/gguf"
	"strata/internal/front/chat"
	"strata/internal/front/models"
	"strata/internal/tools/bench"
)

const defaultSamples = 3

type benchCommands struct {
	Bench benchCommand `cmd:"" help:"Measure a model's speed on this machine."`
}

type benchCommand struct {
	Model string `arg:"" optional:"" help:"${model}"`

	Prompt    []int `default:"512" placeholder:"N" help:"Prompt lengths to time; 0 for none."`
	Decode    int   `default:"64" placeholder:"N" help:"Tokens to generate; 0 for none."`
	Depth     []int `default:"0" placeholder:"N" help:"Tokens already in the context."`
	Sequences []int `default:"1" placeholder:"N" help:"Sequences that decode at once."`
	Window    []int `default:"1" placeholder:"N" help:"Rows a decode step, to time verify windows."`

	ThreadCounts []int `placeholder:"N" help:"Run everything with each of these in place of --threads."`

	Ask string `type:"existingfile" placeholder:"FILE" help:"Time only the answer to this, with and without drafts."`

	Picture *int `placeholder:"N" help:"Time only the vision tower, on the CPU, with a picture of so many tokens."`

	Samples    *int   `placeholder:"N" help:"Runs of each test, after one to warm up. By default, 3."`
	JSON       bool   `name:"json" help:"Print the reports as JSON."`
	CPUProfile string `name:"cpu-profile" placeholder:"FILE" help:"Write a profile for 'go tool pprof'."`
	syntheticFlags
	options
}

// Validate is called by the parser.
func (c *benchCommand) Validate() error {
	_, err := c.settings()
	err = cmp.Or(err, c.checkSynthetic(), c.checkPicture())
	each := func(flag string, least, most int, values ...int) {
		for _, n := range values {
			err = cmp.Or(err, checkRange(flag, n, least, most))
		}
	}
	each("--prompt", 0, math.MaxInt32, c.Prompt...)
	each("--decode", 0, math.MaxInt32, c.Decode)
	each("--depth", 0, math.MaxInt32, c.Depth...)
	each("--sequences", 1, maxParallel, c.Sequences...)
	each("--window", 1, contract.MaxWindow, c.Window...)
	each("--thread-counts", 1, maxThreads, c.ThreadCounts...)
	if c.Samples != nil {
		each("--samples", 1, math.MaxInt32, *c.Samples)
	}
	if c.Decode == 0 && c.Picture == nil && (c.Ask != "" || len(c.randomTests()) == 0) {
		return cmp.Or(err, errors.New("with --decode 0 there is nothing to time"))
	}
	return err
}

func (c *benchCommand) randomTests() (tests []bench.Test) {
	for _, depth := range c.Depth {
		for _, prompt := range c.Prompt {
			if prompt > 0 {
				tests = append(tests, bench.Test{Prompt: prompt, Depth: depth, Sequences: 1, Window: 1})
			}
		}
		if c.Decode == 0 {
			continue
		}
		for _, sequences := range c.Sequences {
			for _, window := range c.Window {
				tests = append(tests, bench.Test{Decode: c.Decode, Depth: depth, Sequences: sequences, Window: window})
			}
		}
	}
	return tests
}

// answerTests time the greedy answer to the message of --ask.
func (c *benchCommand) answerTests(meta gguf.Metadata) ([]bench.Test, error) {
	message, err := os.ReadFile(c.Ask)
	if err != nil {
		return nil, err
	}
	text, err := chat.New(meta, slog.Default())
	if err != nil {
		return nil, err
	}
	messages := []chat.Message{{Role: chat.RoleUser, Content: string(message)}}
	prompt, err := text.Prompt(chat.Conversation{Messages: messages})
	if err != nil {
		return nil, err
	}
	plain := bench.Test{Text: prompt.Tokens, Decode: c.Decode, Sequences: 1, Window: 1}
	drafted := plain
	drafted.Window = contract.MaxWindow
	return []bench.Test{plain, drafted}, nil
}

// prepare finds or makes the model, and says what to time.
func (c *benchCommand) prepare(ctx context.Context) (contract.Settings, bench.Options, error) {
	o := bench.Options{Tests: c.randomTests(), Samples: defaultSamples}
	o.Engine.Log = slog.Default()
	if c.Samples != nil {
		o.Samples = *c.Samples
	}
	settings, err := c.settings()
	if err != nil {
		return settings, o, err
	}
	// The GPU is timed with the tuning that a server has.
	settings.DriverStateDir = c.stateDir()
	if c.Synthetic != nil {
		return c.prepareSynthetic(settings, o)
	}
	_, settings, meta, err := models.Find(ctx, c.Model, settings)
	// Random prompts would crowd the user's own out of the usual state folder.
	settings.StateDir = c.StateDir
	if err == nil && c.Ask != "" {
		o.Tests, err = c.answerTests(meta)
	}
	return settings, o, err
}

func (c *benchCommand) Run() error {
	ctx, interrupts := watchInterrupts()
	defer interrupts.close()
	if c.Write != "" {
		return c.writeSynthetic(ctx)
	}
	if c.Picture != nil {
		return c.timePicture(ctx)
	}
	settings, options, err := c.prepare(ctx)
	if err != nil {
		return err
	}
	return c.report(ctx, settings.Threads, func(threads int) (printer, error) {
		settings.Threads = threads
		return bench.Run(ctx, settings, options)
	})
}

type printer interface{ Print(io.Writer) }

// report prints what run measures with each number of threads.
func (c *benchCommand) report(ctx context.Context, usualThreads int, run func(threads int) (printer, error)) error {
	stopProfile, err := c.startProfile()
	if err != nil {
		return err
	}
	defer stopProfile()

	var reports []printer
	if len(c.ThreadCounts) == 0 {
		c.ThreadCounts = []int{usualThreads}
	}
	for _, threads := range c.ThreadCounts {
		report, err := run(threads)
		if err != nil {
			return cmp.Or(ctx.Err(), err)
		}
		reports = append(reports, report)
		if !c.JSON {
			report.Print(os.Stdout)
		}
	}
	if c.JSON {
		return json.NewEncoder(os.Stdout).Encode(reports)
	}
	return nil
}

func (c *benchCommand) startProfile() (stop func(), err error) {
	if c.CPUProfile == "" {
		return func() {}, nil
	}
	file, err := os.Create(c.CPUProfile)
	if err != nil {
		return nil, err
	}
	return func() {
		pprof.StopCPUProfile()
		file.Close()
	}, pprof.StartCPUProfile(file)
}
