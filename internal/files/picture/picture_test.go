package picture

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"image"
	"image/color"
	"image/gif"
	"image/jpeg"
	"image/png"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"strata/internal/files/gguf"
)

const fixture = "../../../testdata/qwen4exp-vision"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func read(path ...string) []byte { return must(os.ReadFile(filepath.Join(path...))) }

func readJSON[T any](path ...string) (v T) { return must(v, json.Unmarshal(read(path...), &v)) }

func digest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func encode(write func(io.Writer, image.Image) error, m image.Image) []byte {
	var file bytes.Buffer
	err := write(&file, m)
	return must(file.Bytes(), err)
}

// pillow is what tools/reference/pictures.py wrote.
type pillow struct {
	Pictures []struct {
		Name  string
		Top   int
		Size  [2]int
		Lossy bool
	}
	Resized []struct {
		Size   [2]int
		SHA256 string
	}
}

func TestEveryFormLooksAsInPillow(t *testing.T) {
	const lossyTolerance = 4 // decoders round their transforms differently
	sheet := must(png.Decode(bytes.NewReader(read("testdata/expected.png")))).(*image.RGBA)
	for _, c := range readJSON[pillow]("testdata/expected.json").Pictures {
		t.Run(c.Name, func(t *testing.T) {
			data := read("testdata", c.Name)
			f := must(Open(data))
			if got := [2]int{f.Width, f.Height}; got != c.Size {
				t.Fatalf("the size is %v, want %v", got, c.Size)
			}
			worst := 0
			for i, got := range must(Pixels(data, f.Width, f.Height)) {
				pixel := i / channels
				want := sheet.Pix[sheet.PixOffset(pixel%f.Width, c.Top+pixel/f.Width)+i%channels]
				worst = max(worst, int(got)-int(want), int(want)-int(got))
			}
			if worst > 0 && !c.Lossy || worst > lossyTolerance {
				t.Errorf("a value is off by %d", worst)
			}
		})
	}
}

func TestResamplingHasPillowsBits(t *testing.T) {
	data := read("testdata/turned.png")
	for _, c := range readJSON[pillow]("testdata/expected.json").Resized {
		if digest(must(Pixels(data, c.Size[0], c.Size[1]))) != c.SHA256 {
			t.Errorf("at %v the pixels differ", c.Size)
		}
	}
}

func TestFixture(t *testing.T) {
	expected := readJSON[struct {
		Sizes map[string]struct {
			Min  int `json:"min_pixels"`
			Max  int `json:"max_pixels"`
			Rows [][4]int
		}
		Pictures map[string]struct {
			File   string
			Grid   [2]int `json:"token_grid"`
			SHA256 string `json:"resized_sha256"`
		}
	}](fixture, "expected.json")
	for name, c := range expected.Sizes {
		byTower := Sizing{Cell: 32, MinPixels: c.Min, MaxPixels: c.Max, MaxTokens: 1 << 20}
		byUser := Sizing{Cell: 32, MinPixels: c.Min, MaxPixels: 1 << 30, MaxTokens: c.Max / (32 * 32)}
		for _, row := range c.Rows {
			for _, s := range []Sizing{byTower, byUser} {
				if across, down := s.Grid(row[0], row[1]); 32*across != row[2] || 32*down != row[3] {
					t.Errorf("%s: %v gives %d x %d tokens under %+v", name, row, across, down, s)
				}
			}
		}
	}
	s := Sizing{Cell: 32, MinPixels: 6 * 32 * 32, MaxPixels: 24 * 32 * 32, MaxTokens: 1024}
	for name, c := range expected.Pictures {
		data := read(fixture, c.File)
		f := must(Open(data))
		across, down := s.Grid(f.Width, f.Height)
		if [2]int{across, down} != c.Grid || digest(must(Pixels(data, 32*across, 32*down))) != c.SHA256 {
			t.Errorf("%s: the pixels differ, at %d x %d tokens", name, across, down)
		}
	}
}

func TestNoShapePassesTheLimitOnTokens(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	anyScale := func(bits int) int { return 1 + random.IntN(1<<random.IntN(bits+1)) }
	for range 100_000 {
		s := must(ReadSizing(nil, anyScale(12)))
		width, height := anyScale(16), anyScale(16)
		if across, down := s.Grid(width, height); min(across, down) < 1 || across*down > s.MaxTokens {
			t.Fatalf("%d x %d pixels give %d x %d tokens, with a limit of %d", width, height, across, down, s.MaxTokens)
		}
	}
}

