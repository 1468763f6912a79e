// Package towertest gives tests the tiny vision tower of testdata, with transformers' outputs for it.
package towertest

import (
	"encoding/binary"
	"encoding/json"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"strata/internal/engine/device"
	"strata/internal/engine/tower"
	"strata/internal/files/storage"
)

// Tolerances for embeddings, by the type of the tower's keys and values.
const (
	ToleranceF32 = 1e-4
	ToleranceF16 = 5e-3
)

// Width is the size of the tiny tower's embeddings.
const Width = 96

// Fixture is the tower and its reference outputs.
type Fixture struct {
	Folder, Path string
	Pictures     map[string]Picture

	floats []byte
}

// Picture is one picture and what the tower makes of it. Only "small" has a trace.
type Picture struct {
	ResizedFile string `json:"resized_file"`
	Grid        [2]int `json:"token_grid"` // across, down
	Embeddings  Array
	Trace       struct {
		Patches       Array
		WithPositions Array   `json:"with_positions"`
		AttentionOut  []Array `json:"attention_out"`
		LayerOut      []Array `json:"layer_out"`
	}
}

// Array is the place of some reference values.
type Array struct {
	Offset int
	Shape  []int
}

// Load reads the fixture.
func Load(tb testing.TB) *Fixture {
	tb.Helper()
	_, thisFile, _, _ := runtime.Caller(0)
	folder := filepath.Join(filepath.Dir(thisFile), "..", "..", "..", "..", "testdata", "qwen4exp-vision")
	f := &Fixture{Folder: folder, Path: filepath.Join(folder, "mmproj-qwen4exp-tiny-BF16.gguf")}
	index, err := os.ReadFile(filepath.Join(folder, "expected.json"))
	if err == nil {
		err = json.Unmarshal(index, f)
	}
	if err == nil {
		f.floats, err = os.ReadFile(filepath.Join(folder, "expected.f32"))
	}
	if err != nil {
		tb.Fatal(err)
	}
	return f
}

// Values returns an array's numbers.
func (f *Fixture) Values(a Array) []float32 {
	n := 1
	for _, size := range a.Shape {
		n *= size
	}
	values := make([]float32, n)
	if _, err := binary.Decode(f.floats[a.Offset:], binary.LittleEndian, values); err != nil {
		panic(err)
	}
	return values
}

// Pixels returns a picture as the reference resized it, in 8-bit RGB.
func (f *Fixture) Pixels(tb testing.TB, p Picture) (pixels []byte) {
	tb.Helper()
	file, err := os.Open(filepath.Join(f.Folder, p.ResizedFile))
	if err != nil {
		tb.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	decoded, err := png.Decode(file)
	if err != nil {
		tb.Fatal(err)
	}
	for y := range decoded.Bounds().Dy() {
		for x := range decoded.Bounds().Dx() {
			r, g, b, _ := decoded.At(x, y).RGBA()
			pixels = append(pixels, byte(r>>8), byte(g>>8), byte(b>>8))
		}
	}
	return pixels
}

// Encoder loads the tower in a file, until the test ends.
func Encoder(tb testing.TB, d device.Vision, path string, width, maxTokens int) *tower.Encoder {
	tb.Helper()
	t, err := tower.Open(storage.FS{}, path, width)
	if err != nil {
		tb.Fatal(err)
	}
	defer t.Close()
	e, err := t.NewEncoder(d, maxTokens)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(e.Close)
	if err := e.Load(tb.Context(), func(int64) {}); err != nil {
		tb.Fatal(err)
	}
	return e
}

// Check encodes each picture with the tower in a file, which is f.Path or has the same weights, and compares it with
// the reference. The device must stay open until the test's cleanup has run.
func (f *Fixture) Check(tb testing.TB, d device.Vision, path string, tolerance float64) {
	tb.Helper()
	e := Encoder(tb, d, path, Width, 24)
	for _, name := range []string{"exact", "large", "small", "other"} {
		p := f.Pictures[name]
		got, err := e.Encode(tb.Context(), f.Pixels(tb, p), p.Grid[0], p.Grid[1])
		if err != nil {
			tb.Fatal(err)
		}
		if off := Distance(got, f.Values(p.Embeddings)); !(off <= tolerance) {
			tb.Errorf("%s: an embedding is off by %.2g, more than %.2g", name, off, tolerance)
		}
	}
}

// Distance is the largest difference. It is NaN if any number is, and infinite if the lengths differ.
func Distance(got, want []float32) (largest float64) {
	if len(got) != len(want) {
		return math.Inf(1)
	}
	for i, v := range got {
		largest = max(largest, math.Abs(float64(v-want[i])))
	}
	return largest
}
