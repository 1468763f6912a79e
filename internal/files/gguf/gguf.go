// Package gguf reads and writes GGUF model files, versions 2 and 3.
//
// A file is untrusted input. Once Open has succeeded, every tensor has a unique name, a supported
// type and rows of whole blocks, and lies inside its file without overlapping another.
// Every error is one line that starts with the name of the file at fault.
package gguf

import (
	"errors"
	"fmt"
	"math"

	"strata/internal/files/quant"
	"strata/internal/files/storage"
)

const (
	magic            = "GGUF"
	defaultAlignment = 32
	maxDims          = 4

	keyAlignment    = "general.alignment"
	keyShardIndex   = "split.no"
	keyShardCount   = "split.count"
	keyShardTensors = "split.tensors.count"
)

// Files is a model's open files, one or several shards, and what their headers say.
type Files struct {
	// Path names the model's file, or its first shard.
	Path string
	// Meta holds the keys of that file.
	Meta Metadata
	// Tensors lists the tensors of all shards, in the order of their headers.
	Tensors []*Tensor

	byName map[string]*Tensor
	files  []*storage.File
}

// Tensor returns the tensor with the given name, or nil.
func (f *Files) Tensor(name string) *Tensor { return f.byName[name] }

// Close closes the model's files. Its tensors can no longer be read.
func (f *Files) Close() error {
	var errs []error
	for _, file := range f.files {
		errs = append(errs, file.Close())
	}
	f.files = nil
	return errors.Join(errs...)
}

// Tensor says what a tensor is and where it is stored.
type Tensor struct {
	Name string
	Type quant.Type
	// Shape has one to four dimensions in ggml's order: Shape[0] is the length of a row.
	Shape []int
	File  *storage.File
	// Offset counts from the start of File.
	Offset int64
}

// Rows is the product of all dimensions but the first.
func (t *Tensor) Rows() int {
	rows := 1
	for _, n := range t.Shape[1:] {
		rows *= n
	}
	return rows
}

// Size is the stored size in bytes.
func (t *Tensor) Size() int64 { return int64(t.Rows()) * int64(t.Type.RowBytes(t.Shape[0])) }

// ReadAt fills p from the tensor's stored bytes, starting off bytes in. The range must lie within the tensor.
func (t *Tensor) ReadAt(p []byte, off int64) (int, error) {
	if size := t.Size(); off < 0 || off > size-int64(len(p)) {
		return 0, fmt.Errorf("%s: %d bytes at offset %d lie outside tensor %s, which has %d",
			t.File.Name(), len(p), off, quote(t.Name), size)
	}
	return t.File.ReadAt(p, t.Offset+off)
}

// maxValues keeps sizes and their sums far from overflow, and is beyond any real tensor.
const maxValues = math.MaxInt64 >> 16

// storedSize checks a tensor's description and returns its size in bytes.
func storedSize(name string, typ quant.Type, shape []int) (int64, error) {
	if !typ.Supported() {
		return 0, fmt.Errorf("tensor %s is stored as %v, which is not supported; use another quantisation of the model",
			quote(name), typ)
	}
	if len(shape) == 0 || len(shape) > maxDims {
		return 0, fmt.Errorf("tensor %s has %d dimensions, not 1 to %d", quote(name), len(shape), maxDims)
	}
	values := 1
	for _, n := range shape {
		if n < 0 || max(n, 1) > maxValues/values {
			return 0, fmt.Errorf("tensor %s has the impossible shape %v", quote(name), shape)
		}
		values *= max(n, 1)
	}
	if shape[0]%typ.BlockValues() != 0 {
		return 0, fmt.Errorf("tensor %s has rows of %d values, which are not whole %v blocks of %d",
			quote(name), shape[0], typ, typ.BlockValues())
	}
	return (&Tensor{Type: typ, Shape: shape}).Size(), nil
}

// alignment is the multiple of bytes at which a file's tensors start.
func alignment(meta Metadata) (int64, error) {
	if _, ok := meta[keyAlignment]; !ok {
		return defaultAlignment, nil
	}
	n, _ := meta.Int(keyAlignment)
	if n <= 0 || n > math.MaxInt32 || n&(n-1) != 0 {
		return 0, fmt.Errorf("%s is not a 32-bit power of two", keyAlignment)
	}
	return int64(n), nil
}

func alignUp(n, align int64) int64 { return (n + align - 1) &^ (align - 1) }

// quote makes a name from a file safe for a one-line message.
func quote(name string) string { return fmt.Sprintf("%.100q", name) }
