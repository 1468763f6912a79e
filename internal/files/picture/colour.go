package picture

import (
	"image"
	"image/color"
)

// rowReader fills rgb with the opaque colours of the pixels from (x, y) rightwards.
type rowReader func(rgb []byte, x, y int)

// eachPixel makes a rowReader of a function that gives a colour with straight alpha.
func eachPixel(at func(x, y int) color.NRGBA) rowReader {
	return func(rgb []byte, x, y int) {
		for i := range len(rgb) / channels {
			setOverWhite(rgb[i*channels:], at(x+i, y))
		}
	}
}

func setOverWhite(rgb []byte, c color.NRGBA) {
	blend := func(v uint8) uint8 { return uint8((uint32(v)*uint32(c.A) + 255*uint32(255-c.A) + 127) / 255) }
	rgb[0] = blend(c.R)
	rgb[1] = blend(c.G)
	rgb[2] = blend(c.B)
}

// plainRows reads a picture whose colours mean what Go's image package takes them to.
func plainRows(decoded image.Image) rowReader {
	switch m := decoded.(type) {
	case *image.RGBA: // decoders use it only for opaque pictures
		return opaqueRows(m.Pix, m.Stride)
	case *image.NRGBA:
		if m.Opaque() {
			return opaqueRows(m.Pix, m.Stride)
		}
		return eachPixel(m.NRGBAAt)
	case *image.NRGBA64:
		return eachPixel(func(x, y int) color.NRGBA {
			c := m.NRGBA64At(x, y)
			return color.NRGBA{uint8(c.R >> 8), uint8(c.G >> 8), uint8(c.B >> 8), uint8(c.A >> 8)}
		})
	case *image.Gray:
		return func(rgb []byte, x, y int) {
			for i, grey := range m.Pix[m.PixOffset(x, y):][:len(rgb)/channels] {
				*(*[channels]byte)(rgb[i*channels:]) = [channels]byte{grey, grey, grey}
			}
		}
	case *image.Paletted:
		return paletteRows(m)
	case *image.YCbCr:
		return chromaRows(m, color.YCbCrToRGB)
	}
	opaque := decoded.(image.RGBA64Image) // CMYK, or 16 bits with no alpha
	return eachPixel(func(x, y int) color.NRGBA {
		c := opaque.RGBA64At(x, y)
		return color.NRGBA{uint8(c.R >> 8), uint8(c.G >> 8), uint8(c.B >> 8), 255}
	})
}

// opaqueRows reads pixels of four bytes, and ignores the last.
func opaqueRows(pixels []byte, stride int) rowReader {
	return func(rgb []byte, x, y int) {
		row := pixels[y*stride+4*x:]
		for i := range len(rgb) / channels {
			*(*[channels]byte)(rgb[i*channels:]) = [channels]byte(row[4*i:])
		}
	}
}

func paletteRows(m *image.Paletted) rowReader {
	var palette [256]color.NRGBA
	for i, c := range m.Palette {
		palette[i] = color.NRGBAModel.Convert(c).(color.NRGBA)
	}
	return eachPixel(func(x, y int) color.NRGBA {
		if !image.Pt(x, y).In(m.Rect) { // a GIF's first frame need not fill its canvas
			return color.NRGBA{}
		}
		return palette[m.Pix[m.PixOffset(x, y)]]
	})
}

// bmpRows takes an alpha of zero throughout for padding, as viewers do.
func bmpRows(decoded image.Image) rowReader {
	m, ok := decoded.(*image.NRGBA)
	if !ok {
		return plainRows(decoded)
	}
	for i := 3; i < len(m.Pix); i += 4 {
		if m.Pix[i] != 0 {
			return plainRows(m)
		}
	}
	return opaqueRows(m.Pix, m.Stride)
}

// webpRows reads a lossy picture's values in the range of video. Go's types would take them for JPEG's, and look pale.
func webpRows(decoded image.Image) rowReader {
	switch m := decoded.(type) {
	case *image.YCbCr:
		return chromaRows(m, videoToRGB)
	case *image.NYCbCrA:
		read := chromaRows(&m.YCbCr, videoToRGB)
		return func(rgb []byte, x, y int) {
			read(rgb, x, y)
			for i, alpha := range m.A[m.AOffset(x, y):][:len(rgb)/channels] {
				p := rgb[i*channels:]
				setOverWhite(p, color.NRGBA{p[0], p[1], p[2], alpha})
			}
		}
	}
	return plainRows(decoded)
}

// videoToRGB follows BT.601, in which black is 16 and white 235. The factors are in units of 2^-16.
func videoToRGB(y, cb, cr uint8) (r, g, b uint8) {
	luma := 76309*(int32(y)-16) + 1<<15
	blue := int32(cb) - 128
	red := int32(cr) - 128
	r = clamp((luma + 104597*red) >> 16)
	g = clamp((luma - 25675*blue - 53279*red) >> 16)
	b = clamp((luma + 132201*blue) >> 16)
	return r, g, b
}

func clamp(v int32) uint8 { return uint8(min(max(v, 0), 255)) }

// chromaSteps are the pixels, across and down, that share a sample of chroma.
var chromaSteps = map[image.YCbCrSubsampleRatio]image.Point{
	image.YCbCrSubsampleRatio444: {1, 1}, image.YCbCrSubsampleRatio422: {2, 1}, image.YCbCrSubsampleRatio420: {2, 2},
	image.YCbCrSubsampleRatio440: {1, 2}, image.YCbCrSubsampleRatio411: {4, 1}, image.YCbCrSubsampleRatio410: {4, 2},
}

// chromaRows interpolates halved chroma, as libjpeg and libwebp do. Repeating it would fringe coloured text.
func chromaRows(m *image.YCbCr, toRGB func(y, cb, cr uint8) (r, g, b uint8)) rowReader {
	steps := chromaSteps[m.SubsampleRatio]
	columns := nearestSamples(m.Rect.Dx(), steps.X)
	rows := nearestSamples(m.Rect.Dy(), steps.Y)
	return func(rgb []byte, x, y int) {
		near, far := rows[y].near*m.CStride, rows[y].far*m.CStride
		blend := func(plane []byte, c samples) uint8 {
			nearRow := 3*uint32(plane[near+c.near]) + uint32(plane[near+c.far])
			farRow := 3*uint32(plane[far+c.near]) + uint32(plane[far+c.far])
			return uint8((3*nearRow + farRow + 8) / 16)
		}
		for i, luma := range m.Y[m.YOffset(x, y):][:len(rgb)/channels] {
			p := rgb[i*channels:]
			p[0], p[1], p[2] = toRGB(luma, blend(m.Cb, columns[x+i]), blend(m.Cr, columns[x+i]))
		}
	}
}

// samples are the two of chroma that a pixel lies between. The nearer counts three times as much.
type samples struct{ near, far int }

func nearestSamples(pixels, step int) []samples {
	all := make([]samples, pixels)
	for i := range all {
		all[i] = samples{i / step, i / step}
		if step == 2 {
			all[i].far = min(max(i/2+i%2*2-1, 0), (pixels-1)/2)
		}
	}
	return all
}
