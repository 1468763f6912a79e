package models

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"strata/internal/files/gguf"
	"strata/internal/files/storage"
	"strata/internal/hub"
)

// ErrNotHere is wrapped by the error for a model that a service can't switch to, because it is not on this PC.
var ErrNotHere = errors.New("there is no such model on this PC")

// modelFile is a model's place on this PC.
type modelFile struct {
	source hub.Resolved
	// path is the source's, made absolute. firstShard is the same whichever shard that is.
	path, firstShard string
	bytes            int64
}

func (s *Service) identify(source hub.Resolved) (modelFile, error) {
	files, err := gguf.Open(s.options.Settings.FS(), source.Path)
	if err != nil {
		return modelFile{}, err
	}
	defer files.Close()
	file := modelFile{source: source, firstShard: files.Path}
	for _, t := range files.Tensors {
		file.bytes += t.Size()
	}
	file.path, err = filepath.Abs(source.Path)
	return file, err
}

func (f modelFile) is(other modelFile) bool { return sameFile(f.firstShard, other.firstShard) }

// sameFile also holds for a path whose file has gone.
func sameFile(a, b string) bool { return a == b || storage.SameFile(a, b) }

func (s *Service) knownFiles() (known []modelFile) {
	s.locked(func() { known = slices.Clone(s.known) })
	return known
}

func (s *Service) noteKnown(file modelFile) {
	if !slices.ContainsFunc(s.knownFiles(), file.is) {
		s.locked(func() { s.known = append(s.known, file) })
	}
}

// Choice is a model that a service can switch to by name.
type Choice struct {
	Name    string
	Bytes   int64
	Current bool
	source  hub.Resolved
}

// listed returns the models that `strata models` shows to be here.
func (s *Service) listed(ctx context.Context) (choices []Choice) {
	o := hubOptions(s.options.Settings)
	o.Progress = nil
	for _, h := range hub.Usable(o) {
		if source, err := hub.Local(ctx, h.Name, o); err == nil {
			choices = append(choices, Choice{Name: h.Name, Bytes: h.Bytes, source: source})
		}
	}
	return choices
}

// Choices returns the models that `strata models` shows to be here, and those that the service has served and that are
// still there. It sends no request.
func (s *Service) Choices(ctx context.Context) []Choice {
	var current modelFile
	s.locked(func() {
		if s.current != nil {
			current = s.current.file
		}
	})
	choices := s.listed(ctx)
	for i, c := range choices {
		choices[i].Current = sameFile(c.source.Path, current.firstShard)
	}
	for _, file := range s.knownFiles() {
		if slices.ContainsFunc(choices, func(c Choice) bool { return sameFile(c.source.Path, file.firstShard) }) {
			continue
		}
		c := Choice{Name: file.source.Name, Bytes: file.bytes, Current: file.is(current), source: file.source}
		if _, err := os.Stat(file.path); errors.Is(err, fs.ErrNotExist) && !c.Current {
			continue
		}
		// Files in two folders may have one name.
		for n := 2; slices.ContainsFunc(choices, func(other Choice) bool { return other.Name == c.Name }); n++ {
			c.Name = fmt.Sprintf("%s (%d)", file.source.Name, n)
		}
		choices = append(choices, c)
	}
	return choices
}

// Choose finds a name among the Choices. A quantisation may be left out if only one is here. The name is only ever
// compared, so a client can't have a path opened with it.
func (s *Service) Choose(ctx context.Context, name string) (hub.Resolved, error) {
	choices := s.Choices(ctx)
	full := name
	if release, ok := hub.Find(name); ok {
		full = release.Name
	}
	var names []string
	var partial []hub.Resolved
	for _, c := range choices {
		if strings.EqualFold(c.Name, full) {
			return c.source, nil
		}
		if model, _, _ := strings.Cut(c.Name, ":"); strings.EqualFold(model, name) {
			partial = append(partial, c.source)
		}
		names = append(names, c.Name)
	}
	for _, file := range s.knownFiles() {
		if strings.EqualFold(file.source.Name, name) {
			return file.source, nil
		}
	}
	if len(partial) == 1 {
		return partial[0], nil
	}
	return hub.Resolved{}, fmt.Errorf("%.200q: %w, which has %s; `strata pull` downloads others",
		name, ErrNotHere, strings.Join(names, ", "))
}

// ChooseFile finds the model at an absolute path, which is a file or a folder[:quant].
func (s *Service) ChooseFile(ctx context.Context, path string) (hub.Resolved, error) {
	source, err := hub.Local(ctx, path, hubOptions(s.options.Settings))
	if err != nil && ctx.Err() == nil {
		err = fmt.Errorf("%w: %w", ErrNotHere, err)
	}
	return source, err
}
