package convert

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"strata/internal/files/gguf"
)

// maxDimension is far above any real model's, and keeps products of dimensions from overflowing.
const maxDimension = 1 << 24

const (
	fullAttention   = "full_attention"
	linearAttention = "linear_attention"
)

// config is the part of config.json that decides what a model computes.
type config struct {
	// arch is the GGUF architecture.
	arch string
	// draftLayers is the number of draft layers that the checkpoint holds.
	draftLayers int

	ModelType     string    `json:"model_type"`
	Architectures []string  `json:"architectures"`
	Quantization  *struct{} `json:"quantization_config"`

	Vocab       int     `json:"vocab_size"`
	Context     int     `json:"max_position_embeddings"`
	Layers      int     `json:"num_hidden_layers"`
	Width       int     `json:"hidden_size"`
	FeedForward int     `json:"intermediate_size"`
	Activation  string  `json:"hidden_act"`
	Epsilon     float32 `json:"rms_norm_eps"`
	Tied        bool    `json:"tie_word_embeddings"`
	MLPBias     bool    `json:"mlp_bias"`

	Heads         int  `json:"num_attention_heads"`
	KVHeads       int  `json:"num_key_value_heads"`
	HeadSize      int  `json:"head_dim"`
	AttentionBias bool `json:"attention_bias"`
	Window        *int `json:"sliding_window"`
	UseWindow     bool `json:"use_sliding_window"`
	ropeConfig

	LayerTypes []string `json:"layer_types"`
	Interval   int      `json:"full_attention_interval"`
	KeyHeads   int      `json:"linear_num_key_heads"`
	ValueHeads int      `json:"linear_num_value_heads"`
	KeySize    int      `json:"linear_key_head_dim"`
	ValueSize  int      `json:"linear_value_head_dim"`
	ConvKernel int      `json:"linear_conv_kernel_dim"`

	Experts     int `json:"num_experts"`
	ExpertsUsed int `json:"num_experts_per_tok"`
	ExpertWidth int `json:"moe_intermediate_size"`
	SharedWidth int `json:"shared_expert_intermediate_size"`

	BOS tokenIDs `json:"bos_token_id"`
	EOS tokenIDs `json:"eos_token_id"`
	Pad tokenIDs `json:"pad_token_id"`
}

// defaults returns what transformers assumes for a model type where config.json is silent.
func defaults(modelType string) (*config, error) {
	c := &config{Activation: "silu", Epsilon: 1e-6, Context: 32768, ropeConfig: ropeConfig{Theta: 10000, Rotary: 1}}
	switch strings.TrimSuffix(modelType, "_text") {
	case "llama":
		c.arch = "llama"
		c.Context = 2048
	case "mistral":
		c.arch = "llama"
		c.Context = 131072
		c.KVHeads = 8
		c.UseWindow = true
		c.Window = new(4096)
	case "qwen3":
		c.arch = "qwen3"
		c.HeadSize = 128
		c.Window = new(4096)
	case "qwen3_5", "qwen3_5_moe":
		c.arch = "qwen35"
		if strings.HasPrefix(modelType, "qwen3_5_moe") {
			c.arch = "qwen35moe"
		}
		c.HeadSize = 256
		c.Rotary = 0.25
		c.Interval = 4
	default:
		return nil, fmt.Errorf("model type %.40q cannot be imported, "+
			"only llama, mistral, qwen3, qwen3_5 and qwen3_5_moe; look for a GGUF of this model", modelType)
	}
	return c, nil
}

func parseConfig(data []byte) (*config, error) {
	var outer struct {
		ModelType string          `json:"model_type"`
		Text      json.RawMessage `json:"text_config"`
	}
	if err := json.Unmarshal(data, &outer); err != nil {
		return nil, fmt.Errorf("not a model's configuration: %w", err)
	}
	c, err := defaults(outer.ModelType)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, c); err != nil {
		return nil, err
	}
	// A vision-language model nests its language model's settings.
	if outer.Text != nil {
		tied := c.Tied
		if err := json.Unmarshal(outer.Text, c); err != nil {
			return nil, fmt.Errorf("text_config: %w", err)
		}
		c.Tied = c.Tied || tied
	}
	c.KVHeads = cmp.Or(c.KVHeads, c.Heads)
	c.HeadSize = cmp.Or(c.HeadSize, c.Width/max(c.Heads, 1))
	for _, check := range []func() error{c.checkFeatures, c.checkDimensions, c.resolveRope} {
		if err := check(); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *config) hasExperts() bool { return c.arch == "qwen35moe" }
func (c *config) isHybrid() bool   { return c.arch == "qwen35" || c.hasExperts() }

// isRecurrent reports whether a layer has DeltaNet in place of attention.
func (c *config) isRecurrent(layer int) bool {
	if c.LayerTypes != nil {
		return c.LayerTypes[layer] == linearAttention
	}
	return c.isHybrid() && (layer+1)%c.Interval != 0
}

