package gguf_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"strata/internal/files/gguf"
	"strata/internal/files/gguf/gguftest"
	"strata/internal/files/quant"
	"strata/internal/files/storage"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPublishedShards(t *testing.T) {
	const pattern = "../../../testdata/qwen4exp-tiny/qwen4exp-tiny-0000%d-of-00002.gguf"
	first, second := fmt.Sprintf(pattern, 1), fmt.Sprintf(pattern, 2)
	for _, path := range []string{first, second} {
		m := gguftest.Open(t, path)
		arch, _ := m.Meta.String("general.architecture")
		table := m.Tensor("per_layer_token_embd.weight")
		got := fmt.Sprintln(m.Path, arch, len(m.Tensors), table.File.Name(), table.Shape, table.Offset)
		if want := fmt.Sprintln(first, "qwen4exp", 214, second, "[24 1152]", 192); got != want {
			t.Errorf(" got %swant %s", got, want)
		}
	}
	alone, err := gguf.OpenFile(storage.FS{}, second)
	must(t, err)
	defer alone.Close()
	if len(alone.Tensors) != 1 {
		t.Errorf("the second shard alone has %d tensors", len(alone.Tensors))
	}
}

func TestAnyArrangement(t *testing.T) {
	random := rapid.Custom(func(r *rapid.T) []*gguftest.Tensor {
		tensors := make([]*gguftest.Tensor, rapid.IntRange(0, 6).Draw(r, "tensors"))
		for i := range tensors {
			typ := rapid.SampledFrom(quant.Types()).Draw(r, "type")
			blocks, rows := rapid.IntRange(1, 3).Draw(r, "blocks"), rapid.IntRange(1, 3).Draw(r, "rows")
			size := blocks * rows * typ.BlockBytes()
			tensors[i] = &gguftest.Tensor{
				Name: fmt.Sprint("t", i), Type: typ, Shape: []int{blocks * typ.BlockValues(), rows},
				Data: rapid.SliceOfN(rapid.Byte(), size, size).Draw(r, "data"),
			}
		}
		return tensors
	})
	for seed := range 40 {
		tensors, count := random.Example(seed), 1+seed%4
		meta := gguf.Metadata{"general.name": "split", "general.alignment": uint32(8 << (seed % 7))}
		model := gguftest.New(t, meta, tensors...)
		for _, path := range model.WriteShards(count, func(t *gguftest.Tensor) int { return int(t.Data[0]) % count }) {
			got := gguftest.Load(t, path)
			if got.Meta["general.name"] != "split" || len(got.Tensors) != len(tensors) {
				t.Fatalf("seed %d: %v with %d tensors", seed, got.Meta, len(got.Tensors))
			}
			for _, want := range tensors {
				if !bytes.Equal(got.Tensor(want.Name).Data, want.Data) {
					t.Fatalf("seed %d: %s differs", seed, want.Name)
				}
			}
		}
	}
}

// shards writes a model whose first shard has keys alone. Each argument lists a later shard's tensors, by letter.
func shards(t *testing.T, tensors ...string) []string {
	t.Helper()
	model, shardOf := gguftest.New(t, gguf.Metadata{"general.architecture": "llama"}), map[string]int{}
	for i, names := range tensors {
		for name := range strings.SplitSeq(names, "") {
			shardOf[name] = i + 1
			tensor := &gguftest.Tensor{Name: name, Type: quant.F32, Shape: []int{8}, Data: make([]byte, 32)}
			model.Tensors = append(model.Tensors, tensor)
		}
	}
	return model.WriteShards(len(tensors)+1, func(t *gguftest.Tensor) int { return shardOf[t.Name] })
}

func TestShardsAsLinksToBlobs(t *testing.T) {
	paths, blobs := shards(t, "a", "b"), t.TempDir()
	for i, path := range paths {
		blob := filepath.Join(blobs, fmt.Sprint(i))
		must(t, os.Rename(path, blob))
		if err := os.Symlink(blob, path); err != nil && os.Getenv("CI") != "true" {
			t.Skip(err)
		}
	}
	if m := gguftest.Open(t, paths[1]); len(m.Tensors) != 2 {
		t.Errorf("%d tensors", len(m.Tensors))
	}
}

func TestShardSharedBetweenModels(t *testing.T) {
	paths := shards(t, "a", "t")
	must(t, os.Rename(shards(t, "abc", "t")[2], paths[2]))
	if m := gguftest.Open(t, paths[2]); len(m.Tensors) != 2 {
		t.Errorf("%d tensors", len(m.Tensors))
	}
}

func TestBadShards(t *testing.T) {
	replaceLast := func(with string) func([]string) error {
		return func(paths []string) error { return os.Rename(with, paths[2]) }
	}
	foreign := gguftest.New(t, gguf.Metadata{
		"general.architecture": "qwen3", "split.no": uint16(2), "split.count": uint16(3),
	})
	for _, c := range []struct {
		damage func(paths []string) error
		blamed int
		want   string
	}{
		{func(p []string) error { return os.Remove(p[0]) }, 0, "shard 1 of 3 is missing"},
		{func(p []string) error { return os.Remove(p[2]) }, 2, "shard 3 of 3 is missing"},
		{func(p []string) error { return os.Truncate(p[2], 170) }, 2, "cut off"},
		{replaceLast(shards(t, "a", "b")[1]), 2, "this is shard 2 of 3, not 3 of 3"},
		{replaceLast(shards(t, "a", "b", "c")[2]), 2, "this is shard 3 of 4, not 3 of 3"},
		{replaceLast(gguftest.New(t, nil).Write()), 2, "this is shard 1 of 1, not 3 of 3"},
		{replaceLast(shards(t, "b", "a")[2]), 2, `tensor "a" is also in`},
		{replaceLast(shards(t, "a", "bc")[2]), 0, "has 2 tensors but its shards hold 3"},
		{replaceLast(foreign.Write()), 2, `its architecture is "qwen3", not "llama"`},
	} {
		paths := shards(t, "a", "b")
		must(t, c.damage(paths))
		_, err := gguf.Open(storage.FS{}, paths[1])
		if err == nil || !strings.HasPrefix(err.Error(), paths[c.blamed]+": ") ||
			!strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %s: %s", err, paths[c.blamed], c.want)
		}
	}
}

func TestRenamedShard(t *testing.T) {
	renamed := filepath.Join(t.TempDir(), "model.gguf")
	must(t, os.Rename(shards(t, "a")[1], renamed))
	_, err := gguf.Open(storage.FS{}, renamed)
	if err == nil || !strings.Contains(err.Error(), "must end in -00002-of-00002.gguf") {
		t.Error(err)
	}
}
