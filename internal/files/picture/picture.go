// Package picture turns a PNG, JPEG, WebP, GIF or BMP file into the pixels that a vision tower reads: upright, opaque
// and of the size that the tower wants. Of an animation it reads the first frame.
package picture

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"image"
	"image/color"
	"io"
	"runtime/debug"
)

const (
	// MaxPixels admits a photograph of 108 megapixels.
	MaxPixels = 128_000_000
	// MaxSide is the longest side that a JPEG or a GIF can have.
	MaxSide = 65_535
	// maxMemory is what decoding may hold. It lowers MaxPixels for the few kinds of file that take over 8 bytes each.
	maxMemory = 1 << 30
	// largeMemory is given back at once after decoding. The collector would leave it for minutes.
	largeMemory = 64 << 20
	// readBytes of a file reach a decoder at a time. They expand to a few megabytes at most, so decoding stops soon.
	readBytes = 1024
)

// TooLargeError is a picture whose header passes MaxSide, or the most Pixels that its kind of file may have.
type TooLargeError struct{ Width, Height, Pixels int }

func (e *TooLargeError) Error() string {
	return fmt.Sprintf("it has %d x %d pixels; the limits for such a file are %d megapixels, and %d pixels a side",
		e.Width, e.Height, e.Pixels/1_000_000, MaxSide)
}

// File is a picture whose header has been read, and is within the limits.
type File struct {
	// Width and Height are those of the upright picture.
	Width, Height int
	// Memory is about the most bytes that decoding holds.
	Memory int64

	format *format
	data   []byte
	turn   orientation
	hazard error
}

// Open reads a file's header. The format is known from the content. An error is a clause that begins with "it".
func Open(data []byte) (*File, error) {
	format, err := identify(data)
	if err != nil {
		return nil, err
	}
	traits, err := format.inspect(data)
	if err != nil {
		return nil, format.fault(err)
	}
	if traits.still != nil {
		data = traits.still
	}
	config, err := guarded(format.config, bytes.NewReader(data))
	width, height := config.Width, config.Height
	bytesEach := pixelBytes(config.ColorModel) * (1 + traits.copies)
	most := min(MaxPixels, maxMemory/bytesEach)
	switch {
	case err != nil:
		return nil, format.fault(err)
	case width > MaxSide || height > MaxSide || int64(width)*int64(height) > int64(most):
		return nil, &TooLargeError{width, height, most}
	case width <= 0 || height <= 0:
		return nil, format.fault(errors.New("no pixels"))
	}
	f := &File{
		Width: width, Height: height, Memory: int64(width) * int64(height) * int64(bytesEach),
		format: format, data: data, turn: readOrientation(traits.exif), hazard: traits.hazard,
	}
	if f.turn.transposed {
		f.Width, f.Height = height, width
	}
	return f, nil
}

func pixelBytes(m color.Model) int {
	if m == color.RGBA64Model || m == color.NRGBA64Model || m == color.Gray16Model { // grey may have a clear colour
		return 8
	}
	return 4
}

// Check decodes the picture to see that it is whole. The end of ctx stops that, and its cause is then the error.
func (f *File) Check(ctx context.Context) error {
	defer f.giveMemoryBack()
	_, err := f.decode(ctx)
	return err
}

func (f *File) giveMemoryBack() {
	if f.Memory >= largeMemory {
		debug.FreeOSMemory()
	}
}

func (f *File) decode(ctx context.Context) (image.Image, error) {
	decoded, err := guarded(f.format.decode, &stoppable{ctx, bytes.NewReader(f.data)})
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, f.format.fault(cmp.Or(f.hazard, err))
	}
	return decoded, nil
}

// Pixels returns a picture as 8-bit RGB, row by row: turned as its EXIF data say, laid over white, and then stretched
// to a size with the same bits as Pillow's bicubic filter gives.
func Pixels(file []byte, width, height int) ([]byte, error) {
	return PixelsContext(context.Background(), file, width, height)
}

// PixelsContext is Pixels, but the end of ctx stops it.
func PixelsContext(ctx context.Context, file []byte, width, height int) ([]byte, error) {
	if width <= 0 || height <= 0 {
		return nil, fmt.Errorf("it can't be resized to %d x %d pixels", width, height)
	}
	f, err := Open(file)
	if err != nil {
		return nil, err
	}
	defer f.giveMemoryBack()
	decoded, err := f.decode(ctx)
	if err != nil {
		return nil, err
	}
	read := f.format.rows(decoded)

	// The upright picture is never held whole: each strip of it is narrowed as soon as it has been made.
	across := newFilter(f.Width, width)
	strip := make([]byte, stripRows*f.Width*channels)
	narrowed := make([]byte, f.Height*width*channels)
	for top := 0; top < f.Height; top += stripRows {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		rows := min(stripRows, f.Height-top)
		f.readUpright(read, strip, top, rows)
		for y := range rows {
			across.resampleRow(narrowed[(top+y)*width*channels:], strip[y*f.Width*channels:])
		}
	}
	return newFilter(f.Height, height).resampleColumns(narrowed, width*channels), nil
}

// guarded turns a decoder's panic into an error, so that a damaged file can't take down a process.
func guarded[T any](decode func(io.Reader) (T, error), r io.Reader) (result T, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return decode(r)
}

// stoppable is a reader that fails once ctx has ended.
type stoppable struct {
	ctx context.Context
	r   io.Reader
}

func (s *stoppable) Read(p []byte) (int, error) {
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	return s.r.Read(p[:min(len(p), readBytes)])
}
