package convert

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"

	"strata/internal/files/quant"
)

// chunkBytes is how much of a tensor is read at a time, unless one row is longer.
const chunkBytes = 1 << 20

// run is consecutive rows of a checkpoint's tensor.
type run struct {
	source      io.ReaderAt
	kind        quant.Type
	first, rows int
}

func (r run) part(first, rows int) run { return run{r.source, r.kind, r.first + first, rows} }

// tensor is the recipe for a GGUF tensor. A vector is one row.
type tensor struct {
	name string
	// shape is in ggml's order: the length of a row comes first.
	shape []int
	runs  []run
	// precise asks for F32, whatever the checkpoint holds.
	precise bool
	// column, if set, gives the place in the checkpoint's row of each value.
	column func(int) int
	// edit, if set, changes each value of a precise tensor.
	edit func(float32) float32
}

// computed returns a vector that is not in the checkpoint.
func computed(name string, values []float32) *tensor {
	whole := run{source: bytes.NewReader(appendF32(nil, values)), kind: quant.F32, rows: 1}
	return &tensor{name: name, shape: []int{len(values)}, runs: []run{whole}, precise: true}
}

// append adds rows, joining them to the last run if they follow it.
func (t *tensor) append(r run) {
	if n := len(t.runs); n > 0 {
		if last := &t.runs[n-1]; last.source == r.source && last.first+last.rows == r.first {
			last.rows += r.rows
			return
		}
	}
	t.runs = append(t.runs, r)
}

// permuteRows reorders a tensor of one run, so that its row i is the checkpoint's row from(i).
func (t *tensor) permuteRows(from func(int) int) {
	whole := t.runs[0]
	t.runs = nil
	for i := range whole.rows {
		t.append(whole.part(from(i), 1))
	}
}

func (t *tensor) storedType(quantise bool) quant.Type {
	kind := t.runs[0].kind
	switch {
	case t.precise:
		return quant.F32
	case quantise && t.shape[0]%quant.Q8_0.BlockValues() == 0:
		return quant.Q8_0
	case slices.ContainsFunc(t.runs, func(r run) bool { return r.kind != kind }):
		return quant.F32
	}
	return kind
}

// streamer writes tensors through buffers that it reuses, and reports its progress.
type streamer struct {
	report      func(done, total int64)
	done, total int64

	read, permuted, encoded []byte
	values                  []float32
}

func (s *streamer) write(ctx context.Context, w io.Writer, t *tensor, stored quant.Type) error {
	for _, r := range t.runs {
		rowBytes := r.kind.RowBytes(t.shape[0])
		step := max(chunkBytes/rowBytes, 1)
		for row := 0; row < r.rows; row += step {
			if err := ctx.Err(); err != nil {
				return err
			}
			s.read = resized(s.read, min(step, r.rows-row)*rowBytes)
			if _, err := r.source.ReadAt(s.read, int64(r.first+row)*int64(rowBytes)); err != nil {
				return err
			}
			data, err := s.recode(t, r.kind, stored)
			if err != nil {
				return err
			}
			if _, err := w.Write(data); err != nil {
				return err
			}
			s.done += int64(len(data))
			if s.report != nil {
				s.report(s.done, s.total)
			}
		}
	}
	return nil
}

// recode returns the stored form of the rows in s.read.
func (s *streamer) recode(t *tensor, kind, stored quant.Type) (_ []byte, err error) {
	data, size := s.read, kind.BlockBytes()
	if t.column != nil {
		s.permuted = s.permuted[:0]
		for row := range slices.Chunk(data, t.shape[0]*size) {
			for i := range t.shape[0] {
				s.permuted = append(s.permuted, row[t.column(i)*size:][:size]...)
			}
		}
		data = s.permuted
	}
	if kind == stored && t.edit == nil {
		return data, nil
	}
	s.values = resized(s.values, len(data)/size)
	kind.Decode(s.values, data)
	if t.edit != nil {
		for i, x := range s.values {
			s.values[i] = t.edit(x)
		}
	}
	if stored == quant.Q8_0 {
		s.encoded, err = appendQ8_0(s.encoded[:0], s.values)
	} else {
		s.encoded = appendF32(s.encoded[:0], s.values)
	}
	return s.encoded, err
}

func resized[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }

func appendF32(dst []byte, values []float32) []byte {
	for _, x := range values {
		dst = binary.LittleEndian.AppendUint32(dst, math.Float32bits(x))
	}
	return dst
}

// appendQ8_0 quantises whole blocks, rounding as ggml's reference does.
func appendQ8_0(dst []byte, values []float32) ([]byte, error) {
	const largestHalf = 65504
	for block := range slices.Chunk(values, quant.Q8_0.BlockValues()) {
		// Magnitudes order as their bits do, with NaN on top.
		var bits uint32
		for _, x := range block {
			bits = max(bits, math.Float32bits(x)&^(1<<31))
		}
		largest := math.Float32frombits(bits)
		scale := largest / 127
		if !(scale <= largestHalf) {
			return nil, fmt.Errorf("the value %g cannot be stored as Q8_0", largest)
		}
		inverse := 1 / scale
		if inverse > math.MaxFloat32 {
			inverse = 0
		}
		dst = binary.LittleEndian.AppendUint16(dst, quant.ToHalf(scale))
		for _, x := range block {
			dst = append(dst, byte(int8(math.Round(float64(x*inverse)))))
		}
	}
	return dst, nil
}
