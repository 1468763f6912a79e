package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"strata/internal/files/storage"
)

// A file is the header's length in 8 bytes, the header in JSON, and the tensors' data with no gaps.
const (
	lengthSize = 8
	// maxJSON is the format's limit on a header. It also covers the largest tokenizers.
	maxJSON = 100_000_000
)

var dtypeBits = map[string]int64{
	"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6,
	"BOOL": 8, "U8": 8, "I8": 8, "F8_E4M3": 8, "F8_E5M2": 8, "F8_E8M0": 8,
	"U16": 16, "I16": 16, "F16": 16, "BF16": 16,
	"U32": 32, "I32": 32, "F32": 32,
	"U64": 64, "I64": 64, "F64": 64, "C64": 64,
}

// source is what a header needs of a storage.File.
type source interface {
	io.ReaderAt
	Name() string
	Size() int64
}

// entry describes a tensor in the header. Its offsets count from the header's end.
type entry struct {
	DType   string  `json:"dtype"`
	Shape   []int   `json:"shape"`
	Offsets []int64 `json:"data_offsets"`

	name string
}

// readHeader returns a file's tensors in the order of their data, all of which the file holds.
func readHeader(file source) ([]*Tensor, error) {
	header, err := headerBytes(file)
	if err != nil {
		return nil, err
	}
	entries, err := parseEntries(header)
	if err != nil {
		return nil, fmt.Errorf("%s: corrupt safetensors header: %w", file.Name(), err)
	}
	var tensors []*Tensor
	start := int64(lengthSize + len(header))
	stored := file.Size() - start
	var used int64
	for _, e := range entries {
		begin, end := e.Offsets[0], e.Offsets[1]
		if begin != used {
			return nil, fmt.Errorf("%s: corrupt safetensors header: tensor %.100q begins at offset %d, not %d",
				file.Name(), e.name, begin, used)
		}
		if end > stored {
			return nil, fmt.Errorf("%s: %w: tensor %.100q lacks its last %d bytes",
				file.Name(), storage.ErrCutOff, e.name, end-stored)
		}
		tensors = append(tensors, &Tensor{io.NewSectionReader(file, start+begin, end-begin), e.name, e.DType, e.Shape})
		used = end
	}
	if used < stored {
		return nil, fmt.Errorf("%s: corrupt safetensors file: its last %d bytes belong to no tensor",
			file.Name(), stored-used)
	}
	return tensors, nil
}

func headerBytes(file source) ([]byte, error) {
	head := make([]byte, min(file.Size(), int64(len(pointerPrefix))))
	if _, err := file.ReadAt(head, 0); err != nil {
		return nil, err
	}
	if err := refusePointer(file.Name(), head); err != nil {
		return nil, err
	}
	if len(head) <= lengthSize {
		return nil, fmt.Errorf("%s: %w: it has only %d bytes", file.Name(), storage.ErrCutOff, len(head))
	}
	switch length := binary.LittleEndian.Uint64(head); {
	case length > maxJSON:
		return nil, fmt.Errorf("%s: not a safetensors file: it claims a header of %d bytes", file.Name(), length)
	case int64(length) > file.Size()-lengthSize:
		return nil, fmt.Errorf("%s: %w: it ends inside its header of %d bytes", file.Name(), storage.ErrCutOff, length)
	default:
		header := make([]byte, length)
		_, err := file.ReadAt(header, lengthSize)
		return header, err
	}
}

// parseEntries returns the header's entries, each sound in itself, ordered by offset.
func parseEntries(header []byte) ([]entry, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(header, &fields); err != nil {
		return nil, err
	}
	delete(fields, "__metadata__")
	entries := make([]entry, 0, len(fields))
	for name, field := range fields {
		e := entry{name: name}
		if err := e.parse(field); err != nil {
			return nil, fmt.Errorf("tensor %.100q: %w", name, err)
		}
		entries = append(entries, e)
	}
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(slices.Compare(a.Offsets, b.Offsets), cmp.Compare(a.name, b.name))
	})
	return entries, nil
}

func (e *entry) parse(field []byte) error {
	if err := json.Unmarshal(field, e); err != nil {
		return err
	}
	bits, ok := dtypeBits[e.DType]
	if !ok {
		return fmt.Errorf("unknown type %.20q", e.DType)
	}
	for _, n := range e.Shape {
		if n < 0 || n > 0 && bits > math.MaxInt64/int64(n) {
			return fmt.Errorf("absurd dimension %d", n)
		}
		bits *= int64(n)
	}
	if len(e.Offsets) != 2 || e.Offsets[0] < 0 || e.Offsets[1] < e.Offsets[0] {
		return errors.New("data_offsets is not a range")
	}
	if size := e.Offsets[1] - e.Offsets[0]; bits%8 != 0 || size != bits/8 {
		return fmt.Errorf("has %d bytes, but its shape takes %d", size, bits/8)
	}
	return nil
}

const pointerPrefix = "version https://git-lfs"

// refusePointer recognises the stand-in that a clone without Git LFS has for a large file.
func refusePointer(path string, head []byte) error {
	if bytes.HasPrefix(head, []byte(pointerPrefix)) {
		return fmt.Errorf("%s: is a Git LFS pointer, not the file itself; run `git lfs pull`", path)
	}
	return nil
}
