package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"strata/internal/files/gguf"
	"strata/internal/files/storage"
)

// NoTower stands in place of a vision tower's file, and asks for none.
const NoTower = "none"

// towerKind is the one projector type that the engine runs.
const towerKind = "qwen3vl_merger"

// seeing are the architectures that read pictures.
var seeing = []string{"qwen4exp", "qwen35moe", "qwen35"}

func architectureOf(meta gguf.Metadata) string {
	architecture, _ := meta.String("general.architecture")
	return architecture
}

// tower returns the file with the vision tower for a model, or nothing. named is what the user gave, if anything.
func (r *resolver) tower(ctx context.Context, m Resolved, model *gguf.Files, named string) (string, error) {
	switch {
	case named == NoTower:
		return "", nil
	case named != "":
		return r.namedTower(ctx, named, model)
	case !slices.Contains(seeing, architectureOf(model.Meta)):
		return "", nil
	case holdsTower(model):
		return model.Path, nil
	}
	// These came with the model, so their names need not be compared.
	for _, path := range []string{m.tower, importedTower(m.Path), ollamaProjector(m.Path)} {
		if path == "" {
			continue
		}
		_, err := openTower(r.fsys, path, model)
		if err == nil {
			return path, nil
		}
		r.report.note("not using a vision tower: %v", err)
	}
	return r.towerBeside(model), nil
}

// holdsTower reports whether a model's own file has its tower, as ollama's converter used to write it.
func holdsTower(model *gguf.Files) bool {
	_, described := model.Meta[architectureOf(model.Meta)+".vision.block_count"]
	return described && model.Tensor("v.patch_embed.weight") != nil
}

// namedTower checks the user's choice: a GGUF file, or a folder with one or with a checkpoint, which is imported.
func (r *resolver) namedTower(ctx context.Context, path string, model *gguf.Files) (string, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("%s: no such file or folder; a vision tower is an mmproj GGUF file", path)
	case err != nil:
		return "", fmt.Errorf("%s: %w", path, storage.Cause(err))
	case info.IsDir():
		if path, err = r.towerInFolder(ctx, path, model); err != nil {
			return "", err
		}
	}
	_, err = openTower(r.fsys, path, model)
	return path, err
}

func (r *resolver) towerInFolder(ctx context.Context, dir string, model *gguf.Files) (string, error) {
	found, refusal := r.towersIn(model, dir)
	if len(found) > 0 {
		return slices.MinFunc(found, betterTower).path, nil
	}
	abs, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	files, _ := listFolder(dir, 0)
	source, ok := findCheckpoint(files)
	if !ok {
		return "", cmp.Or(refusal, fmt.Errorf("%s: holds neither an mmproj file nor a safetensors checkpoint", dir))
	}
	imports, err := r.imports("tower--"+digest(abs), "")
	if err != nil {
		return "", err
	}
	revision, err := folderRevision(dir, source)
	if err != nil {
		return "", err
	}
	path, err := r.importTower(ctx, imports, imports.path(revision, source), dir, filepath.Base(abs))
	return path, cmp.Or(ctx.Err(), err)
}

// openTower returns the keys of a tower's file, or the reason why the model can't use it.
func openTower(fsys storage.FS, path string, model *gguf.Files) (gguf.Metadata, error) {
	tower, err := gguf.Open(fsys, path)
	if err != nil {
		return nil, err
	}
	defer tower.Close()
	if err := checkTower(tower, model); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return tower.Meta, nil
}

func checkTower(tower, model *gguf.Files) error {
	architecture := architectureOf(model.Meta)
	width, _ := model.Meta.Int(architecture + ".embedding_length")
	towerWidth, _ := tower.Meta.Int("clip.vision.projection_dim")
	kind, _ := tower.Meta.String("clip.projector_type")
	deepstack, _ := tower.Meta.Bools("clip.vision.is_deepstack_layers")
	if holdsTower(tower) {
		kind = towerKind
		towerWidth, _ = tower.Meta.Int(architectureOf(tower.Meta) + ".embedding_length")
	} else if role := tower.Role(); role != gguf.RoleProjector {
		return fmt.Errorf("this is %s, not a vision tower", role)
	}
	switch {
	case !slices.Contains(seeing, architecture):
		return fmt.Errorf("a model of the architecture %.40q can't read pictures", architecture)
	case kind != towerKind:
		return fmt.Errorf("its projector type is %.40q, and only %s is supported", kind, towerKind)
	case slices.Contains(deepstack, true):
		return errors.New("it has deepstack layers, as Qwen3-VL's towers do, which are not supported")
	case towerWidth != width:
		return fmt.Errorf("this is another model's vision tower: "+
			"it gives %d numbers a token, and the model's width is %d", towerWidth, width)
	}
	return nil
}
