package gguf

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"strata/internal/files/quant"
	"strata/internal/files/storage"
)

// referencePath was written by tools/reference/gguf_values.py, with the contents below.
const referencePath = "testdata/values.gguf"

var referenceMeta = Metadata{
	"general.architecture": "test", "general.alignment": uint32(64),
	"nested": []any{[]int32{1, 2}, []string{"a"}},
	"uint8":  uint8(255), "uint8s": []uint8{255, 1},
	"int8": int8(-128), "int8s": []int8{-128, 1},
	"uint16": uint16(65535), "uint16s": []uint16{65535, 1},
	"int16": int16(-32768), "int16s": []int16{-32768, 1},
	"uint32": uint32(math.MaxUint32), "uint32s": []uint32{math.MaxUint32, 1},
	"int32": int32(math.MinInt32), "int32s": []int32{math.MinInt32, 1},
	"uint64": uint64(math.MaxUint64), "uint64s": []uint64{math.MaxUint64, 1},
	"int64": int64(math.MinInt64), "int64s": []int64{math.MinInt64, 1},
	"float32": float32(0.5), "float32s": []float32{0.5, -3},
	"float64": 0.1, "float64s": []float64{0.1, -3},
	"bool": true, "bools": []bool{true, false},
	"string": "żółw", "strings": []string{"żółw", ""},
}

func referenceTensors() (floats, blocks []byte) {
	for i := range 6 {
		floats = le.AppendUint32(floats, math.Float32bits(float32(i+1)))
	}
	for i := range 6 * 34 {
		blocks = append(blocks, byte(i))
	}
	return floats, blocks
}

func stored(name string, typ quant.Type, data []byte, shape ...int) Source {
	return Source{name, typ, shape, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}}
}

func readFile(tb testing.TB, path string) []byte {
	tb.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	return data
}

func openBytes(t *testing.T, data []byte) (*Files, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.gguf")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	m, err := Open(storage.FS{}, path)
	if err == nil {
		t.Cleanup(func() { _ = m.Close() })
	} else if !strings.HasPrefix(err.Error(), path+": ") || strings.Contains(err.Error(), "\n") {
		t.Errorf("the error is not one line that names the file: %v", err)
	}
	return m, err
}

func TestReadsWhatPythonWrote(t *testing.T) {
	floats, blocks := referenceTensors()
	for _, version := range []byte{2, 3} { // the two differ only in allowing big-endian files
		data := readFile(t, referencePath)
		data[4] = version
		m, err := openBytes(t, data)
		if err != nil {
			t.Fatal(err)
		}
		if !reflect.DeepEqual(m.Meta, referenceMeta) {
			t.Errorf("keys:\n got %#v\nwant %#v", m.Meta, referenceMeta)
		}
		for name, want := range map[string]struct {
			layout string
			data   []byte
		}{"floats": {"F32 [3 2] 2", floats}, "blocks": {"Q8_0 [32 2 3] 6", blocks}} {
			tensor := m.Tensor(name)
			got := make([]byte, tensor.Size())
			if _, err := tensor.ReadAt(got, 0); err != nil || !bytes.Equal(got, want.data) {
				t.Errorf("%s: %v, %v", name, got, err)
			}
			if layout := fmt.Sprint(tensor.Type, tensor.Shape, tensor.Rows()); layout != want.layout {
				t.Errorf("%s is %s, want %s", name, layout, want.layout)
			}
		}
		if m.Tensor("absent") != nil {
			t.Error("found an absent tensor")
		}
	}
}

func TestWritesWhatPythonWrote(t *testing.T) {
	floats, blocks := referenceTensors()
	var got bytes.Buffer
	tensors := []Source{stored("floats", quant.F32, floats, 3, 2), stored("blocks", quant.Q8_0, blocks, 32, 2, 3)}
	err := Write(&got, referenceMeta, tensors)
	if want := readFile(t, referencePath); err != nil || !bytes.Equal(got.Bytes(), want) {
		t.Errorf("error %v\n got %q\nwant %q", err, got.Bytes(), want)
	}
}

