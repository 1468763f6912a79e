package safetensors

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"strata/internal/files/storage"
)

func file(header, data string) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + data
}

// one returns a file with a single tensor and 4 bytes of data.
func one(name, dtype, shape, offsets string) string {
	return file(`{"`+name+`": {"dtype": "`+dtype+`", "shape": `+shape+`, "data_offsets": `+offsets+`}}`, "1234")
}

var sound = file(`{"__metadata__": {"format": "pt"},
	"b": {"dtype": "F32", "shape": [], "data_offsets": [0, 4]},
	"empty": {"dtype": "I64", "shape": [3, 0], "data_offsets": [4, 4]},
	"a": {"dtype": "BF16", "shape": [1, 3], "data_offsets": [4, 10]}}  `, "0123456789")

var corrupt = map[string]string{
	"only 0 bytes":                  "",
	"Git LFS pointer":               "version https://git-lfs.github.com/spec/v1\n",
	"not a safetensors file":        "<!DOCTYPE html><html>",
	"ends inside its header":        sound[:40],
	`"a" lacks its last 2 bytes`:    sound[:len(sound)-2],
	"last 1 bytes belong to no":     sound + "x",
	"corrupt safetensors header":    file("{]", ""),
	`unknown type "F13"`:            one("t", "F13", "[1]", "[0, 4]"),
	"absurd dimension -1":           one("t", "F32", "[-1, -1]", "[0, 4]"),
	"absurd dimension 4294967296":   one("t", "F32", "[4294967296, 4294967296]", "[0, 0]"),
	"has 4 bytes, but its shape":    one("t", "F32", "[2]", "[0, 4]"),
	"data_offsets is not a range":   one("t", "F32", "[1]", "[4, 0]"),
	"lacks its last 999999999996":   one("t", "U8", "[1000000000000]", "[0, 1000000000000]"),
	`"t" begins at offset 2, not 0`: one("t", "F16", "[1]", "[2, 4]"),
	`"b" begins at offset 0, not 2`: file(`{"a": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]},
		"b": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]}}`, "12"),
}

func open(t *testing.T, files map[string]string) (*Checkpoint, error) {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	c, err := Open(storage.FS{}, dir)
	if err == nil {
		t.Cleanup(func() { _ = c.Close() })
	}
	return c, err
}

func TestOpen(t *testing.T) {
	for name, files := range map[string]map[string]string{
		"one file": {singleName: sound},
		"shards": {
			indexName: `{"weight_map": {"a": "2", "b": "2", "c": "1"}}`,
			"1":       one("c", "F16", "[2]", "[0, 4]"),
			"2":       sound,
		},
	} {
		c, err := open(t, files)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		a := c.Tensors["a"]
		data, err := io.ReadAll(a)
		if a.DType != "BF16" || !slices.Equal(a.Shape, []int{1, 3}) || string(data) != "456789" || err != nil {
			t.Errorf("%s: a is %s %v %q, %v", name, a.DType, a.Shape, data, err)
		}
		if (c.Tensors["c"] != nil) != (name == "shards") || c.Tensors["empty"].Size() != 0 {
			t.Errorf("%s: has the tensors %v", name, c.Tensors)
		}
	}
}

func TestBadFiles(t *testing.T) {
	index := func(shards string) string { return `{"weight_map": {` + shards + `}}` }
	tests := map[string]map[string]string{
		"has neither":                 {},
		"index.json: unexpected end":  {indexName: "{"},
		"lists no tensors":            {indexName: "{}"},
		"outside the checkpoint":      {indexName: index(`"a": "../1"`)},
		"second.safetensors":          {indexName: index(`"a": "1", "c": "second.safetensors"`), "1": sound},
		`tensor "c", which 1 lacks`:   {indexName: index(`"a": "1", "c": "1"`), "1": sound},
		`"b" is also in another shar`: {indexName: index(`"a": "1", "b": "2"`), "1": sound, "2": sound},
	}
	for want, content := range corrupt {
		tests[want] = map[string]string{singleName: content}
	}
	for want, files := range tests {
		if _, err := open(t, files); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
}

type memoryFile struct{ *bytes.Reader }

func (memoryFile) Name() string { return "memory" }

func TestEveryCutIsNoticed(t *testing.T) {
	for size := 1; size < len(sound); size++ {
		if _, err := readHeader(memoryFile{bytes.NewReader([]byte(sound[:size]))}); !errors.Is(err, storage.ErrCutOff) {
			t.Errorf("at %d bytes: got error %v", size, err)
		}
	}
}

func FuzzHeader(f *testing.F) {
	f.Add([]byte(sound))
	for _, content := range corrupt {
		f.Add([]byte(content))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		tensors, err := readHeader(memoryFile{bytes.NewReader(content)})
		if err != nil {
			if strings.Contains(err.Error(), "\n") {
				t.Errorf("the error has several lines: %q", err)
			}
			return
		}
		var all []byte
		for _, tensor := range tensors {
			bits := dtypeBits[tensor.DType]
			for _, n := range tensor.Shape {
				bits *= int64(n)
			}
			data, err := io.ReadAll(tensor)
			if err != nil || int64(len(data))*8 != bits {
				t.Fatalf("%s %v has %d bytes, %v", tensor.DType, tensor.Shape, len(data), err)
			}
			all = append(all, data...)
		}
		if !bytes.Equal(all, content[lengthSize+binary.LittleEndian.Uint64(content):]) {
			t.Error("the tensors are not the file's data")
		}
	})
}
