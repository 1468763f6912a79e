// Package gguftest lets a test load a small model, change it and write it to a temporary folder.
//
//	m := gguftest.Load(t, path)
//	m.Meta["general.architecture"] = "mamba"
//	m.Remove("output.weight")
//	path = m.Write()
package gguftest

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"strata/internal/files/gguf"
	"strata/internal/files/quant"
	"strata/internal/files/storage"
)

// Model is a model held in memory. Its fields may be changed freely; any error fails the test.
type Model struct {
	Meta    gguf.Metadata
	Tensors []*Tensor

	tb testing.TB
}

// Tensor is a tensor with its stored bytes.
type Tensor struct {
	Name  string
	Type  quant.Type
	Shape []int
	Data  []byte
}

// New makes a model from its parts.
func New(tb testing.TB, meta gguf.Metadata, tensors ...*Tensor) *Model {
	tb.Helper()
	return &Model{Meta: meta, Tensors: tensors, tb: tb}
}

// Open opens a model and closes it when the test ends.
func Open(tb testing.TB, path string) *gguf.Files {
	tb.Helper()
	model, err := gguf.Open(storage.FS{}, path)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = model.Close() })
	return model
}

// Load reads all shards of a model into memory, without the keys that describe the split.
func Load(tb testing.TB, path string) *Model {
	tb.Helper()
	model := Open(tb, path)
	m := New(tb, model.Meta)
	maps.DeleteFunc(m.Meta, func(key string, _ any) bool { return strings.HasPrefix(key, "split.") })
	for _, t := range model.Tensors {
		data := make([]byte, t.Size())
		if _, err := t.ReadAt(data, 0); err != nil {
			tb.Fatal(err)
		}
		m.Tensors = append(m.Tensors, &Tensor{t.Name, t.Type, t.Shape, data})
	}
	return m
}

// Tensor returns the tensor with the given name, which must exist.
func (m *Model) Tensor(name string) *Tensor {
	m.tb.Helper()
	return m.Tensors[m.index(name)]
}

// Remove takes out the tensor with the given name, which must exist, and returns it.
func (m *Model) Remove(name string) *Tensor {
	m.tb.Helper()
	i := m.index(name)
	t := m.Tensors[i]
	m.Tensors = slices.Delete(m.Tensors, i, i+1)
	return t
}

func (m *Model) index(name string) int {
	m.tb.Helper()
	i := slices.IndexFunc(m.Tensors, func(t *Tensor) bool { return t.Name == name })
	if i < 0 {
		m.tb.Fatalf("the model has no tensor %q", name)
	}
	return i
}

// Bytes encodes the model as one GGUF file.
func (m *Model) Bytes() []byte {
	m.tb.Helper()
	sources := make([]gguf.Source, len(m.Tensors))
	for i, t := range m.Tensors {
		sources[i] = gguf.Source{Name: t.Name, Type: t.Type, Shape: t.Shape, Write: func(w io.Writer) error {
			_, err := w.Write(t.Data)
			return err
		}}
	}
	var file bytes.Buffer
	if err := gguf.Write(&file, m.Meta, sources); err != nil {
		m.tb.Fatal(err)
	}
	return file.Bytes()
}

// Write stores the model as one file in a new temporary folder, and returns its path.
func (m *Model) Write() string {
	m.tb.Helper()
	return m.writeTo(filepath.Join(m.tb.TempDir(), "model.gguf"))
}

// WriteShards stores the model as count shards in a new temporary folder, and returns their paths.
// shardOf says which shard, counting from 0, holds a tensor.
func (m *Model) WriteShards(count int, shardOf func(*Tensor) int) []string {
	m.tb.Helper()
	shards := make([]*Model, count)
	for i := range shards {
		shards[i] = New(m.tb, gguf.Metadata{
			"split.no": uint16(i), "split.count": uint16(count), "split.tensors.count": int32(len(m.Tensors)),
		})
	}
	maps.Copy(shards[0].Meta, m.Meta)
	for _, t := range m.Tensors {
		shard := shards[shardOf(t)]
		shard.Tensors = append(shard.Tensors, t)
	}
	dir := m.tb.TempDir()
	paths := make([]string, count)
	for i, shard := range shards {
		paths[i] = shard.writeTo(filepath.Join(dir, fmt.Sprintf("model-%05d-of-%05d.gguf", i+1, count)))
	}
	return paths
}

func (m *Model) writeTo(path string) string {
	m.tb.Helper()
	if err := os.WriteFile(path, m.Bytes(), 0o600); err != nil {
		m.tb.Fatal(err)
	}
	return path
}
