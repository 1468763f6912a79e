package convert

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"strata/internal/files/gguf/gguftest"
	"strata/internal/files/safetensors"
	"strata/internal/files/storage"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func fixture(arch string, names ...string) string {
	return filepath.Join("..", "..", "..", "testdata", arch+"-tiny", filepath.Join(names...))
}

type weight struct {
	dtype string
	shape []int
	data  []byte
}

// checkpoint is a copy of a tiny model that a test may change.
type checkpoint struct {
	t       *testing.T
	dir     string
	weights map[string]weight
}

func copyCheckpoint(t *testing.T, arch string) *checkpoint {
	t.Helper()
	c := &checkpoint{t, t.TempDir(), map[string]weight{}}
	if err := os.CopyFS(c.dir, os.DirFS(fixture(arch))); err != nil {
		t.Fatal(err)
	}
	stored := must(safetensors.Open(storage.FS{}, c.dir))
	defer stored.Close()
	for name, w := range stored.Tensors {
		c.weights[name] = weight{w.DType, w.Shape, must(io.ReadAll(w))}
	}
	return c
}

func (c *checkpoint) write(name string, data []byte) {
	c.t.Helper()
	if err := os.WriteFile(filepath.Join(c.dir, name), data, 0o600); err != nil {
		c.t.Fatal(err)
	}
}

func (c *checkpoint) remove(name string) {
	c.t.Helper()
	if err := os.Remove(filepath.Join(c.dir, name)); err != nil {
		c.t.Fatal(err)
	}
}

// patch lays a JSON object over the one in a file.
func (c *checkpoint) patch(name, patch string) {
	c.t.Helper()
	c.write(name, patched(must(os.ReadFile(filepath.Join(c.dir, name))), []byte(patch)))
}

func patched(base, patch json.RawMessage) json.RawMessage {
	var fields, changes map[string]json.RawMessage
	if json.Unmarshal(base, &fields) != nil || json.Unmarshal(patch, &changes) != nil ||
		fields == nil || changes == nil {
		return patch
	}
	for key, change := range changes {
		fields[key] = patched(fields[key], change)
	}
	return must(json.Marshal(fields))
}

// convert saves the weights and imports the checkpoint.
func (c *checkpoint) convert(o Options) ([]byte, error) {
	c.t.Helper()
	var data []byte
	entries := map[string]any{}
	for _, name := range slices.Sorted(maps.Keys(c.weights)) {
		w := c.weights[name]
		offsets := []int{len(data), len(data) + len(w.data)}
		entries[name] = map[string]any{"dtype": w.dtype, "shape": w.shape, "data_offsets": offsets}
		data = append(data, w.data...)
	}
	header := must(json.Marshal(entries))
	length := binary.LittleEndian.AppendUint64(nil, uint64(len(header)))
	c.write("model.safetensors", slices.Concat(length, header, data))
	var out bytes.Buffer
	err := Import(c.t.Context(), c.dir, &out, o)
	return out.Bytes(), err
}

func (c *checkpoint) imported(o Options) *gguftest.Model {
	c.t.Helper()
	data, err := c.convert(o)
	if err != nil {
		c.t.Fatal(err)
	}
	c.write("imported.gguf", data)
	return gguftest.Load(c.t, filepath.Join(c.dir, "imported.gguf"))
}