func (c *config) checkFeatures() error {
	generates := func(class string) bool {
		return strings.HasSuffix(class, "ForCausalLM") || strings.HasSuffix(class, "ForConditionalGeneration")
	}
	switch {
	case len(c.Architectures) > 0 && !slices.ContainsFunc(c.Architectures, generates):
		return fmt.Errorf("architecture %.60q does not generate text", c.Architectures[0])
	case c.Quantization != nil:
		return errors.New("a quantised checkpoint (quantization_config) cannot be imported; " +
			"use the original weights or a GGUF")
	case c.AttentionBias:
		return errors.New("attention_bias is not supported")
	case c.MLPBias:
		return errors.New("mlp_bias is not supported")
	case c.Activation != "silu" && c.Activation != "swish":
		return fmt.Errorf("hidden_act %.40q is not supported, only silu", c.Activation)
	case c.UseWindow && c.Window != nil && *c.Window < c.Context:
		return fmt.Errorf("a sliding_window of %d tokens is not supported", *c.Window)
	case c.LayerTypes != nil && len(c.LayerTypes) != c.Layers:
		return fmt.Errorf("layer_types has %d entries for %d layers", len(c.LayerTypes), c.Layers)
	}
	for _, kind := range c.LayerTypes {
		if kind != fullAttention && (kind != linearAttention || !c.isHybrid()) {
			return fmt.Errorf("layer type %.40q is not supported", kind)
		}
	}
	return nil
}

// dimension is a size's name in config.json, its key in GGUF after the architecture's prefix, and its value.
type dimension struct {
	name, key string
	value     int
}

func (c *config) dimensions() []dimension {
	all := []dimension{
		{"vocab_size", "vocab_size", c.Vocab},
		{"max_position_embeddings", "context_length", c.Context},
		{"num_hidden_layers", "block_count", c.Layers},
		{"hidden_size", "embedding_length", c.Width},
		{"num_attention_heads", "attention.head_count", c.Heads},
		{"num_key_value_heads", "attention.head_count_kv", c.KVHeads},
		{"head_dim", "attention.key_length", c.HeadSize},
		{"head_dim", "attention.value_length", c.HeadSize},
	}
	if c.isHybrid() {
		all = append(all,
			dimension{"full_attention_interval", "full_attention_interval", c.Interval},
			dimension{"linear_conv_kernel_dim", "ssm.conv_kernel", c.ConvKernel},
			dimension{"linear_key_head_dim", "ssm.state_size", c.KeySize},
			dimension{"linear_num_key_heads", "ssm.group_count", c.KeyHeads},
			dimension{"linear_num_value_heads", "ssm.time_step_rank", c.ValueHeads},
			dimension{"linear_value_head_dim × linear_num_value_heads", "ssm.inner_size", c.ValueSize * c.ValueHeads})
	}
	if !c.hasExperts() {
		return append(all, dimension{"intermediate_size", "feed_forward_length", c.FeedForward})
	}
	return append(all,
		dimension{"num_experts", "expert_count", c.Experts},
		dimension{"num_experts_per_tok", "expert_used_count", c.ExpertsUsed},
		dimension{"moe_intermediate_size", "expert_feed_forward_length", c.ExpertWidth},
		dimension{"shared_expert_intermediate_size", "expert_shared_feed_forward_length", c.SharedWidth})
}

func (c *config) checkDimensions() error {
	for _, d := range c.dimensions() {
		if d.value == 0 {
			return fmt.Errorf("%s is missing or zero", d.name)
		}
		if d.value < 0 || d.value > maxDimension {
			return fmt.Errorf("%s has the absurd value %d", d.name, d.value)
		}
	}
	switch {
	case c.Epsilon <= 0:
		return fmt.Errorf("rms_norm_eps is %g; it must be positive", c.Epsilon)
	case c.Heads%c.KVHeads != 0:
		return fmt.Errorf("num_attention_heads, %d, is not a multiple of num_key_value_heads, %d", c.Heads, c.KVHeads)
	case c.isHybrid() && c.ValueHeads%c.KeyHeads != 0:
		return fmt.Errorf("linear_num_value_heads, %d, is not a multiple of linear_num_key_heads, %d",
			c.ValueHeads, c.KeyHeads)
	case c.isHybrid() && c.ValueSize != c.KeySize:
		return fmt.Errorf("a linear_value_head_dim of %d with a linear_key_head_dim of %d is not supported",
			c.ValueSize, c.KeySize)
	case c.hasExperts() && c.ExpertsUsed > c.Experts:
		return fmt.Errorf("num_experts_per_tok, %d, is more than num_experts, %d", c.ExpertsUsed, c.Experts)
	}
	return nil
}

// metadata returns the keys that describe the network.
func (c *config) metadata() gguf.Metadata {
	own := c.ropeMetadata()
	own["attention.layer_norm_rms_epsilon"] = c.Epsilon
	for _, d := range c.dimensions() {
		own[d.key] = uint32(d.value)
	}
	if c.isHybrid() {
		recurrent := make([]bool, c.Layers+c.draftLayers)
		for layer := range c.Layers {
			recurrent[layer] = c.isRecurrent(layer)
		}
		own["attention.recurrent_layers"] = recurrent
	}
	if c.draftLayers > 0 {
		own["block_count"] = uint32(c.Layers + c.draftLayers)
		own["nextn_predict_layers"] = uint32(c.draftLayers)
	}
	meta := gguf.Metadata{"general.architecture": c.arch}
	for key, value := range own {
		meta[c.arch+"."+key] = value
	}
	return meta
}
