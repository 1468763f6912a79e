package synthetic

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"strata/internal/files/storage"
	"strata/internal/sys/awake"
	"strata/internal/sys/hardware"
	"strata/internal/text/units"
)

const writeBytes = 4 << 20

// Write stores the model's files in a folder, and returns their paths: the shards in order, and then the draft layer.
// It calls progress with the number of bytes written so far. A file gets its name only once it is whole.
func (m *Model) Write(ctx context.Context, dir string, progress func(done int64)) (paths []string, err error) {
	defer awake.Hold()()
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, fmt.Errorf("%s: %w", dir, storage.Cause(err))
	}
	if free, known := hardware.FreeSpace(dir); known && free < m.Bytes() {
		return nil, fmt.Errorf("the model takes %s, and %s has %s free; --layers or --table-mib would make it smaller",
			units.File(m.Bytes()), dir, units.File(free))
	}
	var done int64
	for _, f := range m.files() {
		path := filepath.Join(dir, f.name)
		if err := f.write(ctx, path, func(written int64) { progress(done + written) }); err != nil {
			return nil, fmt.Errorf("%s: %w", path, storage.Cause(err))
		}
		done += f.Size()
		paths = append(paths, path)
	}
	return paths, nil
}

func (f *file) write(ctx context.Context, path string, progress func(written int64)) error {
	out, err := os.Create(path + ".part")
	if err != nil {
		return err
	}
	defer os.Remove(out.Name())
	defer out.Close()

	buffer := make([]byte, writeBytes)
	for offset := int64(0); offset < f.Size(); offset += writeBytes {
		if err := ctx.Err(); err != nil {
			return err
		}
		n, _ := f.ReadAt(buffer, offset) // only the end of the file stops it
		if _, err := out.Write(buffer[:n]); err != nil {
			return err
		}
		progress(offset + int64(n))
	}
	if err := cmp.Or(out.Sync(), out.Close()); err != nil {
		return err
	}
	return os.Rename(out.Name(), path)
}
