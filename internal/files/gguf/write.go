package gguf

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"slices"

	"strata/internal/files/quant"
)

// Source is a tensor to be written.
type Source struct {
	Name string
	Type quant.Type
	// Shape is in ggml's order: Shape[0] is the length of a row.
	Shape []int
	// Write writes exactly the tensor's stored bytes. It is called once, in the order of the tensors.
	Write func(io.Writer) error
}

// Write streams a GGUF version 3 file to w. Keys are sorted, so equal input gives equal bytes.
// Integers in meta need a width: a plain int is an error.
func Write(w io.Writer, meta Metadata, tensors []Source) error {
	align, err := alignment(meta)
	if err != nil {
		return err
	}
	header, sizes, err := encodeHeader(meta, tensors, align)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(w, 1<<20)
	out := &countingWriter{w: buffered}
	if _, err := out.Write(header); err != nil {
		return err
	}
	for i, t := range tensors {
		if err := out.pad(align); err != nil {
			return err
		}
		start := out.n
		if err := t.Write(out); err != nil {
			return fmt.Errorf("tensor %s: %w", quote(t.Name), err)
		}
		if got := out.n - start; got != sizes[i] {
			return fmt.Errorf("tensor %s: got %d bytes, but %v %v takes %d",
				quote(t.Name), got, t.Type, t.Shape, sizes[i])
		}
	}
	// ggml reads the data as one piece that includes the last tensor's padding.
	if err := out.pad(align); err != nil {
		return err
	}
	return buffered.Flush()
}

// Header returns what Write puts before the first tensor. It calls no tensor's Write.
func Header(meta Metadata, tensors []Source) ([]byte, error) {
	align, err := alignment(meta)
	if err != nil {
		return nil, err
	}
	header, _, err := encodeHeader(meta, tensors, align)
	padding := alignUp(int64(len(header)), align) - int64(len(header))
	return append(header, make([]byte, padding)...), err
}

// encodeHeader returns the header and the size of each tensor.
func encodeHeader(meta Metadata, tensors []Source, align int64) (b []byte, sizes []int64, err error) {
	b = le.AppendUint32([]byte(magic), 3)
	b = le.AppendUint64(b, uint64(len(tensors)))
	b = le.AppendUint64(b, uint64(len(meta)))
	for _, key := range slices.Sorted(maps.Keys(meta)) {
		b, err = appendValue(appendString(b, key), meta[key])
		if err != nil {
			return nil, nil, fmt.Errorf("key %s: %w", quote(key), err)
		}
	}
	seen := map[string]bool{}
	var offset int64
	for _, t := range tensors {
		size, err := storedSize(t.Name, t.Type, t.Shape)
		if err != nil {
			return nil, nil, err
		}
		if seen[t.Name] {
			return nil, nil, fmt.Errorf("tensor %s appears twice", quote(t.Name))
		}
		seen[t.Name] = true
		b = le.AppendUint32(appendString(b, t.Name), uint32(len(t.Shape)))
		for _, n := range t.Shape {
			b = le.AppendUint64(b, uint64(n))
		}
		b = le.AppendUint64(le.AppendUint32(b, uint32(t.Type)), uint64(offset))
		sizes = append(sizes, size)
		offset = alignUp(offset+size, align)
	}
	return b, sizes, nil
}

type countingWriter struct {
	w io.Writer
	n int64
}

func (c *countingWriter) Write(p []byte) (int, error) {
	n, err := c.w.Write(p)
	c.n += int64(n)
	return n, err
}

func (c *countingWriter) pad(align int64) error {
	_, err := c.Write(make([]byte, alignUp(c.n, align)-c.n))
	return err
}
