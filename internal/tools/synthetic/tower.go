package synthetic

import (
	"fmt"

	"strata/internal/files/gguf"
	"strata/internal/files/quant"
	"strata/internal/files/storage"
)

// The shape of Flash-Next's vision tower, which all its releases share.
const (
	towerLayers    = 27
	towerWidth     = 1152
	towerInner     = 4304
	towerHeads     = 16
	towerPatchSide = 16
	towerMergeSide = 2
	towerTableSide = 48
)

// Tower is Flash-Next's vision tower with random weights, in the layout and types of its BF16 mmproj file.
type Tower struct {
	// Model has that one file, and can write it.
	Model
	// Width is that of the text model.
	Width int
}

// NewTower makes a tower of up to so many layers.
func NewTower(layers int) (*Tower, error) {
	layers = min(layers, towerLayers)
	b := towerKeys(layers)
	patchShape := []int{towerPatchSide, towerPatchSide, 3, towerWidth}
	for _, name := range []string{"v.patch_embd.weight", "v.patch_embd.weight.1"} {
		b.tensors = append(b.tensors, randomTensor(name, quant.F32, 0.5/towerPatchSide, patchShape))
	}
	b.constant("v.patch_embd.bias", 0, towerWidth)
	b.lookUpTable("v.position_embd", quant.F32, towerWidth, towerTableSide*towerTableSide)
	for layer := range layers {
		prefix := fmt.Sprintf("v.blk.%d.", layer)
		b.layerNorm(prefix + "ln1")
		b.linear(prefix+"attn_qkv", 1, towerWidth, 3*towerWidth)
		b.linear(prefix+"attn_out", mixerGain, towerWidth, towerWidth)
		b.layerNorm(prefix + "ln2")
		b.linear(prefix+"ffn_up", 1, towerWidth, towerInner)
		b.linear(prefix+"ffn_down", 1, towerInner, towerWidth)
	}
	const joined = towerMergeSide * towerMergeSide * towerWidth
	b.layerNorm("v.post_ln")
	b.linear("mm.0", 1, joined, joined)
	b.linear("mm.2", 1, joined, flashNextShape.width)

	f, err := newFile(fmt.Sprintf("mmproj-synthetic-%d-layers.gguf", layers), b.meta, b.tensors)
	if err != nil {
		return nil, err
	}
	m := Model{Release: family + "'s vision tower", Layers: layers, shards: []*file{f}}
	return &Tower{m, flashNextShape.width}, nil
}

func towerKeys(layers int) *builder {
	b := &builder{architecture: "clip.vision", meta: gguf.Metadata{
		"general.architecture":    "clip",
		"general.type":            "mmproj",
		"clip.projector_type":     "qwen3vl_merger",
		"clip.has_vision_encoder": true,
		"clip.use_gelu":           true,
	}}
	b.set("attention.layer_norm_epsilon", float32(1e-6))
	b.set("image_mean", []float32{0.5, 0.5, 0.5})
	b.set("image_std", []float32{0.5, 0.5, 0.5})
	b.set("is_deepstack_layers", make([]bool, layers))
	b.setCounts(map[string]int{
		"block_count":          layers,
		"embedding_length":     towerWidth,
		"feed_forward_length":  towerInner,
		"attention.head_count": towerHeads,
		"projection_dim":       flashNextShape.width,
		"patch_size":           towerPatchSide,
		"spatial_merge_size":   towerMergeSide,
		"image_size":           towerPatchSide * towerTableSide,
	})
	return b
}

func (b *builder) layerNorm(name string) {
	b.norm(name, towerWidth)
	b.constant(name+".bias", 0, towerWidth)
}

func (b *builder) linear(name string, gain float64, cols, rows int) {
	b.matrix(name, quant.BF16, gain, cols, rows)
	b.constant(name+".bias", 0, rows)
}

// Mount returns a file system with the tower, and its path there.
func (t *Tower) Mount(fsys storage.FS) (storage.FS, string) {
	f := t.shards[0]
	fsys.Generated = map[string]storage.Contents{f.name: f}
	return fsys, f.name
}
