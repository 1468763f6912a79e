// Package safetensors reads the weights of a Hugging Face checkpoint, whole or in shards.
package safetensors

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"strata/internal/files/storage"
)

const (
	singleName = "model.safetensors"
	indexName  = "model.safetensors.index.json"
)

// Tensor is a stored tensor. Its SectionReader holds the values: little-endian, last dimension fastest.
type Tensor struct {
	*io.SectionReader
	Name string
	// DType is spelled as in the file, such as BF16.
	DType string
	// Shape is in PyTorch's order: the length of a row comes last.
	Shape []int
}

// Checkpoint is the open weights of one model.
type Checkpoint struct {
	Tensors map[string]*Tensor

	files []*storage.File
}

// Open reads the headers of dir's model.safetensors or, failing that, of the shards that its index lists.
func Open(fsys storage.FS, dir string) (*Checkpoint, error) {
	c := &Checkpoint{Tensors: map[string]*Tensor{}}
	err := c.add(fsys, filepath.Join(dir, singleName))
	if errors.Is(err, fs.ErrNotExist) {
		err = c.addShards(fsys, dir)
	}
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

// Close releases the files.
func (c *Checkpoint) Close() error {
	var errs []error
	for _, file := range c.files {
		errs = append(errs, file.Close())
	}
	return errors.Join(errs...)
}

func (c *Checkpoint) add(fsys storage.FS, path string) error {
	file, err := fsys.Open(path)
	if err != nil {
		return err
	}
	c.files = append(c.files, file)
	tensors, err := readHeader(file)
	if err != nil {
		return err
	}
	for _, t := range tensors {
		if c.Tensors[t.Name] != nil {
			return fmt.Errorf("%s: tensor %.100q is also in another shard", path, t.Name)
		}
		c.Tensors[t.Name] = t
	}
	return nil
}

func (c *Checkpoint) addShards(fsys storage.FS, dir string) error {
	path := filepath.Join(dir, indexName)
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	err := ReadJSON(fsys, path, &index)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s: has neither %s nor %s", dir, singleName, indexName)
	case err != nil:
		return err
	case len(index.Shards) == 0:
		return fmt.Errorf("%s: lists no tensors", path)
	}
	for _, shard := range slices.Compact(slices.Sorted(maps.Values(index.Shards))) {
		if !filepath.IsLocal(shard) {
			return fmt.Errorf("%s: shard %.100q is outside the checkpoint's folder", path, shard)
		}
		if err := c.add(fsys, filepath.Join(dir, shard)); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(index.Shards)) {
		if c.Tensors[name] == nil {
			return fmt.Errorf("%s: lists tensor %.100q, which %s lacks", path, name, index.Shards[name])
		}
	}
	return nil
}

// ReadFile returns one of the small files that accompany the weights, such as the chat template.
func ReadFile(fsys storage.FS, path string) ([]byte, error) {
	file, err := fsys.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if file.Size() > maxJSON {
		return nil, fmt.Errorf("%s: has %d bytes, more than the limit of %d", path, file.Size(), maxJSON)
	}
	data := make([]byte, file.Size())
	if _, err := file.ReadAt(data, 0); err != nil {
		return nil, err
	}
	return data, refusePointer(path, data)
}

// ReadJSON decodes the file that ReadFile returns into v.
func ReadJSON(fsys storage.FS, path string, v any) error {
	data, err := ReadFile(fsys, path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, v); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
