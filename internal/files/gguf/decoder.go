package gguf

import (
	"fmt"
	"io"

	"strata/internal/files/storage"
)

const (
	// A header's length is not stored, so reads start at firstRead and double: a large vocabulary
	// takes a handful, which matters on a drive that gives a few hundred a second.
	firstRead = 1 << 20

	// maxHeaderBytes keeps a damaged length from pulling gigabytes of weights into memory.
	// A header with a 250,000-token vocabulary has about 11 MB.
	maxHeaderBytes = 256 << 20
)

// Contents is a file's bytes, wherever they are. A storage.File is one.
type Contents interface {
	io.ReaderAt
	Name() string
	Size() int64
}

// decoder reads a header from the front. After its first error it reads nothing and returns zeros.
// Every length is checked against the rest of the file before anything is allocated for it.
type decoder struct {
	file  Contents
	buf   []byte // the start of the file
	pos   int
	place string // what is being read, for messages
	err   error
	// anyType allows tensors that could not be read.
	anyType bool
}

func (d *decoder) fail(format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf("%s: %w", d.file.Name(), fmt.Errorf(format, args...))
	}
}

func (d *decoder) corrupt(format string, args ...any) {
	d.fail("the file is corrupt: "+format, args...)
}

// fill reads until the buffer holds the file's first end bytes.
func (d *decoder) fill(end int) {
	switch {
	case end <= len(d.buf) || d.err != nil:
	case int64(end) > d.file.Size():
		d.fail("%w: it ends after %d bytes, in %s; download it again", storage.ErrCutOff, d.file.Size(), d.place)
	case end > maxHeaderBytes:
		d.corrupt("its header runs past %d MiB, in %s", maxHeaderBytes>>20, d.place)
	default:
		buf := make([]byte, min(int64(max(end, 2*len(d.buf), firstRead)), d.file.Size(), maxHeaderBytes))
		have := copy(buf, d.buf)
		_, d.err = d.file.ReadAt(buf[have:], int64(have))
		d.buf = buf
	}
}

// take returns the next n bytes, or nil after an error.
func (d *decoder) take(n int) []byte {
	d.fill(d.pos + n)
	if d.err != nil {
		return nil
	}
	d.pos += n
	return d.buf[d.pos-n : d.pos]
}

func (d *decoder) uint32() uint32 {
	if b := d.take(4); b != nil {
		return le.Uint32(b)
	}
	return 0
}

func (d *decoder) uint64() uint64 {
	if b := d.take(8); b != nil {
		return le.Uint64(b)
	}
	return 0
}

// count reads how many items follow, and checks that the file has room for them at size bytes each, their least.
func (d *decoder) count(size int, things string) int {
	n := d.uint64()
	switch {
	case n > maxHeaderBytes/uint64(size):
		d.corrupt("%s claims %d %s", d.place, n, things)
	case int64(n)*int64(size) > d.file.Size()-int64(d.pos):
		d.fail("%w or corrupt: %s claims %d %s, and only %d bytes follow; download it again",
			storage.ErrCutOff, d.place, n, things, d.file.Size()-int64(d.pos))
	default:
		return int(n)
	}
	return 0
}

func (d *decoder) string() string { return string(d.take(d.count(1, "bytes"))) }
