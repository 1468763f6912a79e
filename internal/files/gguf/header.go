package gguf

import (
	"bytes"
	"cmp"
	"math"
	"math/bits"
	"slices"

	"strata/internal/files/quant"
	"strata/internal/files/storage"
)

// MinBytes is the size of a file with no keys and no tensors.
const MinBytes = 24

// The least that a key with its value, and a tensor's description, take in a file.
const (
	minKeyBytes    = minStringBytes + 4 + 1
	minTensorBytes = minStringBytes + 4 + 4 + 8
)

// readHeader reads and checks the header of one file. It leaves the tensors' File unset.
func readHeader(file Contents) (Metadata, []*Tensor, error) {
	d := &decoder{file: file, place: "the header"}
	meta, tensors := d.header()
	d.locate(tensors, meta)
	if d.err != nil {
		return nil, nil, d.err
	}
	return meta, tensors, nil
}

func (d *decoder) header() (meta Metadata, tensors []*Tensor) {
	d.signature()
	tensorCount := d.count(minTensorBytes, "tensors")
	meta = d.metadata(d.count(minKeyBytes, "keys"))
	d.place = "the list of tensors"
	for len(tensors) < tensorCount && d.err == nil {
		tensors = append(tensors, d.tensor())
	}
	return meta, tensors
}

// signature checks the magic and the version.
func (d *decoder) signature() {
	d.fill(int(min(d.file.Size(), 64)))
	if d.err != nil {
		return
	}
	if problem := whyNotGGUF(d.buf); problem != "" {
		d.fail("%s", problem)
	}
	d.take(len(magic))
	version := d.uint32()
	switch {
	case version == 2 || version == 3:
	case version != 0 && bits.ReverseBytes32(version) <= math.MaxUint8:
		d.fail("this GGUF file is for big-endian machines; use the little-endian one")
	default:
		d.fail("GGUF version %d is not supported, only versions 2 and 3", version)
	}
}

// whyNotGGUF says what a file that starts with these bytes is instead. It returns nothing if the file may be GGUF.
func whyNotGGUF(start []byte) string {
	start = start[:min(len(start), 64)]
	has := func(b []byte, prefix string) bool { return bytes.HasPrefix(b, []byte(prefix)) }
	text := bytes.TrimLeft(start, "\ufeff \t\r\n")
	switch {
	case len(start) == 0:
		return "the file is empty; download it again"
	case has(start, magic) || has([]byte(magic), string(start)):
		return ""
	case has(start, "version https://git-lfs"):
		return "this is a Git LFS pointer, not the model; run `git lfs pull` or download the file itself"
	case len(start) > 8 && start[8] == '{' && le.Uint64(start) <= math.MaxUint32:
		return "this is a safetensors file, not GGUF; name its folder to have the checkpoint imported"
	case has(text, "<"):
		return "this is an HTML page, not a GGUF file; download the file itself, not the page about it"
	case has(text, "{"):
		return "this is JSON text, not a GGUF file"
	case has(start, "lmgg") || has(start, "fmgg") || has(start, "tjgg"):
		return "this is a GGML file, the format before GGUF; use a GGUF version of the model"
	default:
		return "this is not a GGUF file: it starts with " + quote(string(start[:min(len(start), len(magic))]))
	}
}

func (d *decoder) metadata(count int) Metadata {
	meta := Metadata{}
	for len(meta) < count && d.err == nil {
		d.place = "the list of keys"
		key := d.string()
		d.place = "key " + quote(key)
		if _, twice := meta[key]; twice {
			d.corrupt("%s appears twice", d.place)
		}
		meta[key] = d.value()
	}
	return meta
}

// tensor reads a tensor's description. Its offset still counts from the start of the data.
func (d *decoder) tensor() *Tensor {
	t := &Tensor{Name: d.string()}
	dims := d.uint32()
	if dims > maxDims {
		d.corrupt("tensor %s has %d dimensions", quote(t.Name), dims)
		return t
	}
	t.Shape = []int{1, 1, 1, 1}[:max(dims, 1)] // a scalar is a row of one value
	for i := range dims {
		t.Shape[i] = int(d.uint64())
	}
	t.Type = quant.Type(d.uint32())
	offset := d.uint64()
	if _, err := storedSize(t.Name, t.Type, t.Shape); err != nil && !d.anyType {
		d.fail("%w", err)
	}
	if offset > maxValues {
		d.corrupt("tensor %s has the impossible offset %d", quote(t.Name), offset)
	}
	t.Offset = int64(offset)
	return t
}

// locate makes the tensors' offsets count from the start of the file, and checks them.
func (d *decoder) locate(tensors []*Tensor, meta Metadata) {
	align, err := alignment(meta)
	if err != nil {
		d.corrupt("%w", err)
	}
	if d.err != nil {
		return
	}
	byOffset := slices.SortedFunc(slices.Values(tensors), func(a, b *Tensor) int {
		return cmp.Or(cmp.Compare(a.Offset, b.Offset), cmp.Compare(a.Size(), b.Size()))
	})
	dataStart := alignUp(int64(d.pos), align)
	var end int64
	for i, t := range byOffset {
		t.Offset += dataStart
		switch {
		case t.Offset%align != 0:
			d.corrupt("tensor %s does not start at a multiple of %d bytes", quote(t.Name), align)
		case t.Offset < end:
			d.corrupt("tensors %s and %s overlap", quote(byOffset[i-1].Name), quote(t.Name))
		}
		end = t.Offset + t.Size()
	}
	if end > d.file.Size() {
		d.fail("%w: it has %d bytes and its tensors need %d; download it again", storage.ErrCutOff, d.file.Size(), end)
	}
}