func TestReadSizing(t *testing.T) {
	ollama := gguf.Metadata{
		"general.architecture": "qwen35", "qwen35.vision.patch_size": uint32(14),
		"qwen35.vision.shortest_edge": uint32(3136), "qwen35.vision.longest_edge": uint32(0),
	}
	if got, want := must(ReadSizing(ollama, 7)), (Sizing{28, 3136, 16_777_216, 7}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	ollama["qwen35.vision.spatial_merge_size"] = int32(-2)
	if _, err := ReadSizing(ollama, 7); err == nil {
		t.Error("a negative size was accepted")
	}
}

func TestFormsThatPillowDoesNotWrite(t *testing.T) {
	deep := image.NewNRGBA64(image.Rect(0, 0, 2, 1))
	deep.SetNRGBA64(0, 0, color.NRGBA64{0x1234, 0x5678, 0x9abc, 0xffff})
	deep.SetNRGBA64(1, 0, color.NRGBA64{0, 0xffff, 0, 0x3333})

	var partial bytes.Buffer
	frame := image.NewPaletted(image.Rect(1, 0, 2, 1), color.Palette{color.Black})
	err := gif.EncodeAll(&partial, &gif.GIF{
		Image: []*image.Paletted{frame}, Delay: []int{0}, Config: image.Config{Width: 2, Height: 1},
	})

	const v5Header = 124
	padded := make([]byte, 14+v5Header)
	copy(padded, "BM")
	for at, value := range map[int]byte{10: 14 + v5Header, 14: v5Header, 18: 2, 22: 1, 26: 1, 28: 32} {
		padded[at] = value
	}
	padded = slices.Concat(padded, []byte{3, 2, 1, 0, 6, 5, 4, 0})

	for name, c := range map[string]struct{ file, want []byte }{
		"16 bits with alpha":     {encode(png.Encode, deep), []byte{0x12, 0x56, 0x9a, 204, 255, 204}},
		"a frame on a canvas":    {must(partial.Bytes(), err), []byte{255, 255, 255, 0, 0, 0}},
		"padding where alpha is": {padded, []byte{1, 2, 3, 4, 5, 6}},
	} {
		if got := must(Pixels(c.file, 2, 1)); !bytes.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

// claiming returns a PNG file whose header has another size.
func claiming(width, height uint32) []byte {
	data := read("testdata/rgb.png")
	binary.BigEndian.PutUint32(data[16:], width)
	binary.BigEndian.PutUint32(data[20:], height)
	binary.BigEndian.PutUint32(data[29:], crc32.ChecksumIEEE(data[12:29]))
	return data
}

func TestLimitsAreCheckedFromTheHeader(t *testing.T) {
	for size, refused := range map[[2]uint32]bool{
		{12_000, 9_000}: false, {16_000, 8_000}: false, {16_001, 8_000}: true, {1, 65_535}: false, {1, 65_536}: true,
		{100_000, 100_000}: true, {1<<31 - 1, 1<<31 - 1}: true,
	} {
		_, err := Open(claiming(size[0], size[1]))
		if _, tooLarge := errors.AsType[*TooLargeError](err); tooLarge != refused || !refused && err != nil {
			t.Errorf("%v: got %v", size, err)
		}
	}
}

// A progressive JPEG's decoder holds 12 bytes of coefficients for each pixel, however small the file.
func TestAFileThatIsCostlyToDecodeMayHaveFewerPixels(t *testing.T) {
	data := read("testdata/progressive.jpg")
	size := data[bytes.Index(data, []byte{0xff, 0xc2})+5:]
	binary.BigEndian.PutUint16(size, 8000)
	for width, want := range map[uint16]string{8000: "<nil>", 8400: "67 megapixels"} {
		binary.BigEndian.PutUint16(size[2:], width)
		if _, err := Open(data); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%d x 8000: got %v, want %s", width, err, want)
		}
	}
}

func TestALargePicturesMemoryIsGivenBack(t *testing.T) {
	_ = must(Open(claiming(8000, 8000))).Check(t.Context()) // takes 256 MB before it finds the pixels missing
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	if held := stats.HeapSys - stats.HeapReleased; held > 100<<20 {
		t.Errorf("the heap still holds %d MiB", held>>20)
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	photo := read("testdata/progressive.jpg")
	compressed := read("testdata/palette.bmp")
	compressed[30] = 1
	for want, data := range map[string][]byte{
		"empty":              nil,
		"not a PNG, JPEG":    []byte("BMW is a maker of cars"),
		"a HEIC file":        []byte("\x00\x00\x00\x18ftypheic"),
		"an SVG file":        []byte("<?xml version=\"1.0\"?>\n<svg>"),
		"damaged PNG":        claiming(500, 500),
		"its end is missing": read("testdata/rgb.png")[:20],
		"damaged JPEG":       photo[:len(photo)/2],
		"1000 scans":         slices.Concat(photo, bytes.Repeat([]byte{0xff, 0xda}, 1000)),
		"restart markers":    slices.Concat(photo[:2], []byte{0xff, 0xdd, 0, 4, 0, 1}, photo[2:]),
		"kind of BMP":        compressed,
	} {
		if _, err := Pixels(data, 32, 32); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// What the front has checked, the engine must be able to read.
func TestADamagedFileFailsItsCheckOrGivesPixels(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for _, c := range readJSON[pillow]("testdata/expected.json").Pictures {
		whole := read("testdata", c.Name)
		for range 100 {
			data := slices.Clone(whole)
			data[random.IntN(min(len(data), 16<<random.IntN(8)))] = byte(random.Uint32())
			if random.IntN(4) == 0 {
				data = data[:random.IntN(len(data))]
			}
			f, err := Open(data)
			if err != nil || f.Memory > 1<<20 || f.Check(t.Context()) != nil {
				continue
			}
			if got := must(Pixels(data, 5, 3)); len(got) != 5*3*channels {
				t.Fatalf("%s: got %d bytes", c.Name, len(got))
			}
		}
	}
}

func TestDecodingStops(t *testing.T) {
	cause := errors.New("the client left")
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(cause)
	if err := must(Open(read("testdata/rgb.png"))).Check(ctx); !errors.Is(err, cause) {
		t.Errorf("got %v", err)
	}
}

func BenchmarkPixels(b *testing.B) {
	drawn := func(width, height int) image.Image {
		m := image.NewRGBA(image.Rect(0, 0, width, height))
		for i := range m.Pix {
			m.Pix[i] = byte(i/97) | byte(i%4/3*255)
		}
		return m
	}
	asJPEG := func(w io.Writer, m image.Image) error { return jpeg.Encode(w, m, nil) }
	for name, data := range map[string][]byte{
		"screenshot": encode(png.Encode, drawn(2560, 1440)), "photograph": encode(asJPEG, drawn(4032, 3024)),
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must(Pixels(data, 1152, 864))
			}
		})
	}
}
