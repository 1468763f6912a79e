package converttest

import (
	"encoding/binary"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"strata/internal/files/gguf/gguftest"
	"strata/internal/files/quant"
)

// towerNames gives transformers' name for each part of an mmproj's.
var towerNames = strings.NewReplacer(
	"v.blk.", "blocks.", ".ln1.", ".norm1.", ".ln2.", ".norm2.", "attn_qkv", "attn.qkv", "attn_out", "attn.proj",
	"ffn_up", "mlp.linear_fc1", "ffn_down", "mlp.linear_fc2", "v.post_ln", "merger.norm", "mm.0", "merger.linear_fc1",
	"mm.2", "merger.linear_fc2", "v.position_embd", "pos_embed", "v.patch_embd", "patch_embed.proj",
)

type safetensor struct {
	DType   string `json:"dtype"`
	Shape   []int  `json:"shape"`
	Offsets [2]int `json:"data_offsets"`
}

// AddTower gives the checkpoint in dir the tower of an mmproj file, in BF16, as transformers would store it. If dir is
// empty, the checkpoint is a Flash-Next's with nothing else.
func AddTower(tb testing.TB, dir string, mmproj *gguftest.Model) {
	tb.Helper()
	entries, data := map[string]safetensor{}, []byte(nil)
	if old, err := os.ReadFile(filepath.Join(dir, "model.safetensors")); err == nil {
		end := 8 + binary.LittleEndian.Uint64(old)
		check(tb, json.Unmarshal(old[8:end], &entries))
		data = old[end:]
		delete(entries, "__metadata__")
	}
	kept := []byte{}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		e := entries[name]
		delete(entries, name)
		if !strings.Contains(name, "visual.") {
			kept = append(kept, data[e.Offsets[0]:e.Offsets[1]]...)
			entries[name] = safetensor{e.DType, e.Shape, [2]int{len(kept) - e.Offsets[1] + e.Offsets[0], len(kept)}}
		}
	}
	for _, t := range mmproj.Tensors {
		shape, values := slices.Clone(t.Shape), asBF16(t)
		slices.Reverse(shape)
		switch t.Name {
		case "v.patch_embd.weight.1":
			continue
		case "v.patch_embd.weight":
			values = interleave(values, asBF16(mmproj.Tensor(t.Name+".1")), 2*shape[2]*shape[3])
			shape = slices.Insert(shape, 2, 2)
		}
		entries["model.visual."+towerNames.Replace(t.Name)] = safetensor{
			"BF16", shape, [2]int{len(kept), len(kept) + len(values)},
		}
		kept = append(kept, values...)
	}
	header, err := json.Marshal(entries)
	check(tb, err)
	file := slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header, kept)
	check(tb, os.WriteFile(filepath.Join(dir, "model.safetensors"), file, 0o600))
	describeTower(tb, dir, mmproj)
}

func describeTower(tb testing.TB, dir string, mmproj *gguftest.Model) {
	tb.Helper()
	key := func(name string) any { return mmproj.Meta["clip.vision."+name] }
	config := map[string]any{"model_type": "qwen4_exp"}
	if old, err := os.ReadFile(filepath.Join(dir, "config.json")); err == nil {
		check(tb, json.Unmarshal(old, &config))
	}
	config["vision_config"] = map[string]any{
		"depth": key("block_count"), "hidden_size": key("embedding_length"), "num_heads": key("attention.head_count"),
		"intermediate_size": key("feed_forward_length"), "out_hidden_size": key("projection_dim"),
		"num_position_embeddings": mmproj.Tensor("v.position_embd.weight").Shape[1],
	}
	processor := map[string]any{
		"image_mean": key("image_mean"), "image_std": key("image_std"),
		"size": map[string]any{"shortest_edge": key("image_min_pixels"), "longest_edge": key("image_max_pixels")},
	}
	for name, value := range map[string]any{"config.json": config, "preprocessor_config.json": processor} {
		text, err := json.Marshal(value)
		check(tb, err)
		check(tb, os.WriteFile(filepath.Join(dir, name), text, 0o600))
	}
}

// asBF16 takes a tensor in BF16, or in F32 with values that BF16 holds exactly.
func asBF16(t *gguftest.Tensor) (data []byte) {
	if t.Type == quant.BF16 {
		return t.Data
	}
	for value := range slices.Chunk(t.Data, 4) {
		data = append(data, value[2:]...)
	}
	return data
}

func interleave(a, b []byte, piece int) (both []byte) {
	for at := 0; at < len(a); at += piece {
		both = append(append(both, a[at:at+piece]...), b[at:at+piece]...)
	}
	return both
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
