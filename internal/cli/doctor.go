package cli

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"

	"strata/internal/cli/config"
	"strata/internal/hub"
	"strata/internal/tools/doctor"
)

type doctorCommand struct {
	Model    string `placeholder:"MODEL" help:"${doctor_model}"`
	JSON     bool   `name:"json" help:"Print a report to attach to a bug. It has no keys, tokens or prompts."`
	SelfTest bool   `help:"Check every kernel of the GPU against the CPU's, and measure its limits."`
	Tune     bool   `help:"Check the GPU's driver and time its kernels again, and store the fastest choices."`
	Parallel *int   `placeholder:"N" help:"Sequences to plan for."`
	options
}

// Validate is called by the parser.
func (c *doctorCommand) Validate() error {
	_, err := c.settings()
	return cmp.Or(err, checkGiven("--parallel", c.Parallel, 1, maxParallel))
}

func (c *doctorCommand) Run(from *configuration) error {
	ctx, interrupts := watchInterrupts()
	defer interrupts.close()
	settings, err := c.settings()
	if err != nil {
		return err
	}
	settings.Parallel = orZero(c.Parallel)
	report := doctor.Examine(ctx, doctor.Options{
		Version:  version(),
		Model:    cmp.Or(c.Model, hub.Last(c.stateDir())),
		Engine:   settings,
		Hub:      hub.Options{FS: settings.FS(), StateDir: c.stateDir(), Progress: os.Stderr},
		SelfTest: c.SelfTest,
		Tune:     c.Tune,
		Log:      slog.Default(),
		Settings: from.shareable(),
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	for _, note := range config.Summarise(from.notes) {
		report.Findings = append(report.Findings, doctor.Finding{Level: doctor.Note, Text: note.Text})
	}
	if c.JSON {
		err = report.WriteJSON(os.Stdout)
	} else {
		report.Print(os.Stdout)
	}
	if n := report.Faults(); n > 0 && err == nil {
		return fmt.Errorf("faults found: %d", n)
	}
	return err
}

// shareable lists the settings of the variables and the file that nothing overrides, without the API key.
func (c *configuration) shareable() (settings []doctor.Setting) {
	seen := map[string]bool{}
	for _, layer := range c.layers {
		for _, name := range slices.Sorted(maps.Keys(layer.Settings)) {
			s := layer.Settings[name]
			if name == "api-key" {
				s.Value = "(hidden)"
			}
			if !seen[name] && s.Source != "" {
				settings = append(settings, doctor.Setting{Name: name, Value: s.Value, Source: s.Source})
			}
			seen[name] = true
		}
	}
	return settings
}
