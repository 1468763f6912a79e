package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"strata/internal/cli/config"
)

// configuration gives each flag of serve that the command line leaves out its value from a STRATA_* variable, or else
// from the config file. Other commands take the same values for the flags that they share with serve. No flag
// has an env tag, so that every variable follows the rules of package config.
type configuration struct {
	Config string `placeholder:"FILE" help:"${config}"`

	// usualFile is read, if it exists, when no file is named.
	usualFile string
	// file is the one that was read.
	file string
	// layers are in order of precedence.
	layers []config.Layer
	// taken has the settings that were used, by their flags.
	taken map[string]config.Setting
	notes []config.Note
}

const configFlag = "config"

func usualConfigFile() string {
	dir, err := os.UserConfigDir()
	if err != nil {
		return ""
	}
	return filepath.Join(dir, "strata", "config.json")
}

// settingFlags are the flags of serve.
func settingFlags(app *kong.Application) []*kong.Flag {
	return app.Children[slices.IndexFunc(app.Children, func(n *kong.Node) bool { return n.Name == "serve" })].Flags
}

func schemaOf(app *kong.Application) config.Schema {
	kinds := map[string]config.Kind{
		"FILE": config.Path, "DIR": config.Path, "PATH": config.Path, "MODEL": config.PathOrName,
	}
	schema := config.Schema{}
	for _, flag := range settingFlags(app) {
		schema[flag.Name] = kinds[flag.PlaceHolder]
		if flag.IsBool() {
			schema[flag.Name] = config.Switch
		}
	}
	return schema
}

// load reads the variables and the file, if the command has any use for them.
func (c *configuration) load(ctx *kong.Context) error {
	schema := schemaOf(ctx.Model)
	command := ctx.Selected()
	isSetting := func(flag *kong.Flag) bool {
		_, ok := schema[flag.Name]
		return ok
	}
	if command == nil || command.Hidden || !slices.ContainsFunc(command.Flags, isSetting) {
		return nil
	}
	// A variable may name the config file, but the file itself may not.
	schema[configFlag] = config.Path
	variables := schema.FromEnvironment(os.Environ())
	delete(schema, configFlag)

	c.file = variables.Settings[configFlag].Value
	given := map[string]config.Setting{}
	for _, step := range ctx.Path {
		if step.Flag == nil {
			continue
		}
		given[step.Flag.Name] = config.Setting{}
		if step.Flag.Name == configFlag {
			c.file, _ = ctx.FlagValue(step.Flag).(string)
		}
	}
	c.layers = []config.Layer{{Settings: given}, variables}
	c.taken = map[string]config.Setting{}
	if _, err := os.Stat(c.usualFile); c.file == "" && !errors.Is(err, fs.ErrNotExist) {
		c.file = c.usualFile
	}
	if c.file != "" {
		file, err := schema.FromFile(c.file)
		if err != nil {
			return configError{err}
		}
		c.layers = append(c.layers, file)
	}
	for _, layer := range c.layers {
		c.notes = append(c.notes, layer.Notes...)
	}
	ctx.AddResolver(kong.ResolverFunc(c.resolve))
	return nil
}

// configError is a fault in the config file, which --help would not explain.
type configError struct{ error }

func (c *configuration) resolve(ctx *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
	for _, layer := range c.layers {
		if setting, ok := layer.Settings[flag.Name]; ok {
			c.taken[flag.Name] = setting
			return setting.Value, nil
		}
		// Flags that exclude each other are one setting: --threads beats a file's pool_workers.
		for _, other := range ctx.Flags() {
			if _, ok := layer.Settings[other.Name]; ok && excludeEachOther(flag, other) {
				return nil, nil
			}
		}
	}
	return nil, nil
}

func excludeEachOther(a, b *kong.Flag) bool {
	return slices.ContainsFunc(a.Xor, func(group string) bool { return slices.Contains(b.Xor, group) })
}

var flagName = regexp.MustCompile(`--([a-z0-9-]+)`)

// explain adds to an error of the parser where the value at fault came from.
func (c *configuration) explain(err error) error {
	if fault, ok := errors.AsType[configError](err); ok {
		return fault
	}
	match := flagName.FindStringSubmatch(err.Error())
	switch {
	case match == nil:
	case strings.HasPrefix(err.Error(), "unknown flag") && config.LostFeature(match[1]) != "":
		return fmt.Errorf("there is no %s: %s", match[0], config.LostFeature(match[1]))
	case c.taken[match[1]].Source != "":
		return fmt.Errorf("%w (set by %s)", err, c.taken[match[1]].Source)
	}
	if meantForAgent(err) {
		return fmt.Errorf("%w; an agent's own flags go after --, as in: strata launch claude -- --continue", err)
	}
	return fmt.Errorf("%w (see --help)", err)
}

// logNotes says which settings were ignored or changed.
func (c *configuration) logNotes() {
	for _, note := range config.Summarise(c.notes) {
		if note.Warning {
			slog.Warn(note.Text)
		} else {
			slog.Info(note.Text)
		}
	}
}
