package picture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"image/gif"
	"image/jpeg"
	"image/png"
	"io"
	"iter"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/image/bmp"
	"golang.org/x/image/webp"
)

// format is a kind of file that can be read.
type format struct {
	name   string
	magic  string // how such a file begins; ? is any byte
	config func(io.Reader) (image.Config, error)
	decode func(io.Reader) (image.Image, error)
	// inspect finds what the decoder does not report. It leaves damage for the decoder to find.
	inspect func([]byte) (traits, error)
	rows    func(image.Image) rowReader
}

type traits struct {
	exif []byte
	// still is a file that holds an animation's first frame, if the decoder reads no animations.
	still []byte
	// copies is the decoder's working memory, in multiples of its result.
	copies int
	// hazard is the cause to give if decoding fails, for a kind of file that the decoder takes for a damaged one.
	hazard error
}

var formats = []*format{
	{"PNG", "\x89PNG\r\n\x1a\n", png.DecodeConfig, png.Decode, inspectPNG, plainRows},
	{"JPEG", "\xff\xd8\xff", jpeg.DecodeConfig, jpeg.Decode, inspectJPEG, plainRows},
	{"WebP", "RIFF????WEBP", webp.DecodeConfig, webp.Decode, inspectWebP, webpRows},
	{"GIF", "GIF8?a", gif.DecodeConfig, gif.Decode, noTraits, plainRows},
	{"BMP", "BM??????????????\x00\x00", bmp.DecodeConfig, bmp.Decode, noTraits, bmpRows},
}

// otherFormats are known only so that a message can name them.
var otherFormats = []struct{ name, magic string }{
	{"an AVIF", "????ftypavi"}, {"a HEIC", "????ftyphe"}, {"a HEIC", "????ftypmif1"}, {"a TIFF", "II*\x00"},
	{"a TIFF", "MM\x00*"}, {"a JPEG XL", "\xff\x0a"}, {"a JPEG XL", "????JXL "}, {"a PDF", "%PDF"},
	{"an ICO", "\x00\x00\x01\x00"},
}

var svgStart = regexp.MustCompile(`^\x{FEFF}?\s*(<[?!][^>]*>\s*)*<svg`)

// IsKnown reports whether data begin as a file in one of the formats does.
func IsKnown(data []byte) bool {
	_, err := identify(data)
	return err == nil
}

func identify(data []byte) (*format, error) {
	const readable = "PNG, JPEG, WebP, GIF or BMP"
	if len(data) == 0 {
		return nil, errors.New("it is empty")
	}
	for _, f := range formats {
		if begins(data, f.magic) {
			return f, nil
		}
	}
	for _, other := range otherFormats {
		if begins(data, other.magic) {
			return nil, fmt.Errorf("it is %s file, not %s", other.name, readable)
		}
	}
	if svgStart.Match(data[:min(len(data), 1024)]) {
		return nil, fmt.Errorf("it is an SVG file, not %s", readable)
	}
	return nil, fmt.Errorf("it is not a %s file", readable)
}

func begins(data []byte, magic string) bool {
	if len(data) < len(magic) {
		return false
	}
	for i := range len(magic) {
		if magic[i] != '?' && magic[i] != data[i] {
			return false
		}
	}
	return true
}

// fault words a decoder's error.
func (f *format) fault(err error) error {
	switch _, tooLarge := errors.AsType[*TooLargeError](err); {
	case tooLarge:
		return err
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("it is a damaged %s file: its end is missing", f.name)
	case strings.Contains(err.Error(), "unsupported"):
		return fmt.Errorf("it is a kind of %s file that can't be read (%.100s)", f.name, err.Error())
	}
	return fmt.Errorf("it is a damaged %s file (%.100s)", f.name, err.Error())
}

func noTraits([]byte) (traits, error) { return traits{}, nil }

