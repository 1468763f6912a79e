package ple

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"strata/internal/files/storage"
)

const sumBytes = 4

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	errWrongSum = errors.New("a row does not match its checksum")
)

// checksum sums stored rows. It is seeded with the table's identity, so that another table's rows fail.
type checksum uint32

func checksumOf(identity [32]byte) checksum { return checksum(le.Uint32(identity[:])) }

// sum also depends on the row's number, so that a row in the wrong place fails like a damaged one.
func (c checksum) sum(row int64, data []byte) uint32 {
	return crc32.Update(uint32(c)^uint32(row)^uint32(row>>32), castagnoli, data)
}

// append appends a row and its sum.
func (c checksum) append(dst []byte, row int64, data []byte) []byte {
	return le.AppendUint32(append(dst, data...), c.sum(row, data))
}

// verify checks what append appended.
func (c checksum) verify(row int64, stored []byte) bool {
	end := len(stored) - sumBytes
	return c.sum(row, stored[:end]) == le.Uint32(stored[end:])
}

// source is a file that has every row, in order: the model's own, or a copy in which each row is followed by its sum.
type source struct {
	file             *storage.File
	offset           int64
	rowBytes, stride int
	checksum         checksum
}

func (s *source) offsetOf(row int64) int64 { return s.offset + row*int64(s.stride) }

// row picks a row out of stored, which begins with the row first.
func (s *source) row(stored []byte, first, row int64) ([]byte, error) {
	stored = stored[int(row-first)*s.stride:][:s.stride]
	if s.stride > s.rowBytes && !s.checksum.verify(row, stored) {
		return nil, fmt.Errorf("%s: %w", s.file.Name(), errWrongSum)
	}
	return stored[:s.rowBytes], nil
}

// readRows fills dst with the rows from first on, and leaves the page cache to others.
func (s *source) readRows(ctx context.Context, dst []byte, first int64) error {
	if s.stride == s.rowBytes {
		_, err := s.file.Read(ctx, dst, s.offsetOf(first), storage.Uncached)
		return err
	}
	stored := make([]byte, len(dst)/s.rowBytes*s.stride)
	if _, err := s.file.Read(ctx, stored, s.offsetOf(first), storage.Uncached); err != nil {
		return err
	}
	for row := first; len(dst) > 0; row++ {
		data, err := s.row(stored, first, row)
		if err != nil {
			return err
		}
		dst = dst[copy(dst, data):]
	}
	return nil
}
