// Package modeltest gives tests the tiny models of testdata, with transformers' outputs for them.
package modeltest

import (
	"encoding/binary"
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"strata/internal/contract"
)

// Architectures have a fixture each.
var Architectures = []string{"qwen4exp", "qwen35moe", "qwen35", "qwen3", "llama"}

// Tolerances for logits and log-probabilities, by the type of the key/value cache.
const (
	ToleranceF32 = 1e-3
	ToleranceF16 = 5e-2
)

// Fixture is a model and its reference outputs.
type Fixture struct {
	Path    string
	Cases   map[string]Case
	Prompts []Case
	// DraftPath is the file with the draft layer, if there is one, and MTP has that layer's cases.
	DraftPath string
	MTP       struct{ Whole map[string]Case }

	floats []byte
}

// Case is some tokens and what the model makes of them. Only qwen4exp has more than logits.
type Case struct {
	Tokens       []int32
	Pictures     []contract.Picture `json:"-"`
	Logits       Array
	Greedy       []int32
	Top5IDs      [][]int32   `json:"top5_ids"`
	Top5Logprobs [][]float32 `json:"top5_logprobs"`
	FirstRow     int         `json:"first_row"`
	TableRows    [][]int64   `json:"ple_rows"`
}

// Array is the place of some reference values.
type Array struct {
	Offset int
	Shape  []int
}

func testdata() string {
	_, thisFile, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(thisFile), "..", "..", "..", "..", "testdata")
}

// Load reads an architecture's fixture.
func Load(tb testing.TB, architecture string) *Fixture {
	tb.Helper()
	folder := filepath.Join(testdata(), architecture+"-tiny")
	f := &Fixture{Path: filepath.Join(folder, "model.gguf")}
	if architecture == "qwen4exp" {
		f.Path = filepath.Join(folder, "qwen4exp-tiny-00001-of-00002.gguf")
		f.DraftPath = filepath.Join(folder, "mtp-qwen4exp-tiny.gguf")
	}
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
