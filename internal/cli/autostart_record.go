package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"strata/internal/cli/config"
	"strata/internal/files/statedir"
	"strata/internal/files/storage"
)

// loginRecord is how to serve at login. The system's own entry only leads to it: that entry may be read by others, is
// short on Windows, and has quoting rules of its own. Paths are absolute.
type loginRecord struct {
	Version int    `json:"version"`
	Program string `json:"program"`
	Log     string `json:"log"`
	// Flags are those of serve, each written --name=value or --name.
	Flags []string `json:"flags"`
	// Variables were set in the user's shell, whose start-up files a login does not read.
	Variables map[string]string `json:"variables"`
}

const loginRecordVersion = 1

// folderVariables say where the models, the state and the config file are.
var folderVariables = []string{"HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"}

func loginRecordPath() (string, error) {
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "strata", "autostart.json"), err
}

func usualLogFile(stateDir string) string { return filepath.Join(stateDir, "serve.log") }

// newLoginRecord records an `autostart on` command line, and the variables in force.
func newLoginRecord(line *kong.Context, logFile, stateDir string) (r loginRecord, err error) {
	schema := schemaOf(line.Model)
	schema[configFlag] = config.Path
	r = loginRecord{
		Version:   loginRecordVersion,
		Log:       config.AbsolutePath(cmp.Or(logFile, usualLogFile(stateDir))),
		Variables: map[string]string{},
	}
	for _, given := range givenFlags(line) {
		name, value, hasValue := strings.Cut(given, "=")
		if hasValue {
			given = name + "=" + schema.Absolute(name, value)
		}
		r.Flags = append(r.Flags, "--"+given)
	}
	for flag, setting := range schema.FromEnvironment(os.Environ()).Settings {
		r.Variables[config.Variable(flag)] = schema.Absolute(flag, setting.Value)
	}
	for _, name := range append(folderVariables, "HF_HUB_OFFLINE", "HF_ENDPOINT") {
		value := os.Getenv(name)
		if slices.Contains(folderVariables, name) && !strings.HasPrefix(value, "$") {
			value = config.AbsolutePath(value)
		}
		if value != "" {
			r.Variables[name] = value
		}
	}
	r.Program, err = thisProgram()
	return r, err
}

// givenFlags respells the words of a command line that the parser has accepted, as name=value or name.
func givenFlags(line *kong.Context) (given []string) {
	flags := line.Flags()
	commandWords := line.Selected().Depth() + 1
	for args := line.Args; len(args) > 0; args = args[1:] {
		word := args[0]
		name, value, hasValue := strings.Cut(strings.TrimPrefix(word, "--"), "=")
		index := slices.IndexFunc(flags, func(f *kong.Flag) bool {
			long := strings.HasPrefix(word, "--") && (f.Name == name || slices.Contains(f.Aliases, name))
			return long || f.Short != 0 && strings.HasPrefix(word, "-"+string(f.Short))
		})
		switch {
		case word == "--":
			continue
		case index < 0 && commandWords > 0:
			commandWords--
			continue
		case index < 0:
			given = append(given, "model="+word)
			continue
		case !strings.HasPrefix(word, "--"):
			value = word[len("-m"):]
			hasValue = value != ""
		}
		flag := flags[index]
		if !hasValue && flag.IsBool() {
			given = append(given, flag.Name)
			continue
		}
		if !hasValue {
			args = args[1:]
			value = args[0]
		}
		given = append(given, flag.Name+"="+value)
	}
	return given
}

// write replaces the file at once. Only its owner can read it, since it may hold the API key.
func (r loginRecord) write(path string) error {
	folder := statedir.Open(storage.FS{}, filepath.Dir(path), nil)
	err := folder.Replace(filepath.Base(path), func(w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(r)
	})
	if err != nil {
		return fmt.Errorf("%s: %w", path, storage.Cause(err))
	}
	return nil
}

func readLoginRecord(path string) (r loginRecord, err error) {
	const again = "`strata autostart on` writes it"
	data, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return r, fmt.Errorf("there is no %s to say how to start; %s", path, again)
	case err != nil:
		return r, err
	case json.Unmarshal(data, &r) != nil || r.Version == 0:
		return r, fmt.Errorf("%s is damaged; %s anew", path, again)
	case r.Version != loginRecordVersion:
		return r, fmt.Errorf("%s has version %d of the format, and this strata reads version %d; %s anew",
			path, r.Version, loginRecordVersion, again)
	}
	return r, nil
}
