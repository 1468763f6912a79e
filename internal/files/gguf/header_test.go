package gguf

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"

	"strata/internal/files/storage"
)

// raw spells out a file field by field: an int is 64 bits, and a string has its length before it.
func raw(fields ...any) (b []byte) {
	for _, field := range fields {
		switch field := field.(type) {
		case int:
			b = le.AppendUint64(b, uint64(field))
		case string:
			b = append(le.AppendUint64(b, uint64(len(field))), field...)
		default:
			b, _ = binary.Append(b, le, field)
		}
	}
	return b
}

type u32 = uint32

// rawFile has the given counts and fields, then 256 bytes for padding and data.
func rawFile(tensors, keys int, fields ...any) []byte {
	return raw([]byte("GGUF"), u32(3), tensors, keys, raw(fields...), make([]byte, 256))
}

// badFiles gives a file for each message.
func badFiles(tb testing.TB) map[string][]byte {
	tb.Helper()
	deep := bytes.Repeat(raw(u32(9), 1), 100)
	const pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:5af571cb\nsize 269060552\n"
	return map[string][]byte{
		"is empty":                      {},
		"Git LFS pointer":               []byte(pointer),
		"an HTML page":                  []byte("\n<!DOCTYPE html><html></html>"),
		"JSON text":                     []byte(`{"error":"Entry not found"}`),
		"a safetensors file":            raw(`{"a":{"dtype":"F32","shape":[0],"data_offsets":[0,0]}}`),
		"a GGML file":                   raw([]byte("tjgg"), u32(3)),
		`starts with "PK\x03\x04"`:      []byte("PK\x03\x04\x00\x00\x08\x08\x00\x00"),
		`starts with "\x00\x00\x00\x00`: make([]byte, 100),
		"big-endian":                    readFile(tb, "testdata/big-endian.gguf"),
		"version 1 is not supported":    raw([]byte("GGUF"), u32(1), 0, 0),
		"version 4 is not supported":    raw([]byte("GGUF"), u32(4), 0, 0),

		"claims 18446744073709551615 tensors":          rawFile(-1, 0),
		"claims 1000000 tensors":                       rawFile(1e6, 0),
		"claims 1099511627776 keys":                    rawFile(0, 1<<40),
		"the list of keys claims 200000000 bytes":      rawFile(0, 1, int(2e8)),
		`key "k" claims 9223372036854775807 bytes`:     rawFile(0, 1, "k", u32(8), 1<<63-1),
		`key "k" claims 2305843009213693952 values`:    rawFile(0, 1, "k", u32(9), u32(10), 1<<61), // times 8 is 0
		`key "k" claims 30000000 values`:               rawFile(0, 1, "k", u32(9), u32(10), int(3e7)),
		`key "k" claims 30000000 strings`:              rawFile(0, 1, "k", u32(9), u32(8), int(3e7)),
		`key "k" claims 20000000 arrays`:               rawFile(0, 1, "k", u32(9), u32(9), int(2e7)),
		`key "k" nests more than`:                      rawFile(0, 1, "k", u32(9), deep),
		`key "a\nb" has the unknown value type 13`:     rawFile(0, 1, "a\nb", u32(13)),
		`key "k" appears twice`:                        rawFile(0, 2, "k", u32(4), u32(1), "k", u32(4), u32(1)),
		"corrupt: general.alignment is not":            rawFile(0, 1, keyAlignment, u32(4), u32(0)),
		"general.alignment is not a 32-bit":            rawFile(0, 1, keyAlignment, u32(10), 1<<62),
		"power of two":                                 rawFile(0, 1, keyAlignment, u32(8), "32"),
		`tensor "t" is stored as MXFP4 (type 39)`:      rawFile(1, 0, "t", u32(1), 32, u32(39), 0),
		`tensor "t" is stored as type 1000`:            rawFile(1, 0, "t", u32(1), 32, u32(1000), 0),
		`tensor "t" has 4000000000 dimensions`:         rawFile(1, 0, "t", u32(4e9)),
		"rows of 48 values, which are not whole Q8_0":  rawFile(1, 0, "t", u32(2), 48, 2, u32(8), 0),
		"impossible shape [4294967296 4294967296]":     rawFile(1, 0, "t", u32(2), 1<<32, 1<<32, u32(0), 0),
		"impossible shape [0 4611686018427387904]":     rawFile(1, 0, "t", u32(2), 0, 1<<62, u32(0), 0),
		"impossible shape [-1]":                        rawFile(1, 0, "t", u32(1), -1, u32(0), 0),
		"impossible offset 18446744073709551584":       rawFile(1, 0, "t", u32(1), 8, u32(0), -32),
		"it has 313 bytes and its tensors need 1120":   rawFile(1, 0, "t", u32(1), 8, u32(0), 1024),
		`"t" does not start at a multiple of 32 bytes`: rawFile(1, 0, "t", u32(1), 8, u32(0), 4),

		"claims to be shard 3 of 2": rawFile(0, 2,
			keyShardIndex, u32(2), uint16(2),
			keyShardCount, u32(2), uint16(2)),
		`tensors "a" and "b" overlap`: rawFile(2, 0,
			"a", u32(1), 9, u32(0), 0,
			"b", u32(1), 8, u32(0), 32),
		`the file is corrupt: tensor "t" appears twice`: rawFile(2, 0,
			"t", u32(1), 8, u32(0), 0,
			"t", u32(1), 8, u32(0), 32),
	}
}

