package hub

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// folder resolves a folder that holds GGUF models or a safetensors checkpoint.
func (r *resolver) folder(ctx context.Context, dir, quant string) (Resolved, error) {
	abs, err := filepath.Abs(dir)
	if err != nil {
		return Resolved{}, err
	}
	// One level down is where publishers put each quantisation's shards.
	files, err := listFolder(dir, 1)
	if err != nil {
		return Resolved{}, err
	}
	found := models(r.variantsIn(dir, files))
	if len(found) == 0 {
		m, err := r.importFolder(ctx, abs, files, quant)
		if err != nil {
			return Resolved{}, fmt.Errorf("%s: %w", dir, err)
		}
		return m, nil
	}
	if len(found) > 1 && quant == "" {
		return Resolved{}, fmt.Errorf("%s: holds several models; name a file, or after a colon one of %s",
			dir, labels(found))
	}
	v, err := choose(found, quant)
	if err != nil {
		return Resolved{}, fmt.Errorf("%s: %w", dir, err)
	}
	first := v.files[0].path
	return Resolved{Path: filepath.Join(dir, first), Name: path.Base(v.stem), source: filepath.Join(abs, first)}, nil
}

// listFolder lists the files in dir and up to depth levels below it, following symbolic links.
// It leaves out hidden files, broken links and subfolders that cannot be read.
func listFolder(dir string, depth int) ([]file, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var files []file
	for _, entry := range entries {
		name := entry.Name()
		info, err := os.Stat(filepath.Join(dir, name))
		switch {
		case err != nil || strings.HasPrefix(name, "."):
		case !info.IsDir():
			files = append(files, file{path: name, size: info.Size()})
		case depth > 0:
			below, _ := listFolder(filepath.Join(dir, name), depth-1)
			for _, f := range below {
				files = append(files, file{path: name + "/" + f.path, size: f.size})
			}
		}
	}
	return files, nil
}
