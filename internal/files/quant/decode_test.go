package quant

import (
	"encoding/json"
	"math"
	"os"
	"testing"
)

// The vectors hold random blocks of each type and the values that ggml decodes them to.
func TestDecodeEqualsGGML(t *testing.T) {
	type span struct{ Offset, Size int }
	var vectors []struct {
		Name           string
		ID             Type
		BlockValues    int `json:"block_values"`
		BlockBytes     int `json:"block_bytes"`
		Blocks, Floats span
	}
	index, err := os.ReadFile("testdata/vectors.json")
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(index, &vectors); err != nil {
		t.Fatal(err)
	}
	data, err := os.ReadFile("testdata/vectors.bin")
	if err != nil {
		t.Fatal(err)
	}
	if len(vectors) != len(Types()) {
		t.Fatalf("%d types have vectors, but %d are supported", len(vectors), len(Types()))
	}
	for _, v := range vectors {
		t.Run(v.Name, func(t *testing.T) {
			if v.ID.String() != v.Name || v.ID.BlockValues() != v.BlockValues || v.ID.BlockBytes() != v.BlockBytes {
				t.Fatalf("got %v with %d values in %d bytes", v.ID, v.ID.BlockValues(), v.ID.BlockBytes())
			}
			got := make([]float32, v.Floats.Size/4)
			v.ID.Decode(got, data[v.Blocks.Offset:][:v.Blocks.Size])
			for i, value := range got {
				if want := math.Float32frombits(le.Uint32(data[v.Floats.Offset+4*i:])); value != want {
					t.Fatalf("value %d is %g, want %g", i, value, want)
				}
			}
		})
	}
}

func TestToHalfRoundsToNearestEven(t *testing.T) {
	for h := range uint16(0x7c00) {
		low, high := FromHalf(h), FromHalf(h+1)
		if h == 0x7bff {
			high = 65536
		}
		middle := (low + high) / 2
		for x, want := range map[float32]uint16{
			low:                            h,
			math.Nextafter32(middle, low):  h,
			middle:                         h + h&1,
			math.Nextafter32(middle, high): h + 1,
		} {
			if ToHalf(x) != want || ToHalf(-x) != want|0x8000 {
				t.Fatalf("ToHalf(±%g) = %#x and %#x, want %#x", x, ToHalf(x), ToHalf(-x), want)
			}
		}
	}
	if nan := FromHalf(ToHalf(float32(math.NaN()))); !math.IsNaN(float64(nan)) {
		t.Errorf("NaN became %g", nan)
	}
}

func TestUnsupportedTypesAreNamed(t *testing.T) {
	for typ, want := range map[Type]string{39: "MXFP4 (type 39)", 144: "type 144", 4: "type 4"} {
		if typ.Supported() || typ.String() != want {
			t.Errorf("got %q, supported %v; want %q", typ, typ.Supported(), want)
		}
	}
}
