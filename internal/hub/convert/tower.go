package convert

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path/filepath"
	"strings"

	"strata/internal/files/gguf"
	"strata/internal/files/quant"
	"strata/internal/files/safetensors"
	"strata/internal/files/storage"
)

// ErrNoTower is the error for a checkpoint with none of a vision tower's tensors.
var ErrNoTower = errors.New("the checkpoint has no vision tower")

// ProcessorFiles say how pictures are prepared. A later one overrides an earlier one.
var ProcessorFiles = []string{"preprocessor_config.json", "processor_config.json"}

const (
	channels = 3
	// timeSteps is how many frames of a video a patch covers.
	timeSteps = 2
	// towerEpsilon is fixed in transformers' code.
	towerEpsilon = float32(1e-6)
)

// towerConfig is vision_config in config.json.
type towerConfig struct {
	Layers      int    `json:"depth"`
	Width       int    `json:"hidden_size"`
	FeedForward int    `json:"intermediate_size"`
	Heads       int    `json:"num_heads"`
	Activation  string `json:"hidden_act"`
	Patch       int    `json:"patch_size"`
	Merge       int    `json:"spatial_merge_size"`
	Positions   int    `json:"num_position_embeddings"`
	TextWidth   int    `json:"out_hidden_size"`
	Deepstack   []int  `json:"deepstack_visual_indexes"`
}

// processorConfig is the image processor's settings.
type processorConfig struct {
	Mean []float32 `json:"image_mean"`
	Std  []float32 `json:"image_std"`
	// Despite their names, the edges are counts of pixels.
	Size struct {
		Least uint32 `json:"shortest_edge"`
		Most  uint32 `json:"longest_edge"`
	} `json:"size"`
	MinPixels uint32 `json:"min_pixels"`
	MaxPixels uint32 `json:"max_pixels"`
}

// DescribesTower reports whether config.json is that of a model whose tower ImportTower knows.
func DescribesTower(configJSON []byte) bool {
	var c struct {
		ModelType string    `json:"model_type"`
		Vision    *struct{} `json:"vision_config"`
	}
	known := map[string]bool{"qwen3_5": true, "qwen3_5_moe": true, "qwen4_exp": true}
	return json.Unmarshal(configJSON, &c) == nil && known[c.ModelType] && c.Vision != nil
}

// ImportTower writes the vision tower of the checkpoint in dir to out, as an mmproj file in the checkpoint's precision.
func ImportTower(ctx context.Context, dir string, out io.Writer, o Options) error {
	path := filepath.Join(dir, "config.json")
	configJSON, err := safetensors.ReadFile(o.FS, path)
	if err != nil {
		return err
	}
	weights, err := safetensors.Open(o.FS, dir)
	if err != nil {
		return err
	}
	defer weights.Close()
	p := newTowerPlanner(weights.Tensors)
	if !DescribesTower(configJSON) || len(p.unclaimed) == 0 {
		return fmt.Errorf("%s: %w", dir, ErrNoTower)
	}
	c, err := parseTowerConfig(configJSON)
	if err != nil {
		return fmt.Errorf("%s: vision_config: %w", path, err)
	}
	processor, err := readProcessor(o.FS, dir)
	if err != nil {
		return err
	}
	tensors, err := layOutTower(c, p)
	if err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	o.Q8_0 = false
	return write(ctx, out, c.metadata(processor), tensors, "mm.2.weight", o)
}

func parseTowerConfig(configJSON []byte) (*towerConfig, error) {
	const activation = "gelu_pytorch_tanh"
	// These are transformers' defaults.
	c := &towerConfig{
		Layers: 27, Width: 1152, FeedForward: 4304, Heads: 16, Activation: activation, Patch: 16, Merge: 2,
		Positions: 2304, TextWidth: 3584,
	}
	outer := struct {
		Vision *towerConfig `json:"vision_config"`
	}{c}
	if err := json.Unmarshal(configJSON, &outer); err != nil {
		return nil, err
	}
	for _, d := range c.dimensions() {
		if d.value <= 0 || d.value > 1<<16 {
			return nil, fmt.Errorf("%s has the absurd value %d", d.name, d.value)
		}
	}
	switch side := c.tableSide(); {
	case side*side != c.Positions:
		return nil, fmt.Errorf("num_position_embeddings, %d, is not a square", c.Positions)
	case c.Width%(4*c.Heads) != 0:
		return nil, fmt.Errorf("hidden_size, %d, does not give %d heads of a multiple of 4", c.Width, c.Heads)
	case c.Activation != activation:
		return nil, fmt.Errorf("hidden_act %.40q is not supported, only %s", c.Activation, activation)
	case len(c.Deepstack) > 0:
		return nil, errors.New("deepstack layers are not supported")
	}
	return c, nil
}

func (c *towerConfig) tableSide() int { return int(math.Sqrt(float64(max(c.Positions, 0)))) }

