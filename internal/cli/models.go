package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"golang.org/x/term"

	"strata/internal/hub"
	"strata/internal/text/units"
	"strata/internal/tools/doctor"
)

type catalogueCommands struct {
	Models modelsCommand `cmd:"" aliases:"list,ls" help:"${models}"`
	Pull   pullCommand   `cmd:"" help:"Download a model."`
	Rm     removeCommand `cmd:"" help:"Remove a model that was downloaded."`
}

type stateFlag struct {
	StateDir string `placeholder:"DIR" help:"The state folder, which holds imported models."`
}

func (f *stateFlag) hubOptions() hub.Options {
	return hub.Options{StateDir: stateDirOrUsual(f.StateDir), Progress: os.Stderr}
}

type modelsCommand struct{ stateFlag }

func (c *modelsCommand) Run() error {
	pc := doctor.ThisPC()
	o := c.hubOptions()
	best, found := pc.Recommend(o)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tDOWNLOAD\tON DISK\tON THIS PC")
	for _, release := range hub.Catalogue() {
		fit := pc.Fit(release.Sizes).Text
		if release.Name == best.Name {
			fit += " (recommended)"
		}
		held := describeHolding(hub.Held(release, o))
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", release.Name, units.File(release.Bytes), held, fit)
	}
	for _, other := range hub.Others(o) {
		fmt.Fprintf(table, "%s\t-\t%s\t\n", other.Name, units.File(other.Bytes))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Printf("\nThis PC has %s.\n", pc)
	if dir, free, known := hub.Room(); known {
		fmt.Printf("Downloads go to %s, where %s is free.\n", dir, units.File(free))
	}
	if found {
		fmt.Println("To start: strata serve --model", best.Name)
	}
	return nil
}

func describeHolding(h hub.Holding) string {
	switch {
	case h.Complete:
		return "yes"
	case h.Bytes > 0:
		return units.File(h.Bytes) + " so far"
	}
	return "-"
}

// chooseFirstModel asks someone who has never served a model, and is at a terminal, which one to take.
func (c *serveFlags) chooseFirstModel() (err error) {
	o := hub.Options{StateDir: c.stateDir()}
	atTerminal := term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stderr.Fd()))
	if c.Model != "" || hub.Last(o.StateDir) != "" || !atTerminal {
		return nil
	}
	pc := doctor.ThisPC()
	best, ok := pc.Recommend(o)
	if !ok {
		return nil
	}
	fmt.Fprintf(os.Stderr, "This PC has %s.\nThe best model that fits is %s: %s. `strata models` lists the others.\n",
		pc, best.Name, pc.Fit(best.Sizes).Text)
	question := "Serve it?"
	if held := hub.Held(best, o); !held.Complete {
		dir, _, _ := hub.Room()
		question = fmt.Sprintf("Download %s to %s?", units.File(max(best.Bytes-held.Bytes, 0)), dir)
	}
	c.Model, err = askForModel(os.Stdin, os.Stderr, question, best.Name)
	return err
}

// askForModel returns the model that was offered, another that the user names, or "" for the small starter model.
func askForModel(in io.Reader, out io.Writer, question, offer string) (string, error) {
	lines := bufio.NewScanner(in)
	for {
		fmt.Fprint(out, question+" [Y]es, [s]mall model instead, [n]o, or another's name: ")
		if !lines.Scan() {
			fmt.Fprintln(out)
			return "", cmp.Or(lines.Err(), context.Canceled)
		}
		answer := strings.Trim(lines.Text(), " \t\"")
		switch strings.ToLower(answer) {
		case "", "y", "yes":
			return offer, nil
		case "s", "small":
			return "", nil
		case "n", "no", "q":
			fmt.Fprintln(out, "Nothing was downloaded. `strata serve --model NAME` serves a model of your choice.")
			return "", context.Canceled
		}
		_, listed := hub.Find(answer)
		if listed || strings.ContainsAny(answer, `/\`) || strings.HasSuffix(answer, ".gguf") {
			return answer, nil
		}
	}
}

type pullCommand struct {
	Model []string `arg:"" help:"A name from 'strata models', or a Hugging Face org/repo[:quant]."`
	stateFlag
}

func (c *pullCommand) Run() error {
	ctx, interrupts := watchInterrupts()
	defer interrupts.close()
	for _, name := range c.Model {
		if release, ok := hub.Find(name); ok {
			if fit := doctor.ThisPC().Fit(release.Sizes); !fit.Usable {
				fmt.Fprintf(os.Stderr, "%s on this PC: %s\n", release.Name, fit.Text)
			}
		}
		m, err := hub.Pull(ctx, name, c.hubOptions())
		if ctx.Err() != nil {
			fmt.Fprintln(os.Stderr, "stopped; the same command resumes the download")
		}
		if err != nil {
			return err
		}
		fmt.Fprintln(os.Stderr, "ready; to start: strata serve --model", name)
		fmt.Println(m.Path)
	}
	return nil
}

type removeCommand struct {
	Model []string `arg:"" help:"A name from 'strata models'."`
	stateFlag
}

func (c *removeCommand) Run() error {
	for _, name := range c.Model {
		freed, err := hub.Remove(name, c.hubOptions())
		if err != nil {
			return err
		}
		fmt.Printf("removed %s, which freed %s\n", name, units.File(freed))
	}
	return nil
}
