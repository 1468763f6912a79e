// Package hub turns the name of a model into a GGUF file on this machine, downloading and
// importing it if need be.
//
// Three things hold throughout. A file appears under its final name only when it is whole and
// checked. A model that is in the cache can be used whatever state the hub is in. And no large
// download starts unless the user asked for it.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"strata/internal/files/storage"
	"strata/internal/text/spelling"
)

// unaskedLimit is the most that is downloaded for a model, or an update, that the user did not name.
const unaskedLimit = 2e9

// starters are tried in order when no model has ever been named.
var starters = []repoName{
	{repo: "Qwen/Qwen3.5-0.8B", quant: importQuant},
	{repo: "Qwen/Qwen3-0.6B", quant: importQuant},
	{repo: "HuggingFaceTB/SmolLM2-135M-Instruct", quant: importQuant},
}

// Options adjust Resolve. The hub and its cache are set by the HF_* environment variables.
type Options struct {
	// StateDir holds imported models and the name of the last model used.
	StateDir string
	// FS reads the checkpoints that are imported.
	FS storage.FS
	// Progress receives progress bars if it is a terminal, and otherwise occasional lines. It may be nil.
	Progress io.Writer
}

// Resolved is a model that is on this machine.
type Resolved struct {
	// Path is its GGUF file, or one of its shards.
	Path string
	// Name is a short name to show to users and clients.
	Name string
	// Draft is the separate file with a catalogue model's draft layer. It is empty if there is none.
	Draft string

	// tower is the file with a catalogue model's vision tower, if that is here.
	tower string
	// source is a name that resolves to the same model from any working directory.
	source string
}

// Resolve finds the model with the given name: a GGUF file, a folder[:quant], a release of the catalogue, or a
// Hugging Face org/repo[@revision][:quant]. The empty name means the model last given to Remember or, if there
// is none, a small starter model. If ctx ends the work, the error is ctx.Err().
func Resolve(ctx context.Context, name string, o Options) (Resolved, error) {
	m, err := newResolver(o, os.Getenv).resolve(ctx, name)
	if err != nil {
		return Resolved{}, cmp.Or(ctx.Err(), err)
	}
	return m, nil
}

// Pull is Resolve for `strata pull`, where the download is the point. It takes an update of any size, and fails
// where Resolve would fall back on an older revision or go without a draft layer or a vision tower.
func Pull(ctx context.Context, name string, o Options) (Resolved, error) {
	r := newResolver(o, os.Getenv)
	r.pulling = true
	m, err := r.resolve(ctx, name)
	return m, cmp.Or(ctx.Err(), err)
}

// Local is Resolve without the hub, and without a starter. The model must be on this machine already.
func Local(ctx context.Context, name string, o Options) (Resolved, error) {
	r := newResolver(o, os.Getenv)
	r.env.offline = true
	r.client.unavailable = ErrNotHere
	return r.named(ctx, name)
}

type resolver struct {
	stateDir string
	fsys     storage.FS
	env      environment
	client   *client
	report   *reporter
	// unnamed is set when the user did not say which model to use.
	unnamed bool
	// pulling is set by Pull.
	pulling bool
}

func newResolver(o Options, getenv func(string) string) *resolver {
	env := readEnvironment(getenv)
	report := newReporter(o.Progress)
	return &resolver{stateDir: o.StateDir, fsys: o.FS, env: env, client: newClient(env, report), report: report}
}

// hurry keeps a start from waiting long for the hub, when what is on this machine will do.
func (r *resolver) hurry() { r.client.hurried = !r.pulling }

func (r *resolver) resolve(ctx context.Context, name string) (Resolved, error) {
	defer r.client.http.CloseIdleConnections()
	if name != "" {
		return r.named(ctx, name)
	}
	r.unnamed = true
	last, err := lastUsed(r.stateDir)
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			r.report.note("ignoring %v", err)
		}
		return r.starter(ctx)
	}
	m, err := r.named(ctx, last)
	if err != nil && ctx.Err() == nil {
		// No starter is tried: the model's drive may merely not be mounted, and a small model would be a surprise.
		return Resolved{}, fmt.Errorf("the last model used is not available, so name one with --model: %w", err)
	}
	return m, err
}

func (r *resolver) named(ctx context.Context, name string) (Resolved, error) {
	info, err := os.Stat(name)
	if err == nil && info.IsDir() {
		return r.folder(ctx, name, "")
	}
	if err == nil {
		source, err := filepath.Abs(name)
		return Resolved{Path: name, Name: stem(filepath.Base(name)), source: source}, err
	}
	if i := strings.LastIndexByte(name, ':'); i > len(filepath.VolumeName(name)) {
		if info, err := os.Stat(name[:i]); err == nil && info.IsDir() {
			return r.folder(ctx, name[:i], name[i+1:])
		}
	}
	if release, ok := Find(name); ok {
		m, err := r.release(ctx, release)
		if err != nil {
			return Resolved{}, fmt.Errorf("%s: %w", release.Name, err)
		}
		return m, nil
	}
	if repo, ok := parseRepoName(name); ok {
		m, err := r.remote(ctx, repo)
		if err != nil {
			return Resolved{}, fmt.Errorf("%s: %w", name, err)
		}
		return m, nil
	}
	if err := wrongQuantisation(name); err != nil {
		return Resolved{}, fmt.Errorf("%s: %w", name, err)
	}
	if suggestion := suggestName(name); suggestion != "" {
		return Resolved{}, fmt.Errorf("%s: no such file or model%s", name, suggestion)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return Resolved{}, fmt.Errorf("%s: no such file or folder; a model is a GGUF file, a folder, "+
			"a name from `strata models` or a Hugging Face org/repo[:quant]", name)
	}
	return Resolved{}, fmt.Errorf("%s: %w", name, storage.Cause(err))
}

// wrongQuantisation lists the right ones, if name gives a model of the catalogue a quantisation that it lacks.
func wrongQuantisation(name string) error {
	model, want, ok := strings.Cut(strings.ToLower(name), ":")
	if _, listed := Find(model); !ok || !listed {
		return nil
	}
	var quants []string
	for _, release := range catalogue {
		if quant, ok := strings.CutPrefix(release.Name, model+":"); ok {
			quants = append(quants, quant)
		}
	}
	if len(quants) == 0 {
		return fmt.Errorf("%s comes in one quantisation only; name it without the colon", model)
	}
	return fmt.Errorf("%s has no quantisation %q, only %s; `strata models` compares them",
		model, want, strings.Join(quants, ", "))
}

// suggestName returns a clause that proposes a release with a similar name, or nothing.
func suggestName(name string) string {
	names := slices.Sorted(maps.Keys(shortNames))
	for _, release := range catalogue {
		names = append(names, release.Name)
	}
	if nearest, ok := spelling.Nearest(name, names); ok {
		return "; did you mean " + nearest + "? `strata models` lists the others"
	}
	return ""
}

func (r *resolver) starter(ctx context.Context) (Resolved, error) {
	r.report.note("no model was named, so a small one will do; choose another with --model")
	if slices.ContainsFunc(starters, func(name repoName) bool { return r.isHere(name.String()) }) {
		r.hurry()
	}
	var last error
	for _, name := range starters {
		if last != nil {
			r.report.note("skipping %v", last)
		}
		m, err := r.remote(ctx, name)
		if err == nil || ctx.Err() != nil {
			return m, err
		}
		last = fmt.Errorf("%s: %w", name.repo, err)
	}
	return Resolved{}, fmt.Errorf("no starter model could be had, so name one with --model: %w", last)
}