func (c *towerConfig) dimensions() []dimension {
	return []dimension{
		{"depth", "block_count", c.Layers},
		{"hidden_size", "embedding_length", c.Width},
		{"intermediate_size", "feed_forward_length", c.FeedForward},
		{"num_heads", "attention.head_count", c.Heads},
		{"patch_size", "patch_size", c.Patch},
		{"spatial_merge_size", "spatial_merge_size", c.Merge},
		{"out_hidden_size", "projection_dim", c.TextWidth},
		{"the side of num_position_embeddings × patch_size", "image_size", c.tableSide() * c.Patch},
	}
}

func readProcessor(fsys storage.FS, dir string) (*processorConfig, error) {
	// The released models' values stand for what a checkpoint does not say.
	p := &processorConfig{Mean: []float32{0.5, 0.5, 0.5}, Std: []float32{0.5, 0.5, 0.5}}
	nested := struct {
		Images *processorConfig `json:"image_processor"`
	}{p}
	for i, into := range []any{p, &nested} {
		path := filepath.Join(dir, ProcessorFiles[i])
		if err := safetensors.ReadJSON(fsys, path, into); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if len(p.Mean) != channels || len(p.Std) != channels {
			return nil, fmt.Errorf("%s: image_mean and image_std must have %d numbers each", path, channels)
		}
	}
	return p, nil
}

func (c *towerConfig) metadata(p *processorConfig) gguf.Metadata {
	const vision = "clip.vision."
	meta := gguf.Metadata{
		"general.architecture":                  "clip",
		"general.type":                          "mmproj",
		"clip.has_vision_encoder":               true,
		"clip.projector_type":                   "qwen3vl_merger",
		"clip.use_gelu":                         true,
		vision + "attention.layer_norm_epsilon": towerEpsilon,
		vision + "image_mean":                   p.Mean,
		vision + "image_std":                    p.Std,
		vision + "is_deepstack_layers":          make([]bool, c.Layers),
	}
	for _, d := range c.dimensions() {
		meta[vision+d.key] = uint32(d.value)
	}
	if least := cmp.Or(p.MinPixels, p.Size.Least); least > 0 {
		meta[vision+"image_min_pixels"] = least
	}
	if most := cmp.Or(p.MaxPixels, p.Size.Most); most > 0 {
		meta[vision+"image_max_pixels"] = most
	}
	return meta
}

// newTowerPlanner hands out the tower's tensors, by what follows "visual." in their names.
func newTowerPlanner(stored map[string]*safetensors.Tensor) *planner {
	p := &planner{unclaimed: map[string]*safetensors.Tensor{}}
	for name, t := range stored {
		rest, ok := strings.CutPrefix(strings.TrimPrefix(name, "model."), "visual.")
		if ok && !strings.HasSuffix(name, ".inv_freq") {
			p.unclaimed[rest] = t
		}
	}
	return p
}

func layOutTower(c *towerConfig, p *planner) ([]*tensor, error) {
	affine := func(to, from string, shape ...int) {
		p.take(to+".weight", from+".weight", shape...)
		p.take(to+".bias", from+".bias", shape[0])
	}
	layOutPatches(c, p)
	p.take("v.position_embd.weight", "pos_embed.weight", c.Positions, c.Width).precise = true
	for layer := 0; layer < c.Layers && p.err == nil; layer++ {
		p.to = fmt.Sprintf("v.blk.%d.", layer)
		p.from = fmt.Sprintf("blocks.%d.", layer)
		affine("ln1", "norm1", c.Width)
		affine("attn_qkv", "attn.qkv", 3*c.Width, c.Width)
		affine("attn_out", "attn.proj", c.Width, c.Width)
		affine("ln2", "norm2", c.Width)
		affine("ffn_up", "mlp.linear_fc1", c.FeedForward, c.Width)
		affine("ffn_down", "mlp.linear_fc2", c.Width, c.FeedForward)
	}
	p.to = ""
	p.from = "merger."
	merged := c.Merge * c.Merge * c.Width
	affine("v.post_ln", "norm", c.Width)
	affine("mm.0", "linear_fc1", merged, merged)
	affine("mm.2", "linear_fc2", c.TextWidth, merged)
	return p.finish()
}

// layOutPatches splits the convolution over patches into one tensor for each time step.
func layOutPatches(c *towerConfig, p *planner) {
	whole := p.claim("patch_embed.proj.weight", c.Width, channels, timeSteps, c.Patch, c.Patch)
	if p.err != nil {
		return
	}
	// Its pieces are 512 bytes each, so it is read whole, and not piece by piece.
	data := make([]byte, whole.rows*whole.kind.RowBytes(c.Patch))
	_, p.err = whole.source.ReadAt(data, 0)
	whole.source = bytes.NewReader(data)
	for step, name := range []string{"v.patch_embd.weight", "v.patch_embd.weight.1"} {
		t := p.add(name, c.Width, channels, c.Patch, c.Patch)
		t.precise = whole.kind != quant.F16
		for plane := range c.Width * channels {
			t.append(whole.part((plane*timeSteps+step)*c.Patch, c.Patch))
		}
	}
	p.take("v.patch_embd.bias", "patch_embed.proj.bias", c.Width)
}
