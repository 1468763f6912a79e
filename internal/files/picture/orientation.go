package picture

import (
	"bytes"
	"encoding/binary"
)

const (
	// channels are red, green and blue, a byte each.
	channels = 3
	// stripRows of the upright picture are made at a time. If they are the file's columns, they span a few cache lines.
	stripRows = 32
	// exifPrefix opens the EXIF data of a JPEG. Some programs write it in other formats too.
	exifPrefix = "Exif\x00\x00"
)

// orientation says how to make a stored picture upright: first mirror it, and then exchange its rows and columns.
type orientation struct{ mirrorX, mirrorY, transposed bool }

// orientations are by the value of the EXIF tag.
var orientations = map[uint16]orientation{
	2: {mirrorX: true},
	3: {mirrorX: true, mirrorY: true},
	4: {mirrorY: true},
	5: {transposed: true},
	6: {mirrorY: true, transposed: true},
	7: {mirrorX: true, mirrorY: true, transposed: true},
	8: {mirrorX: true, transposed: true},
}

// readOrientation finds the tag in the first directory of EXIF data. As in viewers, damaged data leave a picture as is.
func readOrientation(exif []byte) orientation {
	const headerBytes, entryBytes, orientationTag, typeLong = 8, 12, 0x0112, 4
	tiff := bytes.TrimPrefix(exif, []byte(exifPrefix))
	if len(tiff) < headerBytes {
		return orientation{}
	}
	var order binary.ByteOrder = binary.BigEndian
	if tiff[0] == 'I' {
		order = binary.LittleEndian
	}
	directory := int64(order.Uint32(tiff[4:]))
	if directory+2 > int64(len(tiff)) {
		return orientation{}
	}
	entries := tiff[directory+2:]
	for i := range min(int(order.Uint16(tiff[directory:])), len(entries)/entryBytes) {
		entry := entries[i*entryBytes:]
		switch {
		case order.Uint16(entry) != orientationTag:
		case order.Uint16(entry[2:]) == typeLong:
			return orientations[uint16(order.Uint32(entry[8:]))]
		default:
			return orientations[order.Uint16(entry[8:])]
		}
	}
	return orientation{}
}

// readUpright fills a strip with some rows of the upright picture.
func (f *File) readUpright(read rowReader, strip []byte, top, rows int) {
	stride := f.Width * channels
	// These describe the strip's part of the stored picture, and how far a step along either axis moves in the strip.
	x, y := span{0, f.Width, channels}, span{top, rows, stride}
	storedWidth, storedHeight := f.Width, f.Height
	if f.turn.transposed {
		x, y = y, x
		storedWidth, storedHeight = storedHeight, storedWidth
	}
	origin := 0
	if f.turn.mirrorX {
		origin += x.mirror(storedWidth)
	}
	if f.turn.mirrorY {
		origin += y.mirror(storedHeight)
	}
	row := make([]byte, x.count*channels)
	for j := range y.count {
		at := origin + j*y.step
		if x.step == channels {
			read(strip[at:at+len(row)], x.first, y.first+j)
			continue
		}
		read(row, x.first, y.first+j)
		for i := range x.count {
			*(*[channels]byte)(strip[at+i*x.step:]) = [channels]byte(row[i*channels:])
		}
	}
}

// span is a run of coordinates along one axis of the stored picture.
type span struct{ first, count, step int }

// mirror moves the span to the other end of its axis, and returns the offset in the strip at which it now begins.
func (s *span) mirror(length int) (offset int) {
	offset = (s.count - 1) * s.step
	s.first = length - s.first - s.count
	s.step = -s.step
	return offset
}
