package tower_test

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	"strata/internal/engine/tower"
	"strata/internal/engine/tower/towertest"
	"strata/internal/files/gguf"
	"strata/internal/files/gguf/gguftest"
	"strata/internal/files/quant"
	"strata/internal/files/storage"
	"strata/internal/tools/synthetic"
)

// store takes F32 or F16, which hold all of the tiny tower's values exactly.
func store(t *gguftest.Tensor, kind quant.Type, values []float32) {
	t.Type = kind
	if kind == quant.F32 {
		t.Data = must(binary.Append(nil, binary.LittleEndian, values))
		return
	}
	t.Data = nil
	for _, v := range values {
		t.Data = binary.LittleEndian.AppendUint16(t.Data, quant.ToHalf(v))
	}
}

func TestF16AndF32FilesMatchTransformers(t *testing.T) {
	f := towertest.Load(t)
	for _, kind := range []quant.Type{quant.F16, quant.F32} {
		m := gguftest.Load(t, f.Path)
		for _, tensor := range m.Tensors {
			if len(tensor.Shape) > 1 {
				store(tensor, kind, valuesOf(tensor))
			}
		}
		f.Check(t, fastDevice(t), m.Write(), towertest.ToleranceF32)
	}
}

// asOllamaStoresIt follows ollama's convert/convert_qwen3next.go: the checkpoint's names, attention's three products
// apart, and the convolution whole. The published files have none of the optional keys.
func asOllamaStoresIt(t *testing.T, m *gguftest.Model) *gguftest.Model {
	t.Helper()
	out := gguftest.New(t, gguf.Metadata{
		"general.architecture":                   "qwen35",
		"qwen35.vision.deepstack_visual_indexes": []int32{},
	}, &gguftest.Tensor{Name: "blk.0.attn_norm.weight", Shape: []int{8}, Data: make([]byte, 32)})
	for _, key := range []string{"block_count", "embedding_length", "attention.head_count", "patch_size"} {
		out.Meta["qwen35.vision."+key] = m.Meta["clip.vision."+key]
	}
	convolution, second := m.Tensor("v.patch_embd.weight"), valuesOf(m.Remove("v.patch_embd.weight.1"))
	var both []float32
	for i, plane := range slices.Collect(slices.Chunk(valuesOf(convolution), 256)) {
		both = append(append(both, plane...), second[256*i:][:256]...)
	}
	store(convolution, quant.F16, both)
	convolution.Shape = []int{16, 16, 2, 3 * 160}

	rename := strings.NewReplacer("patch_embd", "patch_embed", "position_embd", "pos_embed", "ln1", "norm1",
		"ln2", "norm2", "ffn_up", "mlp.linear_fc1", "ffn_down", "mlp.linear_fc2", "post_ln", "merger.norm",
		"mm.0", "v.merger.linear_fc1", "mm.2", "v.merger.linear_fc2")
	for _, tensor := range m.Tensors {
		tensor.Name = rename.Replace(tensor.Name)
		if !strings.Contains(tensor.Name, "attn_qkv") {
			out.Tensors = append(out.Tensors, tensor)
			continue
		}
		tensor.Shape[len(tensor.Shape)-1] /= 3
		for i, data := range slices.Collect(slices.Chunk(tensor.Data, len(tensor.Data)/3)) {
			name := strings.Replace(tensor.Name, "qkv", "qkv"[i:i+1], 1)
			out.Tensors = append(out.Tensors,
				&gguftest.Tensor{Name: name, Type: tensor.Type, Shape: tensor.Shape, Data: data})
		}
	}
	return out
}

func TestATowerInOllamasModelFileMatchesTransformers(t *testing.T) {
	f := towertest.Load(t)
	f.Check(t, fastDevice(t), asOllamaStoresIt(t, gguftest.Load(t, f.Path)).Write(), towertest.ToleranceF32)
}