func inspectPNG(data []byte) (t traits, _ error) {
	const signature, framing = 8, 12 // a chunk has a length and a name before it, and a checksum after it
	for data = data[signature:]; len(data) >= framing; {
		size := int64(binary.BigEndian.Uint32(data))
		if size > int64(len(data)-framing) {
			break
		}
		switch name, body := string(data[4:8]), data[8:8+size]; {
		case name == "eXIf":
			t.exif = body
		case name == "IHDR" && size == 13:
			width, height := binary.BigEndian.Uint32(body), binary.BigEndian.Uint32(body[4:])
			if max(width, height) > MaxSide { // the decoder would take the largest sizes for damage
				return t, &TooLargeError{int(width), int(height), MaxPixels}
			}
			if interlaced := body[12] != 0; interlaced {
				t.copies = 1
			}
		}
		data = data[framing+size:]
	}
	return t, nil
}

// maxScans is a hundred times what a progressive JPEG has. Each scan may visit the whole picture in a few bytes.
const maxScans = 1000

func inspectJPEG(data []byte) (t traits, _ error) {
	const progressive, startOfScan, restartInterval, app1, fill = 0xc2, 0xda, 0xdd, 0xe1, 0xff
	var restarts, subsampled bool
	for data = data[2:]; len(data) >= 4 && data[1] != startOfScan; {
		if data[0] != fill || data[1] == fill || data[1] == 0 {
			data = data[1:]
			continue
		}
		end := min(2+max(int(binary.BigEndian.Uint16(data[2:])), 2), len(data))
		switch body := data[4:end]; {
		case data[1] == app1 && t.exif == nil && bytes.HasPrefix(body, []byte(exifPrefix)):
			t.exif = body
		case data[1] == progressive && len(body) > 7:
			components, firstSampling := int(body[5]), body[7]
			t.copies = components // every coefficient is kept, in 32 bits
			subsampled = components > 1 && firstSampling != 0x11
		case data[1] == restartInterval:
			restarts = !bytes.Equal(body, []byte{0, 0})
		}
		data = data[end:]
	}
	if restarts && subsampled { // Go's decoder miscounts the blocks between the markers
		t.hazard = errors.New("unsupported: progressive, with subsampled colour and restart markers")
	}
	byChance := len(data) >> 15 // phones append a video
	if bytes.Count(data, []byte{fill, startOfScan}) > maxScans+byChance {
		return t, fmt.Errorf("unsupported: more than %d scans", maxScans)
	}
	return t, nil
}

func inspectWebP(data []byte) (t traits, _ error) {
	const fileHeader, frameHeader = 12, 16
	t.copies = 1
	for name, body := range riffChunks(data[fileHeader:]) {
		switch {
		case name == "EXIF":
			t.exif = body
		case name == "ANMF" && t.still == nil && len(body) > frameHeader:
			t.still = stillWebP(body[6:12], body[frameHeader:])
		}
	}
	return t, nil
}

// stillWebP makes a file of a frame's size and chunks.
func stillWebP(size, chunks []byte) []byte {
	var flags byte
	if bytes.HasPrefix(chunks, []byte("ALPH")) {
		flags = 1 << 4
	}
	form := slices.Concat([]byte("WEBPVP8X\x0a\x00\x00\x00"), []byte{flags, 0, 0, 0}, size)
	header := binary.LittleEndian.AppendUint32([]byte("RIFF"), uint32(len(form)+len(chunks)))
	return slices.Concat(header, form, chunks)
}

// riffChunks gives the name and the body of each chunk that is whole.
func riffChunks(data []byte) iter.Seq2[string, []byte] {
	const header = 8
	return func(yield func(string, []byte) bool) {
		for len(data) >= header {
			end := header + int64(binary.LittleEndian.Uint32(data[4:]))
			if end > int64(len(data)) || !yield(string(data[:4]), data[header:end]) {
				return
			}
			data = data[min(end+end%2, int64(len(data))):]
		}
	}
}
