package model

import (
	"fmt"
	"io"

	"strata/internal/engine/device"
)

// joined reads pieces of equal size as if they were stored one after another.
type joined []*io.SectionReader

func (j joined) ReadAt(p []byte, offset int64) (done int, err error) {
	size := j[0].Size()
	for done < len(p) && err == nil {
		at := offset + int64(done)
		if at/size >= int64(len(j)) {
			return done, io.EOF
		}
		var n int
		n, err = j[at/size].ReadAt(p[done:][:min(int64(len(p)-done), size-at%size)], at%size)
		done += n
	}
	return done, err
}

// gatherRows cuts a matrix into groups of so many rows, and makes another of the listed groups.
func gatherRows(w device.Weight, rows int, groups []int) device.Weight {
	size := int64(rows) * int64(w.Type.RowBytes(w.Cols))
	var pieces joined
	for _, group := range groups {
		pieces = append(pieces, io.NewSectionReader(w.Source, w.Offset+int64(group)*size, size))
	}
	w.Rows = rows * len(groups)
	w.Source = pieces
	w.Offset = 0
	w.Stride = w.StoredBytes()
	return w
}

// numbered makes one weight of matrices that have a tensor each, with its number in its name.
func (b *builder) numbered(format string, cols, rows, count int) device.Weight {
	all := b.weight(fmt.Sprintf(format, 0), device.Matrix, cols, rows, 1)
	var pieces joined
	for i := 0; i < count && b.err == nil; i++ {
		name := fmt.Sprintf(format, i)
		w := b.weight(name, device.Matrix, cols, rows, 1)
		b.check(w.Type == all.Type, "the tensor %s is stored as %v, and the first expert's as %v",
			name, w.Type, all.Type)
		pieces = append(pieces, io.NewSectionReader(w.Source, 0, w.Stride))
	}
	all.Count = count
	all.Source = pieces
	return all
}