func TestAFileThatWouldRunWronglyIsRefused(t *testing.T) {
	set := func(key string, value any) func(*gguftest.Model) {
		return func(m *gguftest.Model) { m.Meta[key] = value }
	}
	remove := func(name string) func(*gguftest.Model) { return func(m *gguftest.Model) { m.Remove(name) } }
	for want, change := range map[string]func(*gguftest.Model){
		`projector type is "gemma3"`:  set("clip.projector_type", "gemma3"),
		"has deepstack layers":        set("clip.vision.is_deepstack_layers", []bool{false, true, false}),
		"activation is not GELU":      set("clip.use_gelu", false),
		"holds no vision tower":       set("general.architecture", "qwen35"),
		"patch_size is missing, or":   set("clip.vision.patch_size", "16"),
		"head_count is 0":             set("clip.vision.attention.head_count", uint32(0)),
		"160, is not 3 heads":         set("clip.vision.attention.head_count", uint32(3)),
		"image_std is [1 0 1]":        set("clip.vision.image_std", []float32{1, 0, 1}),
		"image_mean is not 3 numbers": set("clip.vision.image_mean", []float32{1}),
		"epsilon is not a positive":   set("clip.vision.attention.layer_norm_epsilon", float32(-1)),

		"v.blk.3.ln1.weight is missing":                set("clip.vision.block_count", uint32(60000)),
		`the tensor "v.blk.2.`:                         set("clip.vision.block_count", uint32(2)),
		"has the shape [640 640], not [1440 640]":      set("clip.vision.spatial_merge_size", uint32(3)),
		"has the shape [16 16 3 160], not [14 14 3 16": set("clip.vision.patch_size", uint32(14)),
		"v.blk.1.attn_qkv.bias is missing":             remove("v.blk.1.attn_qkv.bias"),
		"v.patch_embd.weight.1 is missing":             remove("v.patch_embd.weight.1"),
		"v.position_embd.weight is missing":            remove("v.position_embd.weight"),
		"mm.2.weight is missing":                       remove("mm.2.weight"),

		`"v.pre_ln.weight" would change`: func(m *gguftest.Model) {
			extra := *m.Tensor("v.post_ln.weight")
			extra.Name = "v.pre_ln.weight"
			m.Tensors = append(m.Tensors, &extra)
		},
		"its embeddings have 48 numbers, and the model's have 96": func(m *gguftest.Model) {
			for _, name := range []string{"mm.2.weight", "mm.2.bias"} {
				tensor := m.Tensor(name)
				tensor.Shape[len(tensor.Shape)-1] /= 2
				tensor.Data = tensor.Data[:len(tensor.Data)/2]
			}
		},
	} {
		m := gguftest.Load(t, towertest.Load(t).Path)
		change(m)
		path := m.Write()
		_, err := tower.Open(storage.FS{}, path, towertest.Width)
		if text := fmt.Sprint(err); !strings.HasPrefix(text, path+": ") || !strings.Contains(text, want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheReleasedTowersSizes(t *testing.T) {
	random := must(synthetic.NewTower(synthetic.MaxLayers))
	fsys, path := random.Mount(storage.FS{})
	description := must(tower.Open(fsys, path, 2560))
	defer description.Close()

	// The published file has 907,523,008 bytes of tensors. The convolution's two steps are held as one.
	const held = 907_523_008 - 4*768*1152
	if got := description.StoredBytes(); got != held {
		t.Errorf("%d stored bytes, not %d", got, held)
	}
	if got := description.WeightBytes() + 4*48*48*1152; got < held || got > held+1<<20 {
		t.Errorf("%d bytes for the weights and the position table, not about %d", got, held)
	}
	if flops := 2 * description.Work(1024); flops < 5.4e12 || flops > 5.6e12 {
		t.Errorf("%d operations for 1,024 tokens, not about 5.5e12", flops)
	}
	beyond := func(tokens int) int64 { return description.WorkspaceBytes(tokens) + description.HostBytes(tokens) }
	if beyond(1024) > 200e6 || beyond(16*1024) > 16*beyond(1024) {
		t.Errorf("%d bytes beyond the weights for 1,024 tokens, and %d for 16,384", beyond(1024), beyond(16*1024))
	}
}