func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestBadFiles(t *testing.T) {
	for want, data := range badFiles(t) {
		var err error
		allocated := allocatedBy(func() { _, err = openBytes(t, data) })
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
		if allocated > 1<<20 {
			t.Errorf("%s: allocated %d bytes for a file of %d", want, allocated, len(data))
		}
	}
}

func TestUnusualButValidTensors(t *testing.T) {
	m, err := openBytes(t, rawFile(3, 0,
		"out of order", u32(1), 8, u32(0), 64,
		"scalar", u32(0), u32(0), 0,
		"empty", u32(2), 32, 0, u32(8), 64))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, tensor := range m.Tensors {
		got = append(got, fmt.Sprint(tensor.Shape, tensor.Size(), tensor.Offset))
	}
	if want := []string{"[8] 32 224", "[1] 4 160", "[32 0] 0 224"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// memoryFile is data followed by zeros up to size. It counts its reads.
type memoryFile struct {
	data  []byte
	size  int64
	reads int
}

func inMemory(data []byte) *memoryFile { return &memoryFile{data: data, size: int64(len(data))} }

func (f *memoryFile) Name() string { return "memory" }
func (f *memoryFile) Size() int64  { return f.size }

func (f *memoryFile) ReadAt(p []byte, off int64) (int, error) {
	if off+int64(len(p)) > f.size {
		return 0, io.EOF
	}
	f.reads++
	clear(p[copy(p, f.data[min(off, int64(len(f.data))):]):])
	return len(p), nil
}

func TestEveryCutIsReported(t *testing.T) {
	data := readFile(t, referencePath)
	const lastPadding = 256 - 6*34
	for n := 1; n <= len(data); n++ {
		_, _, err := readHeader(inMemory(data[:n]))
		if whole := n >= len(data)-lastPadding; whole && err != nil || !whole && !errors.Is(err, storage.ErrCutOff) {
			t.Fatalf("%d of %d bytes: %v", n, len(data), err)
		}
	}
}

func TestDamagedLengthDoesNotReadTheWeights(t *testing.T) {
	file := &memoryFile{data: rawFile(0, 1, "k", u32(8), 30<<30), size: 40 << 30}
	if _, _, err := readHeader(file); err == nil || !strings.Contains(err.Error(), "corrupt") || file.reads != 1 {
		t.Errorf("%v after %d reads", err, file.reads)
	}
}

// largeVocabulary is a file with as many tokens and merges as Qwen3.8 has.
func largeVocabulary(tb testing.TB) (*memoryFile, []string) {
	tb.Helper()
	tokens := make([]string, 248320)
	for i := range tokens {
		tokens[i] = fmt.Sprint("Ġtoken", i)
	}
	var b bytes.Buffer
	meta := Metadata{"tokens": tokens, "merges": tokens, "types": make([]int32, len(tokens))}
	if err := Write(&b, meta, nil); err != nil {
		tb.Fatal(err)
	}
	return &memoryFile{data: b.Bytes(), size: 40 << 30}, tokens
}

func TestLargeVocabularyTakesFewReads(t *testing.T) {
	file, tokens := largeVocabulary(t)
	meta, _, err := readHeader(file)
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := meta.Strings("tokens"); !slices.Equal(got, tokens) {
		t.Error("the tokens differ")
	}
	if file.reads > 5 {
		t.Errorf("%d reads for %d bytes", file.reads, len(file.data))
	}
}

func BenchmarkLargeVocabulary(b *testing.B) {
	file, _ := largeVocabulary(b)
	b.SetBytes(int64(len(file.data)))
	b.ReportAllocs()
	for b.Loop() {
		if _, _, err := readHeader(file); err != nil {
			b.Fatal(err)
		}
	}
}

// FuzzHeader checks the package's promises on any bytes, and that keys survive being written back.
func FuzzHeader(f *testing.F) {
	f.Add(readFile(f, referencePath))
	bad := badFiles(f)
	for _, name := range slices.Sorted(maps.Keys(bad)) {
		f.Add(bad[name])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		meta, tensors, err := readHeader(inMemory(data))
		if err != nil {
			if message := err.Error(); !strings.HasPrefix(message, "memory: ") || strings.ContainsAny(message, "\r\n") {
				t.Fatalf("not one line that names the file: %q", message)
			}
			return
		}
		for _, tensor := range tensors {
			if tensor.Offset <= 0 || tensor.Size() < 0 || tensor.Offset+tensor.Size() > int64(len(data)) {
				t.Fatalf("%+v lies outside %d bytes", tensor, len(data))
			}
		}
		written, _, err := encodeHeader(meta, nil, defaultAlignment)
		if err != nil {
			t.Fatal(err)
		}
		again, _, err := readHeader(inMemory(written))
		if err != nil || fmt.Sprintf("%#v", again) != fmt.Sprintf("%#v", meta) { // DeepEqual would trip over NaN
			t.Fatalf("%#v came back as %#v, %v", meta, again, err)
		}
	})
}
