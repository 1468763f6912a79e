package synthetic

import (
	"io"
	"io/fs"
	"slices"

	"strata/internal/files/gguf"
)

// alignment is GGUF's default, to which the header and each tensor are padded.
const alignment = 32

// file is a GGUF file that is computed as it is read. It is safe for concurrent use.
type file struct {
	name    string
	header  []byte
	tensors []tensor
	// offsets has the start of each tensor, and then the end of the file.
	offsets []int64
}

func newFile(name string, meta gguf.Metadata, tensors []tensor) (*file, error) {
	var sources []gguf.Source
	for _, t := range tensors {
		sources = append(sources, gguf.Source{Name: t.name, Type: t.typ, Shape: t.dims})
	}
	header, err := gguf.Header(meta, sources)
	if err != nil {
		return nil, err
	}
	offsets := []int64{int64(len(header))}
	for i, t := range tensors {
		offsets = append(offsets, roundUp(offsets[i]+t.size(), alignment))
	}
	return &file{name, header, tensors, offsets}, nil
}

func (f *file) Size() int64 { return f.offsets[len(f.tensors)] }

func (f *file) ReadAt(p []byte, offset int64) (n int, err error) {
	if offset < 0 {
		return 0, fs.ErrInvalid
	}
	for n < len(p) {
		if offset+int64(n) >= f.Size() {
			return n, io.EOF
		}
		n += f.readPart(p[n:], offset+int64(n))
	}
	return n, nil
}

// readPart reads no further than the end of the header, tensor or padding that the offset is in.
func (f *file) readPart(p []byte, offset int64) int {
	if offset < f.offsets[0] {
		return copy(p, f.header[offset:])
	}
	next, _ := slices.BinarySearch(f.offsets, offset+1)
	t, start := &f.tensors[next-1], f.offsets[next-1]
	if left := start + t.size() - offset; left > 0 {
		p = p[:min(int64(len(p)), left)]
		t.read(p, offset-start)
	} else {
		p = p[:min(int64(len(p)), f.offsets[next]-offset)]
		clear(p)
	}
	return len(p)
}
