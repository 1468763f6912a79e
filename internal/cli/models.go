package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"golang.org/x/term"

	"strata/internal/contract"
	"strata/internal/hub"
	"strata/internal/text/units"
	"strata/internal/tools/doctor"
	"strata/internal/tools/estimate"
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

type modelsCommand struct {
	stateFlag
	deviceFlags
}

// Validate is called by the parser.
func (c *modelsCommand) Validate() error { return c.apply(new(contract.Settings)) }

// survey measures this PC, unless that was done lately, and judges the catalogue for it.
func survey(ctx context.Context, s contract.Settings, o hub.Options) (doctor.PC, []doctor.Choice, error) {
	pc, err := doctor.ThisPC(ctx, doctor.Options{Version: version(), Engine: s, Hub: o})
	if err != nil {
		return pc, nil, err
	}
	choices, err := pc.Survey(o)
	return pc, choices, err
}

func (c *modelsCommand) Run() error {
	ctx, interrupts := watchInterrupts()
	defer interrupts.close()
	var settings contract.Settings
	if err := c.apply(&settings); err != nil {
		return err
	}
	o := c.hubOptions()
	pc, choices, err := survey(ctx, settings, o)
	if err != nil {
		return err
	}
	best, found := doctor.Recommend(choices)
	if err := printModels(os.Stdout, slices.Concat(choices, pc.Others(ctx, o)), best.Name, o); err != nil {
		return err
	}
	fmt.Printf("\n%s\nThis PC has %s.\n", strings.Join(legend(pc), "\n"), pc)
	if dir, free, known := hub.Room(); known {
		fmt.Printf("Downloads go to %s, where %s is free.\n", dir, units.File(free))
	}
	if better, ok := doctor.Best(choices); ok && better.NoRoom {
		fmt.Printf("With room for its %s, %s would be the best; HF_HUB_CACHE chooses another drive.\n",
			units.File(better.Bytes), better.Name)
	}
	for _, c := range choices {
		if hub.LacksTower(c.Release, o) {
			fmt.Printf("To read pictures, %s needs its vision tower: strata pull %[1]s\n", c.Name)
		}
	}
	if found {
		fmt.Println("To start: strata serve --model", best.Name)
	}
	return nil
}

func printModels(out io.Writer, choices []doctor.Choice, recommended string, o hub.Options) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tDOWNLOAD\tON DISK\tMEMORY\tPROMPT\tANSWER\tQUALITY\tON THIS PC")
	for _, c := range choices {
		download, memory, prompt, answer := "-", "-", "-", "-"
		if c.Bytes > 0 {
			download = units.File(c.Bytes)
		}
		if c.MemoryBytes > 0 {
			memory = units.Memory(c.MemoryBytes)
		}
		if c.Decode > 0 {
			prompt = doctor.Rough(c.ShortPrompt) + " / " + doctor.Rough(c.LongPrompt)
			answer = doctor.Rough(c.Decode)
		}
		if c.Name == recommended {
			c.Text += " (recommended)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%v\t%s\n",
			c.Name, download, describeHolding(c.Held, o), memory, prompt, answer, c.Quality(), c.Text)
	}
	return table.Flush()
}

func legend(pc doctor.PC) []string {
	lines := []string{
		"ON DISK  is what `strata rm` would free. Shared files stay while another model uses them.",
		"MEMORY   is the RAM and VRAM together that hold the model. With less, some experts are read from the drive.",
		"PROMPT   (of 512 / 8,192 tokens) and ANSWER are estimates in tokens a second, without drafts.",
	}
	const indent = "         "
	for _, line := range pc.Basis() {
		lines = append(lines, indent+line)
	}
	lines = append(lines, indent+"The timings are kept for a week. If this PC was busy, `strata doctor` repeats them.")
	lines = append(lines, "QUALITY  "+strings.Join(hub.QualityLegend, "\n"+indent))
	return append(lines, "")
}

func describeHolding(h hub.Holding, o hub.Options) string {
	if h.Bytes == 0 && !h.Complete {
		return "-"
	}
	own := hub.Freeable(h.Name, o)
	text := units.File(own) + " so far"
	if h.Complete {
		text = "yes, " + units.File(own)
	}
	if shared := h.Bytes - own; shared > 0 {
		text += " + " + units.File(shared) + " shared"
	}
	return text
}

// chooseFirstModel asks someone who has never served a model, and is at a terminal, which one to take.
func (c *serveFlags) chooseFirstModel() (err error) {
	o := hub.Options{StateDir: c.stateDir()}
	atTerminal := term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stderr.Fd()))
	if c.Model != "" || hub.Last(o.StateDir) != "" || !atTerminal {
		return nil
	}
	settings, err := c.settings()
	if err != nil {
		return err
	}
	pc, choices, err := survey(context.Background(), settings, o)
	best, ok := doctor.Recommend(choices)
	if !ok {
		return err
	}
	fmt.Fprintf(os.Stderr, "This PC has %s.\nThe best model for it is %s (%s).\nEstimated speed: %s.\n"+
		"`strata models` lists the others.\n", pc, best.Name, best.Text, best.Speeds())
	question := "Serve it?"
	if !best.Held.Complete {
		dir, _, _ := hub.Room()
		question = fmt.Sprintf("Download %s to %s?", units.File(max(best.Bytes-best.Held.Bytes, 0)), dir)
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
		c.warnIfSlow(ctx, name)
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

// warnIfSlow speaks up before a release is downloaded. If no estimate can be made, the download is not held up.
func (c *pullCommand) warnIfSlow(ctx context.Context, name string) {
	o := c.hubOptions()
	release, ok := hub.Find(name)
	if !ok || hub.Held(release, o).Bytes > 0 {
		return
	}
	pc, pcErr := doctor.ThisPC(ctx, doctor.Options{Version: version(), Hub: o})
	m, err := estimate.OfRelease(release.Name, contract.Settings{})
	if pcErr != nil || err != nil {
		return
	}
	switch outlook := pc.Judge(m); {
	case outlook.Decode == 0:
		fmt.Fprintf(os.Stderr, "%s on this PC: %s\n", release.Name, outlook.Text)
	case outlook.Slow():
		fmt.Fprintf(os.Stderr, "%s on this PC: %s; %s\n", release.Name, outlook.Text, outlook.Speeds())
	}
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
