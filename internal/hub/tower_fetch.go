package hub

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"strata/internal/files/gguf"
	"strata/internal/hub/convert"
)

// A tower is fetched with a model's first download, and by `strata pull`. A start with a model that is here never
// waits for one.

// towerSuffix ends the name of an imported tower, and includes the version of its format.
const towerSuffix = ".mmproj-1.gguf"

// withoutTower turns the failure to get a tower into a note, unless `strata pull` asked for it.
func (r *resolver) withoutTower(ctx context.Context, name string, err error) error {
	if err == nil || ctx.Err() != nil || r.pulling {
		return err
	}
	r.report.note("%s reads no pictures without its vision tower, which `strata pull %[1]s` fetches: %v", name, err)
	return nil
}

func isTowerName(name string) bool {
	return isGGUF(name) && strings.Contains(strings.ToLower(path.Base(name)), "mmproj")
}

// listedTower picks a repository's tower for one of its models: one that is here already, or the best precision.
func listedTower(cache repoCache, list listing, model variant) (file, bool) {
	towers := slices.DeleteFunc(variants(list.files), func(v variant) bool {
		dir := path.Dir(v.stem)
		return !isTowerName(v.files[0].path) || v.shards > 1 || dir != "." && dir != path.Dir(model.stem)
	})
	if len(towers) == 0 || isTowerName(model.files[0].path) {
		return file{}, false
	}
	modelNames := namesOf(model.stem, nil)
	alike := func(v variant) int { return likeness(namesOf(v.stem, nil), modelNames) }
	absent := func(v variant) int64 { return min(cache.missingBytes(list.commit, v.files), 1) }
	best := slices.MinFunc(towers, func(a, b variant) int {
		return cmp.Or(
			cmp.Compare(alike(b), alike(a)),
			cmp.Compare(absent(a), absent(b)),
			cmp.Compare(precisionRank(a.quant), precisionRank(b.quant)),
		)
	})
	return best.files[0], true
}

// fetchTower downloads the tower of a repository's model, which is here. fresh is set if the model has just arrived.
func (r *resolver) fetchTower(
	ctx context.Context, cache repoCache, name repoName, list listing, model variant, fresh bool,
) error {
	tower, ok := listedTower(cache, list, model)
	if !ok || cache.has(list.commit, tower) {
		return nil
	}
	files := []file{tower}
	if !fresh && !r.pulling && cache.missingBytes(list.commit, files) > 0 {
		return nil
	}
	header, _ := summarise(r.fsys, cache.snapshot(list.commit), model)
	if header.Role != gguf.RoleModel || !slices.Contains(seeing, header.Architecture) {
		return nil
	}
	err := r.admit(cache, name, list, files, r.unnamed)
	if err == nil {
		err = r.download(ctx, cache, "its vision tower", list.commit, files)
	}
	return r.withoutTower(ctx, name.String(), err)
}

// processorFiles picks those that say how a checkpoint's pictures are prepared. They are no part of an import's name,
// so that the imports which were made without them stay valid.
func processorFiles(files []file) []file {
	return slices.DeleteFunc(slices.Clone(files), func(f file) bool {
		return !slices.Contains(convert.ProcessorFiles, f.path)
	})
}

// importedTower returns the tower that was imported with a model, or nothing.
func importedTower(modelPath string) string {
	prefix, imported := strings.CutSuffix(filepath.Base(modelPath), importSuffix)
	if !imported {
		return ""
	}
	entries, _ := os.ReadDir(filepath.Dir(modelPath))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) && strings.HasSuffix(entry.Name(), towerSuffix) {
			return filepath.Join(filepath.Dir(modelPath), entry.Name())
		}
	}
	return ""
}

// importTower imports the tower of the checkpoint in dir beside modelPath, unless that has been done.
func (r *resolver) importTower(
	ctx context.Context, imports importStore, modelPath, dir, name string,
) (string, error) {
	files, _ := listFolder(dir, 0)
	revision, err := folderRevision(dir, processorFiles(files))
	if err != nil {
		return "", err
	}
	target := strings.TrimSuffix(modelPath, importSuffix) + "." + revision + towerSuffix
	write := func(ctx context.Context, w io.Writer, progress func(done, total int64)) error {
		return convert.ImportTower(ctx, dir, w, convert.Options{FS: r.fsys, Name: path.Base(name), Progress: progress})
	}
	imports.quant = "" // a tower keeps its precision
	return target, imports.ensure(ctx, target, "the vision tower of "+name, r.report, write)
}

// importAll imports a checkpoint's model and then its tower, without which the model still reads text.
func (r *resolver) importAll(ctx context.Context, imports importStore, modelPath, dir, name string) error {
	if err := imports.build(ctx, r.fsys, modelPath, dir, name, r.report); err != nil {
		return err
	}
	config, err := os.ReadFile(filepath.Join(dir, "config.json"))
	if err != nil || !convert.DescribesTower(config) {
		return err
	}
	_, err = r.importTower(ctx, imports, modelPath, dir, name)
	if err != nil && ctx.Err() == nil && !errors.Is(err, convert.ErrNoTower) {
		r.report.note("%s reads no pictures, since its vision tower can't be imported: %v", name, err)
	}
	return ctx.Err()
}
