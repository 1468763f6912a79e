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

	"strata/internal/files/gguf"
	"strata/internal/files/storage"
	"strata/internal/hub/convert"
)

// ResolveDraft finds the GGUF file of a draft layer for model. path is such a file, a folder that holds one, or
// upstream Strata's mtp/rt folder, which is converted once, without loss, into the state folder.
func ResolveDraft(ctx context.Context, path string, model *gguf.Files, o Options) (string, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("%s: no such file or folder; "+
			"a draft layer is a GGUF file or upstream Strata's mtp/rt folder", path)
	case err != nil:
		return "", fmt.Errorf("%s: %w", path, storage.Cause(err))
	case !info.IsDir():
		return path, nil
	}
	for _, dir := range []string{path, filepath.Join(path, "rt")} {
		inDir := func(name string) bool { return isFile(filepath.Join(dir, name)) }
		if slices.ContainsFunc(convert.UpstreamDraftFiles, inDir) {
			converted, err := importDraft(ctx, dir, model.Meta, o)
			return converted, cmp.Or(ctx.Err(), err)
		}
	}
	files, err := listFolder(path, 0)
	if err != nil {
		return "", err
	}
	found := variants(files)
	count := len(found)
	if count > 1 {
		arch, _ := model.Meta.String("general.architecture")
		found = slices.DeleteFunc(found, func(v variant) bool {
			header, _ := summarise(o.FS, path, v)
			return header != gguf.Summary{Role: gguf.RoleDraftLayer, Architecture: arch}
		})
	}
	if len(found) != 1 {
		return "", fmt.Errorf("%s: holds %d GGUF files, and none of upstream Strata's %s; name the draft layer's file",
			path, count, strings.Join(convert.UpstreamDraftFiles, ", "))
	}
	return filepath.Join(path, found[0].files[0].path), nil
}

func importDraft(ctx context.Context, dir string, model gguf.Metadata, o Options) (string, error) {
	if o.StateDir == "" {
		return "", fmt.Errorf("%s: converting it needs a state folder; name one with --state-dir", dir)
	}
	abs, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	var source []file
	for _, name := range convert.UpstreamDraftFiles {
		if !isFile(filepath.Join(dir, name)) {
			return "", fmt.Errorf("%s: %s is missing", dir, name)
		}
		source = append(source, file{path: name})
	}
	revision, err := folderRevision(dir, source)
	if err != nil {
		return "", err
	}
	// The converted file repeats the model's dimensions, so they are part of its name. Releases with the same
	// dimensions share one conversion.
	arch, _ := model.String("general.architecture")
	dimensions := []string{abs}
	for _, key := range slices.Sorted(maps.Keys(model)) {
		if strings.HasPrefix(key, arch+".") {
			dimensions = append(dimensions, fmt.Sprint(key, model[key]))
		}
	}
	store := importStore{dir: filepath.Join(o.StateDir, "imports", "draft--"+digest(dimensions...))}
	target := store.path(revision, source)
	write := func(ctx context.Context, w io.Writer, progress func(done, total int64)) error {
		return convert.ImportUpstreamDraft(ctx, o.FS, dir, model, w, progress)
	}
	return target, store.ensure(ctx, target, dir, newReporter(o.Progress), write)
}
