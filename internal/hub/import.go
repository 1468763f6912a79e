package hub

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"strata/internal/files/storage"
	"strata/internal/hub/convert"
	"strata/internal/sys/awake"
)

// importVersion is part of an imported file's name. Raise it when the same checkpoint imports differently.
const importVersion = 2

// importQuant is the one quantisation that an import can apply.
const importQuant = "Q8_0"

var errNoModel = errors.New("holds neither a GGUF model nor a safetensors checkpoint with its config.json")

// checkpointFiles are what an import may read besides config.json and the weights.
var checkpointFiles = []string{
	"generation_config.json", "model.safetensors.index.json", "chat_template.jinja", "chat_template.json",
	"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
}

// findCheckpoint picks the files of a safetensors checkpoint. The configuration is first and the
// weights are last, so a download that has the weights has everything.
func findCheckpoint(files []file) ([]file, bool) {
	var config, rest, weights []file
	byPath := func(a, b file) int { return strings.Compare(a.path, b.path) }
	for _, f := range slices.SortedFunc(slices.Values(files), byPath) {
		switch {
		case f.path == "config.json":
			config = append(config, f)
		case slices.Contains(checkpointFiles, f.path):
			rest = append(rest, f)
		case path.Ext(f.path) != ".safetensors" || strings.Contains(f.path, "/"):
		case strings.HasPrefix(f.path, "consolidated"): // Mistral's second copy of the weights
		default:
			weights = append(weights, f)
		}
	}
	return slices.Concat(config, rest, weights), config != nil && weights != nil
}

// importStore is the folder of one source's imports in one precision. It keeps only the latest.
type importStore struct {
	dir, quant string
}

func (r *resolver) imports(source, quant string) (importStore, error) {
	precision := "float"
	switch {
	case r.stateDir == "":
		return importStore{}, errors.New("importing a checkpoint needs a state folder; name one with --state-dir")
	case strings.EqualFold(quant, importQuant):
		precision = importQuant
		quant = importQuant
	case quant != "":
		return importStore{}, fmt.Errorf("there is no quantisation %s: "+
			"a safetensors checkpoint is imported as it is, or as :%s", quant, importQuant)
	}
	return importStore{dir: filepath.Join(r.stateDir, "imports", source, precision), quant: quant}, nil
}

var importSuffix = fmt.Sprintf(".v%d.gguf", importVersion)

// path names the import of a revision. The files' names count too: a checkpoint that another tool
// cached in part must not stand for the whole.
func (s importStore) path(revision string, source []file) string {
	var names []string
	for _, f := range source {
		names = append(names, f.path)
	}
	return filepath.Join(s.dir, revision+"."+digest(names...)+importSuffix)
}

// current returns the import that the store holds, if any, and the revision that it was made from.
func (s importStore) current() (path, revision string) {
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), importSuffix) {
			revision, _, _ = strings.Cut(entry.Name(), ".")
			return filepath.Join(s.dir, entry.Name()), revision
		}
	}
	return "", ""
}

// build imports the checkpoint in dir to target, unless that has been done.
func (s importStore) build(ctx context.Context, fsys storage.FS, target, dir, name string, report *reporter) error {
	write := func(ctx context.Context, w io.Writer, progress func(done, total int64)) error {
		o := convert.Options{FS: fsys, Q8_0: s.quant == importQuant, Name: path.Base(name), Progress: progress}
		return convert.Import(ctx, dir, w, o)
	}
	return s.ensure(ctx, target, name, report, write)
}

// converter writes a GGUF file, and tells progress how many of its bytes are done.
type converter func(ctx context.Context, w io.Writer, progress func(done, total int64)) error

// ensure creates target with write, unless it exists, and then deletes what it makes obsolete.
func (s importStore) ensure(ctx context.Context, target, name string, report *reporter, write converter) error {
	if isFile(target) {
		return nil
	}
	if err := os.MkdirAll(s.dir, privateFolder); err != nil {
		return err
	}
	unlock, err := lock(ctx, s.dir+".lock", func() {
		report.note("waiting for another process that is importing %s", name)
	})
	if err != nil {
		return err
	}
	defer unlock()
	if isFile(target) {
		return nil
	}
	s.remove(isTemporary) // left by a process that was killed
	err = writeFile(target, privateFile, func(w io.Writer) error { return s.convert(ctx, w, name, report, write) })
	if err != nil {
		return explainFullDisk(err, s.dir, "--state-dir")
	}
	isTower := strings.HasSuffix(target, towerSuffix)
	s.remove(func(name string) bool {
		return name != filepath.Base(target) && (!isTower || strings.HasSuffix(name, towerSuffix))
	})
	return nil
}

func (s importStore) convert(ctx context.Context, w io.Writer, name string, report *reporter, write converter) error {
	defer awake.Hold()()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var task *task
	err := write(ctx, w, func(done, total int64) {
		if task == nil { // only now is the size known
			task = report.start("importing "+withQuant(name, s.quant), 0, total)
			if err := checkRoom(s.dir, total-done, "--state-dir"); err != nil {
				cancel(err)
			}
		}
		task.set(done)
	})
	if task != nil {
		task.end(err)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (s importStore) remove(unwanted func(name string) bool) {
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		if unwanted(entry.Name()) {
			// Windows can't delete a file that is in use; the next import tries again.
			_ = os.Remove(filepath.Join(s.dir, entry.Name()))
		}
	}
}

// importFolder imports the checkpoint among the files of the folder with the absolute path dir.
func (r *resolver) importFolder(ctx context.Context, dir string, files []file, quant string) (Resolved, error) {
	source, ok := findCheckpoint(files)
	if !ok {
		return Resolved{}, errNoModel
	}
	name := filepath.Base(dir)
	imports, err := r.imports("folder--"+name+"--"+digest(dir), quant)
	if err != nil {
		return Resolved{}, err
	}
	revision, err := folderRevision(dir, source)
	if err != nil {
		return Resolved{}, err
	}
	m := Resolved{
		Path:   imports.path(revision, source),
		Name:   withQuant(name, imports.quant),
		source: withQuant(dir, imports.quant),
	}
	return m, r.importAll(ctx, imports, m.Path, dir, name)
}

// folderRevision stands in for a commit, which a folder lacks, with its files' sizes and times.
func folderRevision(dir string, files []file) (string, error) {
	var stamps []string
	for _, f := range files {
		info, err := os.Stat(filepath.Join(dir, f.path))
		if err != nil {
			return "", err
		}
		stamps = append(stamps, fmt.Sprint(info.Size(), info.ModTime().UnixNano()))
	}
	return digest(stamps...), nil
}

func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return fmt.Sprintf("%x", sum[:6])
}