func TestWriteRefuses(t *testing.T) {
	four := make([]byte, 4)
	sound := stored("a", quant.F32, four, 1)
	failing := Source{"a", quant.F32, []int{1}, func(io.Writer) error { return errors.New("no data") }}
	for want, c := range map[string]struct {
		meta    Metadata
		tensors []Source
	}{
		`key "n": GGUF cannot store a int`:    {meta: Metadata{"n": 1}},
		`key "n": GGUF cannot store a []int`:  {meta: Metadata{"n": []int{1}}},
		`key "n": GGUF cannot store a <nil>`:  {meta: Metadata{"n": nil}},
		`key "n": GGUF cannot store a string`: {meta: Metadata{"n": []any{"a"}}},
		"power of two":                        {meta: Metadata{keyAlignment: uint32(48)}},
		`"a": got 4 bytes, but F32 [2] takes`: {tensors: []Source{stored("a", quant.F32, four, 2)}},
		`"a" appears twice`:                   {tensors: []Source{sound, sound}},
		"not whole Q8_0 blocks":               {tensors: []Source{stored("a", quant.Q8_0, four, 33)}},
		`"a" has 0 dimensions`:                {tensors: []Source{stored("a", quant.F32, four)}},
		`tensor "a": no data`:                 {tensors: []Source{failing}},
	} {
		if err := Write(io.Discard, c.meta, c.tensors); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTensorReadsStayInside(t *testing.T) {
	m, err := openBytes(t, readFile(t, referencePath))
	if err != nil {
		t.Fatal(err)
	}
	floats, buf := m.Tensor("floats"), make([]byte, 4)
	if _, err := floats.ReadAt(buf, 20); err != nil || math.Float32frombits(le.Uint32(buf)) != 6 {
		t.Errorf("the last value: %v, %v", buf, err)
	}
	for _, off := range []int64{-1, 21, math.MaxInt64} {
		if _, err := floats.ReadAt(buf, off); err == nil {
			t.Errorf("read at %d of a tensor of 24 bytes", off)
		}
	}
}

func TestGetters(t *testing.T) {
	m := referenceMeta
	show := func(v any, ok bool) string {
		if !ok {
			return "no"
		}
		return fmt.Sprint(v)
	}
	for i, c := range [][2]string{
		{show(m.Int("uint8")), "255"},
		{show(m.Int("int16")), "-32768"},
		{show(m.Int("uint64")), "no"},
		{show(m.Int("float32")), "no"},
		{show(m.Int("int8s")), "no"},
		{show(m.Int("absent")), "no"},
		{show(m.Float("float32")), "0.5"},
		{show(m.Float("uint16")), "65535"},
		{show(m.Float("string")), "no"},
		{show(m.Bool("bool")), "true"},
		{show(m.Bool("uint8")), "no"},
		{show(m.String("string")), "żółw"},
		{show(m.String("strings")), "no"},
		{show(m.Ints("uint32s")), "[4294967295 1]"},
		{show(m.Ints("uint64s")), "no"},
		{show(m.Ints("uint32")), "no"},
		{show(m.Ints("nested")), "no"},
		{show(m.Uint64s("uint64s")), "[18446744073709551615 1]"},
		{show(m.Uint64s("uint8s")), "[255 1]"},
		{show(m.Uint64s("int8s")), "no"},
		{show(m.Floats("float64s")), "[0.1 -3]"},
		{show(m.Floats("absent")), "no"},
		{show(m.Bools("bools")), "[true false]"},
		{show(m.Strings("strings")), "[żółw ]"},
	} {
		if c[0] != c[1] {
			t.Errorf("case %d: got %s, want %s", i, c[0], c[1])
		}
	}
}
